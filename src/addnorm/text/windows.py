"""Splitting long documents into overlapping token windows, keeping each token's character offsets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from addnorm.io.table import Rows
from addnorm.text.tokenizer import Encoded, Tokenizer

_CHUNK = 256
_OVERLAP_SHARE = 0.25


def cut_windows(tokens: int, room: int) -> list[tuple[int, int]]:
    """Return the fewest token ranges, of similar size and at most `room` long, that overlap by a quarter of `room`."""
    overlap = int(_OVERLAP_SHARE * room)
    count = max(1, math.ceil((tokens - overlap) / (room - overlap)))
    if count == 1:
        return [(0, tokens)]
    starts = [place * (tokens - overlap) // count for place in range(count + 1)]
    return [(starts[place], starts[place + 1] + overlap) for place in range(count)]


@dataclass(frozen=True)
class Document:
    text: str
    offsets: NDArray[np.int32]  # Each token's start and end character in `text`.
    begins_word: NDArray[np.bool_]  # False on a token such as ##ing.
    windows: list[tuple[int, int]]  # Each window's token range, with an exclusive end.
    lead: int  # The length of each window's prefix: [CLS], and any question with its [SEP].

    def covering(self, start: int, end: int) -> tuple[int, int]:
        """Return the range of tokens that overlap the characters `[start:end]`. The range's end is exclusive."""
        first = np.searchsorted(self.offsets[:, 1], start, side="right")
        return int(first), int(np.searchsorted(self.offsets[:, 0], end))

    def characters(self, first: int, end: int) -> tuple[int, int]:
        return int(self.offsets[first, 0]), int(self.offsets[end - 1, 1])


@dataclass(frozen=True)
class Windows(Encoded):
    """Encoded windows, one per sequence. Document d has windows `firsts[d]` up to `firsts[d + 1]`, exclusive."""

    documents: list[Document]
    firsts: Rows
    cut_questions: int  # How many questions were truncated.

    @classmethod
    def of(cls, tokenizer: Tokenizer, texts: Sequence[str], questions: Sequence[str] | None, max_length: int) -> Self:
        """Encode windows as `[CLS] text [SEP]` or `[CLS] question [SEP] text [SEP]`. Questions get at most half."""
        inner, longest_question = tokenizer.continues_word, (max_length - 3) // 2
        documents, chunks, lengths, first_lengths, cut = [], [np.empty(0, np.int32)], [0], [], 0
        for start in range(0, len(texts), _CHUNK):
            some = texts[start : start + _CHUNK]
            asked = [None] * len(some) if questions is None else tokenizer.pieces(questions[start : start + _CHUNK])
            flat: list[int] = []
            for text, question, (ids, offsets) in zip(some, asked, tokenizer.pieces_with_offsets(some), strict=True):
                lead = [tokenizer.cls_id]
                if question is not None:
                    lead += [*question[:longest_question], tokenizer.sep_id]
                    cut += len(question) > longest_question
                windows = cut_windows(len(ids), max_length - len(lead) - 1)
                places = np.array(offsets, np.int32).reshape(-1, 2)
                documents.append(Document(text, places, ~inner[ids], windows, len(lead)))
                for first, end in windows:
                    flat += [*lead, *ids[first:end], tokenizer.sep_id]
                    lengths.append(len(lead) + end - first + 1)
                    first_lengths.append(lengths[-1] if question is None else len(lead))
            chunks.append(np.array(flat, np.int32))
        firsts = np.cumsum([0, *(len(document.windows) for document in documents)])
        sizes = np.cumsum(lengths), np.array(first_lengths), np.array(lengths[1:])
        return cls(np.concatenate(chunks), *sizes, documents, firsts, cut)

    def of_documents(self, rows: Rows) -> Rows:
        return np.concatenate([np.arange(self.firsts[row], self.firsts[row + 1]) for row in rows])

    @property
    def document_lengths(self) -> NDArray[np.int64]:
        """The total length of each document's windows, in tokens."""
        return np.diff(self.starts[self.firsts])
