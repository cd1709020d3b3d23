"""Tokenising a corpus into flat files, a chunk at a time.

In the stored names, a "joint" is a boundary between two sentences of a document. A "row" is a slice of a document
that fits one example; an epoch visits each row once.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from addnorm.data.text.sentences import split_sentences
from addnorm.data.text.stats import END
from addnorm.data.text.tokenizer import Tokenizer
from addnorm.data.text.words import word_pieces

SPECIALS_IN_A_PAIR = 3
_CHUNK_CHARACTERS = 100_000


@dataclass(frozen=True, kw_only=True)
class Segmentation:
    """The settings that split a corpus into documents, sentences and rows."""

    max_length: int
    section: int  # A long document is split at the first sentence boundary after this many tokens.
    whole_word: bool

    @property
    def room(self) -> int:
        return self.max_length - SPECIALS_IN_A_PAIR

    @property
    def longest_sentence(self) -> int:
        """The length above which a sentence is split: what one side of a pair can hold, so any token can be drawn."""
        return max(1, self.room * 3 // 4)


@dataclass
class TokenCounts:
    documents: int = 0  # Each section of a split document counts as one.
    sentences: int = 0
    tokens: int = 0
    joints: int = 0  # Sentence boundaries inside documents.
    rows: int = 0
    rows_with_joints: int = 0  # Rows of documents with more than one sentence.
    unknown: int = 0  # [UNK] tokens.
    long_sentences: int = 0
    section_cuts: int = 0
    empty_documents: int = 0


def file_types(vocab_size: int) -> dict[str, str]:
    """Return each cache file's dtype. The `first_*` files have an offset per document, and one more for the end."""
    lists = dict.fromkeys(("joints", "first_token", "first_joint", "first_row", "checksums", "counts"), "<i8")
    return {"tokens": "<u2" if vocab_size <= 2**16 else "<u4", "word_starts": "?", **lists}


class _Writer:
    def __init__(self, segmentation: Segmentation) -> None:
        self.segmentation, self.totals = segmentation, TokenCounts()
        self.pending: dict[str, list[int]] = {name: [] for name in file_types(0)}
        self._checksum = 0
        self._start_document()

    def _start_document(self) -> None:
        self._first_token, self._first_joint = self.totals.tokens, self.totals.joints
        self.pending["first_token"].append(self.totals.tokens)
        self.pending["first_joint"].append(self.totals.joints)
        self.pending["first_row"].append(self.totals.rows)

    def add_sentence(self, text: str, ids: list[int], word_starts: list[bool]) -> None:
        totals, parts = self.totals, -(-len(ids) // self.segmentation.longest_sentence)
        totals.sentences += parts > 0
        totals.long_sentences += parts > 1
        self.pending["tokens"] += ids
        self.pending["word_starts"] += word_starts
        for part in range(parts):
            if totals.tokens - self._first_token >= self.segmentation.section:
                totals.section_cuts += 1
                self.end_document()
            if totals.tokens > self._first_token:
                self.pending["joints"].append(totals.tokens)
                totals.joints += 1
            totals.tokens += (len(ids) + part) // parts
            if not part:
                self._checksum = zlib.crc32(text.strip().encode(), self._checksum)

    def end_document(self) -> None:
        totals, length = self.totals, self.totals.tokens - self._first_token
        if not length:
            totals.empty_documents += 1
            return
        rows = -(-length // self.segmentation.room)
        totals.documents += 1
        totals.rows += rows
        totals.rows_with_joints += rows * (totals.joints > self._first_joint)
        self.pending["checksums"].append((length % 2**31) << 32 | self._checksum)
        self._checksum = 0
        self._start_document()


def _chunks(lines: Iterable[str]) -> Iterator[list[str]]:
    """Yield sentences and END markers, in chunks large enough to keep the tokenizer's threads busy."""
    chunk, length = [], 0
    for line in lines:
        chunk += split_sentences(line) or [END]
        if (length := length + len(line)) > _CHUNK_CHARACTERS:
            yield chunk
            chunk, length = [], 0
    yield chunk


def write_tokens(
    lines: Iterable[str],
    tokenizer: Tokenizer,
    segmentation: Segmentation,
    files: Mapping[str, BinaryIO],
    tick: Callable[[int], None],
) -> TokenCounts:
    """Tokenise `lines` into the `file_types` files. `tick` receives the number of characters done so far."""
    tokenizer, writer, types = tokenizer.literal(), _Writer(segmentation), file_types(tokenizer.size)
    counts, done = np.zeros(tokenizer.size, types["counts"]), 0
    for chunk in _chunks(lines):
        if segmentation.whole_word:
            pieces = list(word_pieces(tokenizer, chunk))
        else:
            pieces = [(ids, []) for ids in tokenizer.pieces(chunk)]
        for sentence, (ids, word_starts) in zip(chunk, pieces, strict=True):
            if sentence == END:
                writer.end_document()
            else:
                writer.add_sentence(sentence, ids, word_starts)
        for name, values in writer.pending.items():
            array = np.array(values, types[name])
            files[name].write(array.tobytes())
            values.clear()
            if name == "tokens":
                counts += np.bincount(array, minlength=len(counts))
        tick(done := done + sum(map(len, chunk)))
    files["counts"].write(counts.tobytes())
    writer.totals.unknown = 0 if tokenizer.unk_id is None else int(counts[tokenizer.unk_id])
    return writer.totals
