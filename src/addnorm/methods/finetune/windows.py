"""BERT with a head on every token, for documents of any length, which it reads as overlapping windows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from addnorm.core.arrays import Array, split_by_tokens
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.core.progress import Tick
from addnorm.data.io.table import Rows, Table
from addnorm.data.text.spans import Span
from addnorm.data.text.tokenizer import Tokenizer
from addnorm.data.text.windows import Windows
from addnorm.methods.neural.text import TextSpec
from addnorm.methods.neural.text_predictor import TextPredictor
from addnorm.methods.neural.tokens import TextPreprocessor
from addnorm.tasks.base.span import SpanTask, by_row
from addnorm.tasks.base.task import Head
from addnorm.tasks.problem.labelled import LabelledRows

if TYPE_CHECKING:
    from torch import nn

    from addnorm.nn import Backbone


_CHUNK_TOKENS = 4000  # Outputs are decoded in chunks of this size, so memory does not grow with the file.


class WindowPreprocessor(TextPreprocessor):
    """Encodes a document as overlapping windows. `columns` holds the question column, if any, then the document's."""

    per_token = True

    @cached_property
    def _literal(self) -> Tokenizer:
        return self.tokenizer.literal()

    def encode(self, table: Table) -> Windows:
        self._note_empty(table)
        *questions, texts = (table.texts(name) for name in self.columns)
        windows = Windows.of(self._literal, texts, questions[0] if questions else None, self.max_length)
        if long := int((np.diff(windows.firsts) > 1).sum()):
            share = long / len(table)
            notify(message("rows-in-windows", source=table.source, count=long, share=share, limit=self.max_length))
        if windows.cut_questions:
            notify(message("questions-cut", source=table.source, count=windows.cut_questions))
        return windows


@dataclass(frozen=True, kw_only=True)
class TaggerSpec(TextSpec):
    kind = "windows"
    preprocessor_class = WindowPreprocessor

    def add_head(self, bert: Backbone, head: Head) -> nn.Module:
        from addnorm.nn import BertTagger

        return BertTagger(bert, head.outputs)


def predict_spans(
    task: SpanTask, run: Callable[[Windows, Rows, Tick], Array], encoded: Windows, rows: Rows, tick: Tick
) -> Array:
    """Return the spans of each of these documents. `run` gives the outputs for the tokens of some windows."""
    found: list[list[Span]] = []
    lengths = encoded.lengths
    for some in split_by_tokens(rows, encoded.document_lengths, _CHUNK_TOKENS):
        windows = encoded.of_documents(some)
        outputs: Any = run(encoded, windows, lambda _: tick(len(found)))
        each = iter(np.split(outputs, np.cumsum(lengths[windows])[:-1]))
        for document in (encoded.documents[row] for row in some):
            found.append(task.spans_in(document, [next(each) for _ in document.windows]))
        tick(len(found))
    return by_row(found)


@dataclass(frozen=True, kw_only=True)
class WindowPredictor(TextPredictor):
    def predict_encoded(self, encoded: Any, rows: Rows, tick: Tick) -> Array:
        return predict_spans(self.task, self.forward, encoded, rows, tick)


def window_targets(task: SpanTask, windows: Windows, part: LabelledRows) -> tuple[dict[int, Array], int, int]:
    """Return the targets by window, and the counts of spans that split a token or word, and that fit no window."""
    targets: dict[int, Array] = {}
    inexact = too_long = 0
    for row in part.rows:
        each, count = task.window_targets(windows.documents[row], part.truth[row])
        targets.update(enumerate(each, int(windows.firsts[row])))
        inexact, too_long = (inexact + count, too_long) if each else (inexact, too_long + count)
    return targets, inexact, too_long
