"""BERT with a head on every token, for documents of any length, which it reads as overlapping windows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.table import Table
from addnorm.data.text.tokenizer import Tokenizer
from addnorm.data.text.windows import Windows
from addnorm.methods.finetune.presets import SPAN_PRESETS, Presets
from addnorm.methods.neural.spec import Head
from addnorm.methods.neural.text import TextSpec
from addnorm.methods.neural.tokens import TextPreprocessor
from addnorm.train.schedule import DataSize

if TYPE_CHECKING:
    from torch import nn

    from addnorm.nn import Backbone

_BATCH_TOKENS, _SMALLEST_BATCH = 800, 8  # Long windows get small batches, or a run would have too few steps.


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

    @property
    def presets(self) -> Presets:
        return SPAN_PRESETS

    def _add_head(self, bert: Backbone, head: Head) -> nn.Module:
        from addnorm.nn import BertTagger

        return BertTagger(bert, head.outputs)

    def _batch_size(self, size: DataSize) -> int:
        return int(np.clip(_BATCH_TOKENS / size.mean_work, _SMALLEST_BATCH, super()._batch_size(size)))
