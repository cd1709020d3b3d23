"""How `transformers` would run an exported model, and measuring that wherever it is not the model that was scored.

The exported weights give the same logits, so the model's own network stands in for them and transformers is not needed.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from addnorm.core.arrays import Array, Floats
from addnorm.core.progress import progress_bar
from addnorm.data.io.bio import chunks
from addnorm.data.io.read import Data
from addnorm.data.io.table import Table
from addnorm.data.text.spans import Span
from addnorm.methods.neural.runtime import forward_fn
from addnorm.methods.neural.text import TextSpec
from addnorm.methods.neural.tokens import TextPreprocessor
from addnorm.methods.predictor import Predictor
from addnorm.model.base import Model
from addnorm.model.export_check import check_drop, compare, held_out_rows, require_data
from addnorm.store.weights import build_with_weights
from addnorm.tasks.base.labelled import LabelledTask
from addnorm.tasks.base.span import by_row
from addnorm.tasks.classify import Classify
from addnorm.tasks.multilabel import Multilabel
from addnorm.tasks.tag import Tag, read_tag

_USUAL_THRESHOLD = 0.5


class _Likeliest(Classify):
    """Predicts the likeliest class, but is still scored by the costs."""

    def decide(self, predictions: Floats) -> NDArray[np.int64]:
        return predictions.argmax(axis=1)


@dataclass(frozen=True)
class _EntityPipeline(Predictor):
    """The token classification pipeline. It reads only a text's start, and takes each word's likeliest tag."""

    task: Tag
    preprocessor: TextPreprocessor

    def predictions(self, table: Table) -> Array:
        texts, tokenizer = table.texts(self.task.text), self.preprocessor.tokenizer
        encoded, found = tokenizer.encode(texts, max_length=self.preprocessor.max_length), []
        with progress_bar("predicting", len(texts), "rows") as tick:
            for row, text in enumerate(texts):
                logits = self.run(encoded, np.array([row]), lambda _: None)
                found.append(self._entities(text, logits[1:-1].argmax(axis=1)))
                tick(len(found))
        return by_row(found)

    def _continues_word(self, text: str, token: int, start: int, end: int) -> bool:
        tokenizer = self.preprocessor.tokenizer
        if not self.task.whole_words or token == tokenizer.unk_id:
            return False
        if tokenizer.is_wordpiece:
            return len(tokenizer.token(token)) != end - start
        return start > 0 and " " not in text[start - 1 : start + 1]

    def _entities(self, text: str, likeliest: NDArray[np.int64]) -> list[Span]:
        ((ids, offsets),) = self.preprocessor.tokenizer.pieces_with_offsets(text)
        words: list[Span] = []  # The `kind` of each is the tag of its first token.
        for tag, token, (start, end) in zip(likeliest, ids, offsets, strict=False):  # The tags stop at the limit.
            if words and self._continues_word(text, token, start, end):
                words[-1] = words[-1]._replace(end=end)
            else:
                words.append(Span(start, end, "", self.task.tags[tag]))
        return [
            Span(start, end, text[start:end], kind)
            for first, after, kind in chunks([read_tag(word.kind) for word in words])
            for start, end in [(words[first].start, words[after - 1].end)]
        ]


def as_in_transformers(task: LabelledTask, spec: TextSpec, network: nn.Module) -> Predictor:
    """Return the network alone, on the start of each text, with the usual reading of its logits."""
    task, inputs = replace(task, output_activation="none"), replace(spec.preprocessor, truncate="head")
    run = forward_fn(build_with_weights(lambda: spec.build(task.head), network.state_dict()), spec)
    if isinstance(task, Classify):
        task = _Likeliest(**vars(task))
    elif isinstance(task, Multilabel):
        task = replace(task, thresholds=[_USUAL_THRESHOLD] * len(task.classes))
    return _EntityPipeline(task, inputs, run) if isinstance(task, Tag) else Predictor(task, inputs, run)


def _has_own_decision(task: LabelledTask) -> bool:
    return isinstance(task, Classify) and bool(task.costs or task.threshold)


def _may_cut_texts(spec: TextSpec) -> bool:
    """Return whether texts as long as those of training may be truncated, judging by their characters."""
    if spec.reference is None:
        return True
    inputs = spec.preprocessor
    characters = sum(max(column.edges, default=0) for column in spec.reference.columns.values())
    tokens = characters * (1 if inputs.tokenizer.is_wordpiece else 3)  # A Chinese character can be three byte tokens.
    return tokens + inputs.tokenizer.template.specials(len(inputs.columns)) > inputs.max_length


def _differences(task: LabelledTask, spec: TextSpec) -> list[str]:
    """Return the parts of the model that transformers does not have."""
    inputs = spec.preprocessor
    parts = {
        "its n-gram model": spec.cascade is not None,
        "its costs or threshold": _has_own_decision(task),
        "its labels' thresholds": isinstance(task, Multilabel) and set(task.thresholds) != {_USUAL_THRESHOLD},
        "its final ReLU": task.output_activation == "relu",
        "its windows and its search for a valid sequence of tags": isinstance(task, Tag),
        "the end of a long text": not inputs.per_token and inputs.truncate == "head_tail" and _may_cut_texts(spec),
    }
    return [part for part, is_lost in parts.items() if is_lost]


def check_hf_export(
    model: Model, spec: TextSpec, network: nn.Module, data: Data, force: bool, reading: Mapping[str, Any]
) -> dict[str, Any]:
    """Refuse an export that would predict worse than the model. Return the entries for `export --json`."""
    assert model.predictor
    ours, task = model.predictor, model.predictor.task
    if differences := _differences(task, spec):
        require_data(data, f"transformers would run this model without {', and without '.join(differences)}.")
    if data is None:
        return {}
    table = held_out_rows(model, data, reading)
    facts = compare(table, {"addnorm": ours, "transformers": as_in_transformers(task, spec, network)})
    if _has_own_decision(task):  # The main metric can miss a lost rule for deciding, as an AUC does.
        facts["drop"] = max(facts["drop"], 1 - facts["agreement"])
    check_drop(facts, force, "Export with --format onnx, which keeps the whole model")
    strategy = {"aggregation_strategy": "first" if task.whole_words else "simple"} if isinstance(task, Tag) else {}
    return {"measured": facts, **strategy}
