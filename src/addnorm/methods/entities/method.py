"""Training a span head, and BERT's top layers on the cached states of the frozen ones."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

from addnorm.core.arrays import Floats
from addnorm.core.config import given_or
from addnorm.core.messages import message
from addnorm.core.notices import collect, notify
from addnorm.data.io.table import Table
from addnorm.methods.base import Baseline, Fitted
from addnorm.methods.entities.examples import as_rows, new_lists, new_sentences, size_of
from addnorm.methods.entities.predictor import HEAD_LR, EntityPredictor, EntitySpec, stored_calibration
from addnorm.methods.entities.problem import EntityProblem
from addnorm.methods.finetune.presets import ENTITY_PRESETS, Presets
from addnorm.methods.finetune.tagger import TaggerMethod
from addnorm.methods.neural.spec import encoded_table
from addnorm.methods.neural.text import TextSpec
from addnorm.methods.neural.tokens import TextPreprocessor
from addnorm.methods.runtime import Runtime
from addnorm.methods.span_baselines import word_baseline
from addnorm.store.saved import Saved
from addnorm.tasks.base.task import Head, Task
from addnorm.tasks.problem.labelled import LabelledRows
from addnorm.tasks.problem.source import Source
from addnorm.train.schedule import DataSize, Defaults

if TYPE_CHECKING:
    from torch import nn

    from addnorm.methods.entities.training import EntityModule
    from addnorm.train.hardware import Hardware

_NEW_TOKENS = 40_000  # Of new sentences, at the usual effort.
_LEAST_LONGEST, _LENGTH_MARGIN = 32, 1.25  # An entity may be somewhat longer than any that training has.


def _training_rows(problem: EntityProblem) -> LabelledRows:
    """Return the training rows, lists of their entities, and with a word list up to as many new sentences."""
    examples = problem.examples
    size = min(sum(size_of(one.text) for one in examples), _NEW_TOKENS) if problem.words else 0
    made = new_sentences(examples, problem.learning_words, size, problem.settings.seed) if size else []
    return as_rows([*examples, *made, *new_lists(examples, problem.settings.seed)], problem.task.text)


def _too_long(problem: EntityProblem, inputs: TextPreprocessor) -> int:
    """Count the training entities that no window holds."""
    train, documents = problem.train, encoded_table(problem, inputs, problem.train).documents
    return sum(not documents[row].holds(span) for row in train.rows for span in train.truth[row])


@dataclass(frozen=True, kw_only=True)
class EntityMethod(TaggerMethod):
    kind = EntitySpec.kind
    Spec, Predictor = EntitySpec, EntityPredictor
    Problem: ClassVar[type[EntityProblem]] = EntityProblem

    @classmethod
    def suits(cls, source: Source, task: type[Task]) -> bool:
        return task.reads_token_tags and not source.settings.classes

    def _with_text_spec(self, problem: Any, text: TextSpec) -> Self:
        known = [span.text for one in problem.examples for span in one.spans]
        terms = [term for terms in problem.words.terms.values() for term in sorted(terms, key=len)[-10:]]
        lengths = [
            max(map(len, text.preprocessor.tokenizer.literal().pieces(some)), default=0) for some in (known, terms)
        ]
        longest = max(_LEAST_LONGEST, int(_LENGTH_MARGIN * lengths[0]), lengths[1])
        text = replace(text, preprocessor=self._holding_entities(problem, text))
        return replace(self, network=self.Spec(**vars(text), longest=longest))

    def _holding_entities(self, problem: EntityProblem, text: TextSpec) -> TextPreprocessor:
        """Return the preprocessor, with its default window doubled until it holds every training entity."""
        inputs, most = text.preprocessor, self.base.trained_length if self.base else text.config.max_positions
        with collect(muted=True):
            while self.options.max_length is None and inputs.max_length < most and _too_long(problem, inputs):
                inputs = replace(inputs, max_length=min(2 * inputs.max_length, most))
        return replace(inputs)  # A new object is encoded again, and then gives its notices.

    def _sample(self, problem: Any) -> Table:
        return problem.sample

    def set_up(self, problem: Any) -> Self:
        """Also report the entities that no window holds, and what makes a word list or its score doubtful."""
        inputs = (method := super().set_up(problem)).spec.preprocessor
        problem.note_words()
        if count := _too_long(problem, inputs):
            notify(message("entities-too-long", limit=inputs.max_length, count=count))
        return method

    def baselines(self, problem: Any) -> list[Baseline]:
        texts = problem.valid.table.texts(problem.task.text)
        return super().baselines(problem) + word_baseline(problem.validation_words, texts)

    def _module(self, problem: Any, hardware: Hardware) -> EntityModule:
        from addnorm.methods.entities.training import EntityModule

        rows = problem.once(_training_rows, problem)
        return EntityModule(
            hardware,
            spec=cast(EntitySpec, self.spec),
            problem=problem,
            rows=rows,
            held_out=problem.valid,
            words=problem.validation_words,
        )

    @property
    def presets(self) -> Presets:
        return ENTITY_PRESETS

    def defaults(self, size: DataSize) -> Defaults:
        return replace(super().defaults(size), head_lr=given_or(self.options.head_lr, HEAD_LR))

    def initialise(self, problem: Any, head: Head) -> nn.Module:
        from addnorm.methods.entities.training import load_earlier_spans

        network = super().initialise(problem, head)
        if problem.earlier:
            load_earlier_spans(network, problem.earlier, problem.task)
        return network

    def with_validation(self, fitted: Fitted, module: Any, stored: Floats) -> Fitted:
        calibration, task, predictions = module.calibrated(module.restore_candidates(stored, self.recipe.valid_rows))
        calibration = replace(calibration, words=module.problem.words)
        predictor = replace(cast(EntityPredictor, fitted.predictor), task=task, calibration=calibration)
        return replace(fitted, predictor=predictor, predictions=predictions)

    def score(self, problem: Any, fitted: Fitted) -> Fitted:
        return super().score(replace(problem, task=fitted.predictor.task), fitted)  # That task has the threshold.

    @classmethod
    def load(cls, task: Any, saved: Saved, runtime: Runtime) -> EntityPredictor:
        predictor = cast(EntityPredictor, super().load(task, saved, runtime))
        return replace(predictor, calibration=stored_calibration(saved.inputs, task))
