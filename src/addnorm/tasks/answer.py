"""Extractive question answering: find the span of a context that answers a question, if any does."""

# T tokens of a window, C context tokens of a window, S starts, E ends

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from addnorm.core.activations import softmax
from addnorm.core.arrays import Array, Floats
from addnorm.core.config import Settings
from addnorm.core.errors import DataError, listing
from addnorm.core.messages import Message, message
from addnorm.core.notices import collect, notify
from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular.placeholders import without_placeholders
from addnorm.data.tabular.schema import mean_words
from addnorm.data.tabular.target import holds_amounts, named_column
from addnorm.data.text.answer_cells import impossible_rows, parse_answers, read_answers
from addnorm.data.text.spans import Span, first_named, longest_first
from addnorm.data.text.windows import Document
from addnorm.tasks.base.labelled import Schema
from addnorm.tasks.base.span import SpanTask, keeps_words_whole
from addnorm.tasks.base.task import Head, ScoredPrediction
from addnorm.tasks.metrics import Metrics, answer_scores

if TYPE_CHECKING:
    from torch import Tensor

_QUESTION_NAMES, _CONTEXT_NAMES = ("question", "问题"), ("context", "passage", "上下文", "段落", "文章")
_TARGET_NAMES = ("answers", "answer", "答案")
_SPARE_CANDIDATES = 20  # Kept per window beyond `n_best`, since candidates with equal text are merged.
_CANDIDATE = pl.Struct({"text": pl.String, "start": pl.Int64, "end": pl.Int64, "confidence": pl.Float64})


def _columns(table: Table, settings: Settings) -> tuple[str, str, str] | None:
    """Return the question, context and answer columns, or None. Failing its name, the context is the longest text."""
    target = named_column(table, settings.target) if settings.target else first_named(table.columns, _TARGET_NAMES)
    names = longest_first(table, target, settings) if target else []
    question = first_named(names, _QUESTION_NAMES)
    context = first_named(names, _CONTEXT_NAMES) or next((name for name in names if name != question), None)
    question = question or next((name for name in names if name != context), None)
    return (question, context, target) if question and context and target else None


def has_answer_columns(table: Table, target: str) -> bool:
    """Return whether the columns are named as a question and its answer, so that the target's spans are no entities."""
    return bool(first_named([target], _TARGET_NAMES) and first_named(table.columns, _QUESTION_NAMES))


def _top_text(spans: list[Span]) -> str:
    return spans[0].text if spans else ""


@dataclass(frozen=True, kw_only=True)
class Answer(SpanTask):
    """Extractive QA. Each window has a start and an end softmax; both point at [CLS] if the window lacks the answer."""

    name = "answer"
    other_metrics = ("exact_match",)
    target_type = "answers"
    none_of = "answers"
    inputs_tell_none = False
    max_valid_rows = 500  # A row takes as long to score as ten short texts.
    settings = ("n_best",)

    question: str = "question"
    context: str = "context"
    can_abstain: bool = False  # Whether "no answer" can be predicted: only if some training questions had none.
    longest: int = 200  # The longest answer to predict, in characters.
    n_best: int = 3

    @classmethod
    def recognise(cls, table: Table, settings: Settings) -> Message | None:
        if table.read_as.get("format") == "SQuAD":
            return message("reason-squad")
        if not (columns := _columns(sample := table.head(1000), settings)):
            return None
        question, context, target = columns
        sample = sample.emptied(target, sample.errors(target))
        cells = zip(sample.values(target), sample.texts(context), sample.strings(target), strict=True)
        pairs = [(answer, row[1]) for row in cells for answer, _ in (parse_answers(*row) or [])[:1]]
        inside = sum(answer.lower() in text.lower() and 2 * len(answer) < len(text) for answer, text in pairs)
        is_named = first_named([question], _QUESTION_NAMES) and first_named([context], _CONTEXT_NAMES)
        if inside <= (0.3 if is_named else 0.7) * len(pairs):
            return None
        is_qa = len({answer for answer, _ in pairs}) > 0.5 * len(pairs) and mean_words(sample.strings(question)) >= 3
        with collect(muted=True):
            is_qa = is_qa and not holds_amounts(sample, target)[0]
        return message("reason-inside-context", column=context) if is_named or is_qa else None

    @classmethod
    def find(cls, table: Table, settings: Settings) -> Self:
        if settings.target:
            table.find(settings.target, "to use as the target")
        if not (columns := _columns(table, settings)):
            raise DataError(message("answers-no-columns", source=table.source, columns=listing(table.columns, 20)))
        return cls(question=columns[0], context=columns[1], target=columns[2]).remembering(table, settings)

    @property
    def schema(self) -> Schema:
        aliases = {self.question: _QUESTION_NAMES, self.context: _CONTEXT_NAMES, self.target: _TARGET_NAMES}
        return Schema([self.target], {self.question: "question", self.context: "context"}, aliases, self.context)

    def labelled(self, table: Table, settings: Settings) -> Table:
        table = without_placeholders(table, self.target, missing := self.placeholders(table, self.target, settings))
        rows = read_answers(table, self.question, self.context, self.target, settings.check_cells)
        values, has_answer = table.values(self.target), np.array(list(map(bool, rows)))
        is_blank, is_empty_list = np.array([x is None for x in values]), np.array([x == [] for x in values])
        impossible = impossible_rows(table)
        is_blank, is_empty_list, missing = is_blank & ~impossible, is_empty_list & ~impossible, missing & ~impossible
        are_lists, is_stated = np.zeros((2, len(table)), bool)
        for some, _ in table.by_file(settings.check_cells):
            are_lists[some] = all(isinstance(values[row], list | dict | None) for row in some)
            is_stated[some] = impossible[some].any() and not settings.empty_labels  # The file marks every "no answer".
        blank, empty = is_blank & ~missing & ~is_stated, is_empty_list & ~is_stated
        unlabelled = self.unlabelled_rows(table, settings, blank, empty, has_answer, are_lists)
        return self.with_spans(table, rows, unlabelled | missing | (is_stated & (is_blank | is_empty_list)))

    def fitted(self, table: Table, train_rows: Rows, settings: Settings) -> Self:
        truth = self.encode(train := table.take(train_rows))
        if not (lengths := [len(span.text) for spans in truth for span in spans if span.start >= 0]):
            raise DataError(
                message("answers-not-in-context", source=table.source, column=self.target, context=self.context)
            )
        return (
            replace(
                self,
                can_abstain=not all(truth),
                longest=max(30, int(1.5 * np.quantile(lengths, 0.99))),
                whole_words=keeps_words_whole(train.texts(self.context), truth),
            )
            .with_empty_rows_of(self.encode(table))
            .adapted(table, settings)
        )

    def adapted(self, table: Table, settings: Settings) -> Self:
        return replace(self, n_best=settings.n_best or self.n_best)

    @property
    def head(self) -> Head:
        return Head(2)

    def describe(self) -> Message:
        return message("predicts-answer-or-none" if self.can_abstain else "predicts-answer", length=self.longest)

    def window_targets(self, document: Document, spans: list[Span]) -> tuple[list[Array], int]:
        """Return each window's start and end positions for the first accepted answer, and 1 if it is inexact or cut."""
        placed = [span for span in spans if span.start >= 0]
        if not placed:
            return [] if spans else [np.zeros(2, np.int64)] * len(document.windows), 0
        first, end = document.covering(placed[0].start, placed[0].end)
        targets = [
            (np.array([first, end - 1]) - start + document.lead) * (start <= first < end <= stop)
            for start, stop in document.windows
        ]
        if not np.any(targets):
            return [], 1
        return targets, int(document.characters(first, end) != (placed[0].start, placed[0].end))

    def loss_count(self, targets: Sequence[Array]) -> int:
        return len(targets)

    def loss(self, outputs: Sequence[Tensor], targets: Sequence[Array]) -> Tensor:
        import torch

        pairs = zip(outputs, targets, strict=True)
        return -torch.stack([logits_T2.log_softmax(dim=0)[ends, [0, 1]].mean() for logits_T2, ends in pairs]).sum()

    def _candidates(self, document: Document, first: int, end: int, probs_C2: Floats) -> Iterator[Span]:
        """Yield the likeliest spans of the window that covers the document's tokens `first:end`."""
        starts_S, ends_E = document.offsets[first:end].T
        may_begin = np.append(document.boundaries(self.whole_words), True)[first : end + 1]
        probs_SE = np.outer(probs_C2[:, 0] * may_begin[:-1], probs_C2[:, 1] * may_begin[1:])
        probs = (np.triu(probs_SE) * (ends_E - starts_S[:, None] <= self.longest)).ravel()
        count = min(len(probs), self.n_best + _SPARE_CANDIDATES)
        for place in np.argpartition(-probs, count - 1)[:count] if count else []:
            start, stop = int(starts_S[place // len(ends_E)]), int(ends_E[place % len(ends_E)])
            if probs[place] > 0:
                yield Span(start, stop, document.text[start:stop], "", float(probs[place]))

    def spans_in(self, document: Document, outputs: Sequence[Floats]) -> list[Span]:
        """Return the `n_best` likeliest distinct answers. "No answer" takes its lowest probability in any window."""
        found: list[Span] = []
        no_answer_prob = 1.0
        for logits_T2, (first, end) in zip(outputs, document.windows, strict=True):
            probs = softmax(np.delete(logits_T2[:-1], np.s_[1 : document.lead], axis=0), axis=0)
            no_answer_prob = min(no_answer_prob, float(probs[0].prod()))
            found += self._candidates(document, first, end, probs[1:])
        if self.can_abstain or not found:
            found.append(Span(-1, -1, "", "", no_answer_prob))
        best: dict[str, Span] = {}
        for span in sorted(found, key=lambda span: (-span.confidence, span)):
            best.setdefault(span.text, span)
        return list(best.values())[: self.n_best]

    def decode(self, predictions: Array) -> list[pl.Series]:
        def record(span: Span) -> dict[str, Any]:
            start, end = (span.start, span.end) if span.text else (None, None)
            return {"text": span.text, "start": start, "end": end, "confidence": span.confidence}

        rows = pl.Series("top_answers", [list(map(record, spans)) for spans in predictions], pl.List(_CANDIDATE))
        names = {"text": "prediction", "confidence": "confidence", "start": "prediction_start", "end": "prediction_end"}
        return [*(rows.list.first().struct.field(part).alias(name) for part, name in names.items()), rows]

    def _scores(self, predictions: Array, truth: Array) -> Floats:
        pairs = zip(predictions, truth, strict=True)
        return np.array([answer_scores(_top_text(found), [span.text for span in true]) for found, true in pairs])

    def score(self, predictions: Array, truth: Array) -> Metrics:
        (exact, f1), has_answer = self._scores(predictions, truth).T, truth.astype(bool)
        scores = {"exact_match": exact.mean(), "f1": f1.mean()}
        if has_answer.any() and not has_answer.all():
            scores |= {"has_answer_f1": f1[has_answer].mean(), "no_answer_accuracy": exact[~has_answer].mean()}
        return {name: float(value) for name, value in scores.items()}

    def row_errors(self, predictions: Array, truth: Array) -> Floats:
        return 1 - self._scores(predictions, truth)[:, 1]

    def scored_predictions(self, predictions: Array, truth: Array) -> list[ScoredPrediction]:
        rows = enumerate(zip(truth, predictions, self._scores(predictions, truth)[:, 0], strict=True))
        return [
            ScoredPrediction(row, _top_text(true), _top_text(ours), ours[0].confidence, bool(same))
            for row, (true, ours, same) in rows
        ]

    def details(self, predictions: Array, truth: Array) -> dict[str, Any]:
        if not self.can_abstain and (count := sum(not spans for spans in truth)):
            notify(message("answers-never-declined", count=count))
        return {}
