"""The base class of tasks that find spans in a text, from outputs for each token of each sliding window."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from addnorm.core.arrays import Array, Floats
from addnorm.data.io.table import Table
from addnorm.data.tabular.target import keep_labelled
from addnorm.data.text.offsets import LETTER
from addnorm.data.text.spans import Span
from addnorm.data.text.windows import Document
from addnorm.tasks.base.empty_labels import Mask
from addnorm.tasks.base.optional import OptionalTarget

if TYPE_CHECKING:
    from torch import Tensor

SPLIT_WORD_SHARE = 0.005  # The share of spans that may split a word and still count as annotation errors.


def by_row(rows: Iterable[list[Span]]) -> Array:
    """Return a 1-D object array that holds each row's list of spans."""
    rows = list(rows)
    return np.fromiter(rows, dtype=object, count=len(rows))


def keeps_words_whole(texts: Sequence[str], truth: Array) -> bool:
    cuts = [
        any(re.fullmatch(LETTER * 2, text[max(0, edge - 1) : edge + 1]) for edge in (span.start, span.end))
        for text, spans in zip(texts, truth, strict=True)
        for span in spans
        if span.start >= 0
    ]
    return sum(cuts) <= SPLIT_WORD_SHARE * len(cuts)


@dataclass(frozen=True, kw_only=True)
class SpanTask(OptionalTarget):
    """A task whose truth and prediction for a row are each a list of `Span`."""

    headline = "f1"
    names_its_inputs = True

    whole_words: bool = True  # If False, a span may begin or end at any word piece.

    @property
    def kinds(self) -> list[str]:
        """The values that a predicted span's `kind` can take."""
        return [""]

    @abstractmethod
    def window_targets(self, document: Document, spans: list[Span]) -> tuple[list[Array], int]:
        """Return a target per window ([] to skip the document), and the number of spans that tokens cannot match."""

    @abstractmethod
    def loss_count(self, targets: Sequence[Array]) -> int: ...

    @abstractmethod
    def loss(self, outputs: Sequence[Tensor], targets: Sequence[Array]) -> Tensor:
        """Return the loss summed over these windows. `loss_count` gives the number of terms in the sum."""

    @abstractmethod
    def spans_in(self, document: Document, outputs: Sequence[Floats]) -> list[Span]:
        """Decode a document's spans from the network's outputs for each of its windows."""

    def with_spans(self, table: Table, rows: Sequence[list[Span]], unlabelled: Mask) -> Table:
        """Return the table with `rows` as its target column, less the unlabelled rows."""
        name = table.find(self.target, "to use as the target")
        return keep_labelled(
            table.with_values(name, ([span[:4] for span in spans] for spans in rows)), ~unlabelled, name
        )

    def encode(self, table: Table) -> Array:
        return by_row([Span(*span) for span in spans] for spans in table.values(self.target))
