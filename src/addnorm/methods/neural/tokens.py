"""The preprocessor that encodes one or more text columns as BERT's token ids."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from addnorm.core.config import given_or
from addnorm.core.errors import listing
from addnorm.core.messages import Message, joined, message
from addnorm.core.notices import notify
from addnorm.core.shapes import BertConfig
from addnorm.core.stored import DamagedFile, entry
from addnorm.data.io.table import Rows, Table
from addnorm.data.text.ngram_features import text_columns
from addnorm.data.text.tokenizer import Encoded, Tokenizer
from addnorm.methods.neural.spec import TOKEN_FEEDS, Feeds, RowPreprocessor
from addnorm.store.bases import Base
from addnorm.store.folder import TOKENIZER

if TYPE_CHECKING:
    from addnorm.train.hardware import Hardware


def texts_of(table: Table, name: str) -> list[str]:
    return table.strings(name).fill_null("").to_list()


def default_max_length(lengths: NDArray[np.int64]) -> int:
    """Return 128 or 256, whichever first covers 95% of these sequence lengths, or else 512."""
    return next((length for length in (128, 256) if np.quantile(lengths, 0.95) <= length), 512)


def stored_tokenizer(tokenizers: Mapping[str, str], config: BertConfig) -> Tokenizer:
    tokenizer = Tokenizer(entry(tokenizers, TOKENIZER))
    if tokenizer.size > config.vocab_size:
        raise DamagedFile(message("stored-too-many-tokens", file=TOKENIZER))
    return tokenizer


@dataclass(frozen=True)
class TextPreprocessor(RowPreprocessor):
    """Encodes the text columns of a row as one sequence, truncated to `max_length` tokens."""

    feed_limit = 512

    tokenizer: Tokenizer
    max_length: int
    truncate: str
    segments: int  # The number of segment ids that the network has an embedding for.
    prompt: tuple[int, ...] = ()  # The tokens that the encoder reads between [CLS] and the text.

    @classmethod
    def fit(
        cls,
        train: Table,
        columns: dict[str, str],
        tokenizer: Tokenizer,
        longest: int,
        segments: int,
        max_length: int | None,
        truncate: str | None,
    ) -> Self:
        """Choose the maximum length, up to `longest`, and report the share of unknown tokens."""
        sample = train.take(np.arange(0, len(train), 1 + len(train) // 5000))
        sides = [texts_of(sample, name) for name in text_columns(columns)]
        lengths = tokenizer.encode(*sides).full_lengths
        unknown = tokenizer.unknown_pieces([text for side in sides for text in side])
        if (share := unknown.total() / lengths.sum()) >= 0.001:
            found = message("tokens-unknown", share=share, tokens=listing(piece for piece, _ in unknown.most_common(5)))
            notify(joined("join-sentences", [found, message("try-another-base")]) if share > 0.05 else found)
        max_length = given_or(max_length, min(default_max_length(lengths), longest))
        return cls(columns, tokenizer, max_length, truncate or "head_tail", segments)

    @property
    def encoders(self) -> Sequence[TextPreprocessor]:
        return [self]

    @property
    def kept_part(self) -> Message:
        """The wording, for a notice, of which part of a long text survives truncation."""
        return message("kept-both-ends" if self.truncate == "head_tail" else "kept-start")

    def _note_empty(self, table: Table) -> None:
        for name in text_columns(self.columns):
            if empty := table.strings(name).null_count():
                notify(message("cells-without-text", where=table.in_column(name), count=empty))

    def encode(self, table: Table) -> Any:
        (encoded,) = self.encode_chunks(table, [np.arange(len(table))])
        return encoded

    def encode_chunks(self, table: Table, chunks: Sequence[Rows]) -> Iterator[Any]:
        """Encode some of the table's rows, one chunk at a time. Empty cells are reported for the whole table."""
        self._note_empty(table)
        columns, cut = [table.strings(name) for name in text_columns(self.columns)], 0
        for rows in chunks:
            sides = [column.gather(rows).fill_null("").to_list() for column in columns]
            yield (encoded := self.tokenizer.encode(*sides, max_length=self.max_length, truncate=self.truncate))
            cut += int((encoded.full_lengths > self.max_length).sum())
        if cut:
            share, limit = cut / len(table), self.max_length
            notify(message("rows-cut", source=table.source, count=cut, share=share, limit=limit, kept=self.kept_part))

    def origins(self, texts: Sequence[str]) -> list[NDArray[np.int64]]:
        """Return `Tokenizer.origins` of one row's texts, for each encoder that the network has."""
        return [self.tokenizer.origins(texts, self.max_length, self.truncate)]

    def work(self, encoded: Encoded) -> NDArray[np.int64]:
        return encoded.lengths

    def collate(self, encoded: Encoded, rows: Rows, hardware: Hardware) -> tuple[Any, ...]:
        from addnorm.nn.packed import Packed

        ids, segments = [encoded.ids(row) for row in rows], [encoded.segments(row) for row in rows]
        return (Packed.of(ids, segments, device=hardware.device, multiple=hardware.token_multiple),)

    def feeds(self, encoded: Encoded, rows: Rows) -> Feeds:
        places = np.arange(encoded.lengths[rows].max())
        mask = places < encoded.lengths[rows, None]
        ids = encoded.flat[encoded.starts[rows, None] + places * mask]
        parts = (ids, mask, places >= encoded.first_lengths[rows, None])
        return {name: (part * mask).astype(np.int64) for name, part in zip(TOKEN_FEEDS, parts, strict=True)}

    def random_rows(self, rows: int, longest: int, rng: np.random.Generator) -> Any:
        longest = min(longest, self.max_length)
        lengths = np.append(longest, rng.integers(2, longest, rows - 1))
        firsts = rng.integers(1, lengths) if self.segments > 1 else lengths
        ids = rng.integers(self.tokenizer.size, size=lengths.sum(), dtype=np.int32)
        return Encoded(ids, np.cumsum([0, *lengths]), firsts, lengths)

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "max_length": self.max_length, "truncate": self.truncate}

    @property
    def tokenizers(self) -> Sequence[Tokenizer]:
        return [self.tokenizer]

    def tokenizer_files(self) -> dict[str, str]:
        return {TOKENIZER: self.tokenizer.to_text()}


def base_tokenizer(base: Base, max_length: int | None) -> Tokenizer:
    """Return the tokenizer to use with a base model, and note a `max_length` past what the base trained on."""
    tokenizer = base.tokenizer.lowercased_if_needed(base.name)
    if (max_length or 0) > base.trained_length:
        notify(message("base-shorter", name=base.name, limit=base.trained_length))
    return tokenizer
