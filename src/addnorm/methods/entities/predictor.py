"""The network that scores spans, as a model folder stores it, and its predictor."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from addnorm.core.arrays import Array
from addnorm.core.messages import message
from addnorm.core.progress import Tick
from addnorm.core.stored import DamagedFile, entry
from addnorm.data.io.table import Rows
from addnorm.data.text.windows import Windows
from addnorm.data.text.word_list import WordList
from addnorm.methods.entities.calibration import Calibration
from addnorm.methods.entities.spans import SpanFinder
from addnorm.methods.finetune.predictor import FineTunedPredictor
from addnorm.methods.finetune.tagger import TaggerPredictor
from addnorm.methods.finetune.windows import TaggerSpec
from addnorm.methods.predictor import LabelledPredictor
from addnorm.methods.protocols import ForTransformers
from addnorm.store.saved import Saved
from addnorm.tasks.base.span import by_row
from addnorm.tasks.base.task import Head
from addnorm.tasks.tag import Tag

if TYPE_CHECKING:
    from torch import nn

    from addnorm.nn import Backbone

HEAD_LR = 2e-3
_SPAN_HEADS, _MOST_MEMBERS = ("spans.", "others."), 100


@dataclass(frozen=True, kw_only=True)
class EntitySpec(TaggerSpec):
    kind = "entities"

    longest: int = 1  # The most tokens of an entity.
    members: int = 1  # The span heads whose logits are averaged.

    def add_head(self, bert: Backbone, head: Head) -> nn.Module:
        from addnorm.nn.spans import BertSpanTagger

        return BertSpanTagger(bert, head.outputs, self.members)

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "longest": self.longest, "members": self.members}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], tokenizers: Mapping[str, str]) -> Self:
        longest, members = entry(saved, "longest", int), entry(saved, "members", int)
        if longest < 1 or not 1 <= members <= _MOST_MEMBERS:
            raise DamagedFile(message("stored-words-misfit"))
        return replace(super().from_json(saved, tokenizers), longest=longest, members=members)


def stored_words(inputs: Mapping[str, Any]) -> WordList:
    return WordList(entry(inputs, "words", dict[str, list[str]], {}))


def stored_calibration(inputs: Mapping[str, Any], task: Tag) -> Calibration:
    found = Calibration(stored_words(inputs), entry(inputs, "calibration", list[float]))
    are_numbers = len(found.weights) == len(Calibration.weights) and all(map(math.isfinite, found.weights))
    if not (are_numbers and 0 <= task.threshold < 1 and set(found.words.terms) <= set(task.types)):
        raise DamagedFile(message("stored-words-misfit"))
    return found


@dataclass(frozen=True, kw_only=True)
class EntityPredictor(FineTunedPredictor):
    task: Tag
    spec: EntitySpec
    calibration: Calibration = Calibration(WordList())  # noqa: RUF009 (it is immutable)

    def predict_encoded(self, encoded: Windows, rows: Rows, tick: Tick) -> Array:
        finder = SpanFinder(self.task, self.spec.longest, self.calibration.words)
        found = zip(finder.candidates(self.forward, encoded, rows, tick), rows, strict=True)
        return by_row(self.calibration.spans(self.task, encoded.documents[row].text, one) for one, row in found)

    def saved(self) -> Saved:
        saved, terms = super().saved(), self.calibration.words.terms
        own = {"calibration": list(self.calibration.weights), **({"words": terms} if terms else {})}
        return replace(saved, inputs=saved.inputs | own)

    def tagger(self) -> TaggerPredictor:
        """Return the model with its head of tags alone, which is the only one that `transformers` has."""
        from addnorm.methods.neural.runtime import build_stored, device_of

        spec = TaggerSpec(preprocessor=self.spec.preprocessor, config=self.spec.config, base_name=self.spec.base_name)
        weights = {name: one for name, one in self.network.state_dict().items() if not name.startswith(_SPAN_HEADS)}
        forward = build_stored(spec, self.task.head, weights, device_of(self.network))
        return TaggerPredictor(task=self.task, spec=spec, forward=forward)

    def as_in_transformers(self) -> LabelledPredictor:
        return self.tagger().as_in_transformers()

    def for_transformers(self, longest: float | None) -> ForTransformers:
        exported, lost = self.tagger().for_transformers(longest), [message("export-loses-spans")]
        lost += [message("export-loses-nesting")] if self.task.overlaps else []
        lost += [message("export-loses-words")] if self.calibration.words else []
        return replace(exported, differences=[*lost, *exported.differences])
