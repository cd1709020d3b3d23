"""A document of any length, perhaps with a question, into BERT: as overlapping windows, with outputs for each token."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from addnorm.errors import plural
from addnorm.notices import notify
from addnorm.tasks.text_inputs import TextInputs
from addnorm.text.windows import Windows

if TYPE_CHECKING:
    from torch import nn

    from addnorm.io.table import Table
    from addnorm.nn import Bert
    from addnorm.tasks.base import Task
    from addnorm.text.tokenizer import Tokenizer

_BATCH_TOKENS, _SMALLEST_BATCH = 3000, 8  # Long windows get small batches, or a run would have too few steps.


@dataclass
class WindowInputs(TextInputs):
    """`columns` are the document, or the question and then the document."""

    kind = "windows"
    per_token = True

    usual_length: float = 1.0  # Of a training window.

    @cached_property
    def _literal(self) -> Tokenizer:
        return self.tokenizer.literal()

    def encode(self, table: Table) -> Windows:
        self._note_empty(table)
        *questions, texts = (table.texts(name) for name in self.columns)
        windows = Windows.of(self._literal, texts, questions[0] if questions else None, self.max_length)
        if long := int((np.diff(windows.firsts) > 1).sum()):
            notify(
                f"{table.source}: {plural(long, 'row')} ({long / len(table):.1%}) ran past {self.max_length} tokens. "
                "Those are read whole, in overlapping windows."
            )
        if windows.cut_questions:
            notify(f"{table.source}: cut {plural(windows.cut_questions, 'question')} to half of a window's tokens.")
        return windows

    def sized_for(self, windows: Windows) -> Self:
        return replace(self, usual_length=float(windows.lengths.mean()))

    def _on(self, bert: Bert, task: Task) -> nn.Module:
        from addnorm.nn.heads import BertTagger

        return BertTagger(bert, task.outputs)

    def batch_size(self, rows: int) -> int:
        return int(np.clip(_BATCH_TOKENS / self.usual_length, _SMALLEST_BATCH, super().batch_size(rows)))
