"""The base class of tasks that find spans in a text, from outputs for each token of each sliding window."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from addnorm.core.arrays import Array, Floats
from addnorm.core.errors import DataError
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.core.progress import Tick
from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular.target import keep_labelled
from addnorm.data.text.offsets import LETTER
from addnorm.data.text.spans import Span
from addnorm.data.text.tokenizer import Tokenizer
from addnorm.data.text.windows import Document, Windows
from addnorm.methods.neural.examples import Examples, LabelledDataset
from addnorm.methods.neural.spec import ForwardFn
from addnorm.tasks.base.empty_labels import Mask
from addnorm.tasks.base.optional import OptionalTarget
from addnorm.train.batching import split_by_tokens

if TYPE_CHECKING:
    from torch import Tensor

_CHUNK_TOKENS = 4000  # Outputs are decoded in chunks of this size, so memory does not grow with the file.
_SPLIT_WORD_SHARE = 0.005  # The share of spans that may split a word and still count as annotation errors.
_TOKENIZER_SAMPLE = 2000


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
    return sum(cuts) <= _SPLIT_WORD_SHARE * len(cuts)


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
    if (share := mended / max(1, sum(map(len, truth)))) <= _SPLIT_WORD_SHARE:
        return tokenizer
    notify(message("spans-finer-tokens", share=share))
    return finer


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

    def predict(self, run: ForwardFn, encoded: Windows, rows: Rows, tick: Tick) -> Array:
        found: list[list[Span]] = []
        lengths = encoded.lengths
        for some in split_by_tokens(rows, encoded.document_lengths, _CHUNK_TOKENS):
            windows = encoded.of_documents(some)
            outputs: Any = run(encoded, windows, lambda _: tick(len(found)))
            each = iter(np.split(outputs, np.cumsum(lengths[windows])[:-1]))
            for document in (encoded.documents[row] for row in some):
                found.append(self.spans_in(document, [next(each) for _ in document.windows]))
            tick(len(found))
        return by_row(found)


def _with_targets(task: SpanTask, examples: Examples) -> tuple[Examples, int, int]:
    """Return the examples with window targets, and the counts of spans that split a token or word, or fit no window."""
    windows: Windows = examples.encoded
    targets: dict[int, Array] = {}
    inexact = too_long = 0
    for row in examples.rows:
        each, count = task.window_targets(windows.documents[row], examples.truth[row])
        targets.update(enumerate(each, int(windows.firsts[row])))
        inexact, too_long = (inexact + count, too_long) if each else (inexact, too_long + count)
    return replace(examples, window_targets=targets), inexact, too_long


def with_window_targets(task: SpanTask, dataset: LabelledDataset, max_length: int) -> LabelledDataset:
    """Return the dataset with a target for each window, and report the spans that cannot be learnt as given."""
    (train, inexact, too_long), (valid, *_) = _with_targets(task, dataset.train), _with_targets(task, dataset.valid)
    if not task.loss_count(list(train.window_targets.values())):
        raise DataError(f"No training row has a target that fits in {max_length} tokens. Raise --max-length.")
    if inexact:
        notify(message("spans-inside-word" if task.whole_words else "spans-inside-piece", count=inexact))
    if too_long:
        notify(message("answers-too-long", limit=max_length, count=too_long))
    return replace(dataset, train=train, valid=valid)
