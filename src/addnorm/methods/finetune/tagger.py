"""Fine-tuning BERT with a linear head on every token: for answers, and for unfinished runs that tag entities."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Self, cast

import numpy as np

from addnorm.core.arrays import Array
from addnorm.core.errors import DataError
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.text.tokenizer import Tokenizer
from addnorm.methods.finetune.method import FineTuneMethod
from addnorm.methods.finetune.predictor import FineTunedPredictor
from addnorm.methods.finetune.presets import SPAN_PRESETS, Presets
from addnorm.methods.finetune.windows import TaggerSpec, WindowPredictor, window_targets
from addnorm.methods.neural.spec import encoded_table
from addnorm.store.bases import Base
from addnorm.tasks.base.span import SPLIT_WORD_SHARE, SpanTask
from addnorm.tasks.problem.labelled import LabelledProblem
from addnorm.train.schedule import DataSize

if TYPE_CHECKING:
    from addnorm.methods.finetune.training import BertModule
    from addnorm.train.hardware import Hardware


_BATCH_TOKENS, _SMALLEST_BATCH = 800, 8  # Long windows get small batches, or a run would have too few steps.
_TOKENIZER_SAMPLE = 2000


def _spans_inside_tokens(tokenizer: Tokenizer, texts: Sequence[str], truth: Array) -> int:
    """Count the spans that begin or end in the middle of a token."""
    count = 0
    for tokens, spans in zip(tokenizer.literal().located(texts), truth, strict=True):
        starts, ends = tokens.offsets.T
        edges = [np.array([[span.start], [span.end]]) for span in spans if span.start >= 0]
        count += sum(bool(((starts < both) & (both < ends)).any()) for both in edges)
    return count


def tokenizer_for_spans(tokenizer: Tokenizer, texts: Sequence[str], truth: Array) -> Tokenizer:
    """Return the tokenizer, made to split off Chinese characters and symbols if its tokens straddle the spans' ends."""
    if tokenizer.is_berts:  # BERT's does that already.
        return tokenizer
    step = 1 + len(texts) // _TOKENIZER_SAMPLE
    texts, truth, finer = texts[::step], truth[::step], tokenizer.with_isolated_symbols()
    mended = _spans_inside_tokens(tokenizer, texts, truth) - _spans_inside_tokens(finer, texts, truth)
    if (share := mended / max(1, sum(map(len, truth)))) <= SPLIT_WORD_SHARE:
        return tokenizer
    notify(message("spans-finer-tokens", share=share))
    return finer


@dataclass(frozen=True, kw_only=True)
class TaggerPredictor(FineTunedPredictor, WindowPredictor):
    """The predictor of entities or answers."""


@dataclass(frozen=True, kw_only=True)
class TaggerMethod(FineTuneMethod):
    kind = TaggerSpec.kind
    Spec = TaggerSpec
    Predictor: ClassVar[type[FineTunedPredictor]] = TaggerPredictor
    suits_cascade = False

    def reads(self) -> set[str]:
        return super().reads() - {"truncate", "ngrams", "ngram_rows"}

    def _open_base(self, problem: LabelledProblem, name: str) -> Base:
        base = super()._open_base(problem, name)
        if self.network:  # A resumed run has its tokenizer already.
            return base
        train = problem.train
        documents = train.table.texts(list(problem.task.schema.inputs)[-1])
        return replace(base, tokenizer=tokenizer_for_spans(base.tokenizer, documents, train.truth[train.rows]))

    def set_up(self, problem: LabelledProblem) -> Self:
        """Also report the spans that cannot be learnt as given."""
        method, task = super().set_up(problem), cast(SpanTask, problem.task)
        inputs = method.spec.preprocessor
        windows = encoded_table(problem, inputs, problem.train)
        targets, inexact, too_long = problem.once(window_targets, task, windows, problem.train)
        if len(problem.train.rows) and not task.loss_count(list(targets.values())):
            raise DataError(message("run-no-target-fits", length=inputs.max_length))
        if inexact:
            notify(message("spans-inside-word" if task.whole_words else "spans-inside-piece", count=inexact))
        if too_long:
            notify(message("answers-too-long", limit=inputs.max_length, count=too_long))
        return method

    def _module(self, problem: LabelledProblem, hardware: Hardware) -> BertModule:
        from addnorm.methods.finetune.training import SpanModule

        return SpanModule(hardware, self.spec, problem)

    @property
    def presets(self) -> Presets:
        return SPAN_PRESETS

    def _batch_size(self, size: DataSize) -> int:
        return int(np.clip(_BATCH_TOKENS / size.mean_work, _SMALLEST_BATCH, super()._batch_size(size)))
