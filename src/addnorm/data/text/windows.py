"""Splitting long documents into overlapping token windows, keeping each token's character offsets."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from addnorm.data.io.table import Rows
from addnorm.data.text.spans import Span
from addnorm.data.text.tokenizer import Encoded, Tokenizer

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
    begins_character: NDArray[np.bool_]  # False on the later bytes of a character, and on whitespace.
    windows: list[tuple[int, int]]  # Each window's token range, with an exclusive end.
    lead: int  # The length of each window's prefix: [CLS], and any question with its [SEP].

    def boundaries(self, whole_words: bool) -> NDArray[np.bool_]:
        """Return a mask of the tokens at which a span may begin. A span ends just before one, or with the text."""
        return self.begins_word if whole_words else self.begins_character

    def covering(self, start: int, end: int) -> tuple[int, int]:
        """Return the range of tokens that overlap the characters `[start:end]`. The range's end is exclusive."""
        first = np.searchsorted(self.offsets[:, 1], start, side="right")
        return int(first), int(np.searchsorted(self.offsets[:, 0], end))

    def widened(self, span: Span, whole_words: bool) -> Span:
        """Return the span with the ends of the words, or else of the tokens, that it reaches into."""
        (first, end), edges = self.covering(span.start, span.end), self.boundaries(whole_words)
        if first >= end:
            return span
        while first and not edges[first]:
            first -= 1
        while end < len(edges) and not edges[end]:
            end += 1
        start, stop = self.characters(first, end)
        return span._replace(start=start, end=stop, text=self.text[start:stop])

    def holds(self, span: Span) -> bool:
        """Return whether some window has the whole span."""
        first, end = self.covering(span.start, span.end)
        return end <= self.windows[bisect_right(self.windows, first, key=lambda window: window[0]) - 1][1]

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
        template = tokenizer.template
        longest_question = (max_length - template.specials(2)) // 2
        documents, chunks, lengths, first_lengths, cut = [], [np.empty(0, np.int32)], [0], [], 0
        for start in range(0, len(texts), _CHUNK):
            some = texts[start : start + _CHUNK]
            asked = [None] * len(some) if questions is None else tokenizer.pieces(questions[start : start + _CHUNK])
            flat: list[int] = []
            for text, question, tokens in zip(some, asked, tokenizer.located(some), strict=True):
                before = [] if question is None else [question[:longest_question]]
                cut += question is not None and len(question) > longest_question
                lead = template.specials(len(before) + 1) - 1 + sum(map(len, before))
                windows = cut_windows(len(tokens.ids), max_length - lead - 1)
                documents.append(Document(text, *tokens[1:], windows, lead))
                for first, end in windows:
                    window, first_length = template.join([*before, tokens.ids[first:end]])
                    flat += window
                    lengths.append(len(window))
                    first_lengths.append(first_length)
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
