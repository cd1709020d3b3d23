"""TF-IDF of character n-grams, computed on whole arrays of code points.

The features equal those of scikit-learn's `TfidfVectorizer` with `sublinear_tf`. An n-gram is identified by a 64-bit
hash and never becomes a Python string, which is several times faster and lets a model store its vocabulary as an array.
"""

# N texts, F known n-grams

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from addnorm.core.libraries import sparse
from addnorm.data.text.sparse_rows import SparseRows

Hashes = NDArray[np.uint64]

MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # Stored vocabularies depend on this value.
_BOUNDARY = "\0"  # No n-gram crosses this character.
_GAP = f" {_BOUNDARY} "  # Between two words, each of which has a space on either side.


def _hashes(texts: Sequence[str], by_word: bool, longest: int = 3) -> tuple[NDArray[np.int32], Hashes]:
    """Return the text's index and the hash of every n-gram: of 3 to 5 characters in a word, or of 1 to `longest`."""
    if by_word:
        parts = [f" {_GAP.join(words)} {_BOUNDARY}" if (words := text.lower().split()) else "" for text in texts]
    else:
        parts = [re.sub(r"\s\s+", " ", text.lower()) + _BOUNDARY for text in texts]
    points = np.frombuffer("".join(parts).encode("utf-32-le", errors="replace"), "<u4")
    owners = np.repeat(np.arange(len(parts), dtype=np.int32), [len(part) for part in parts])
    starts, hashes, found = np.arange(len(points)), np.zeros(len(points), np.uint64), []
    for length in range(1, 6 if by_word else longest + 1):
        goes_on = points[starts + length - 1] != ord(_BOUNDARY)
        starts = starts[goes_on]
        hashes = (hashes[goes_on] + points[starts + length - 1]) * MULTIPLIER
        if length >= (3 if by_word else 1):
            found.append((owners[starts], hashes))
    rows, all_hashes = zip(*found, strict=True)
    return np.concatenate(rows), np.concatenate(all_hashes)


@dataclass(frozen=True)
class Tfidf:
    """A fitted vocabulary of n-grams."""

    by_word: bool  # Whether n-grams stay within words, as suits a language that is written with spaces.
    hashes: Hashes  # (F,), in ascending order.
    idf: NDArray[np.float32]  # (F,)
    longest: int = 3  # The most characters in an n-gram, unless `by_word`.

    @classmethod
    def fit(
        cls,
        texts: Sequence[str],
        by_word: bool,
        most: int | None = None,
        owners: NDArray[np.int64] | None = None,
        fewest: int = 1,
        longest: int = 3,
    ) -> Self:
        """Learn the n-grams that `fewest` or more of the texts' `owners` have: all, or the `most` frequent."""
        rows, hashes = _hashes(texts, by_word, longest)
        known, columns = np.unique(hashes, return_inverse=True)
        counts = SparseRows.counting(rows, columns, (len(texts), len(known)))
        frequencies = np.bincount(counts.columns, minlength=len(known))
        owned = frequencies
        if owners is not None:
            owned = np.bincount(sparse.csr_array((np.ones(len(rows)), (owners[rows], columns))).indices)
        order = np.argsort(-frequencies, kind="stable")
        kept = np.sort(order[owned[order] >= fewest][:most])
        idf = np.log((1 + len(texts)) / (1 + frequencies[kept])) + 1
        return cls(by_word, known[kept], idf.astype(np.float32), longest)

    @cached_property
    def _buckets(self) -> tuple[int, NDArray[np.int32]]:
        """A shift that leaves the top bits of a hash, and for each value of those, where such hashes begin."""
        bits = len(self.hashes).bit_length() + 2
        sizes = np.bincount((self.hashes >> (64 - bits)).astype(np.int64), minlength=2**bits)
        return 64 - bits, (np.cumsum(sizes) - sizes).astype(np.int32)

    def _columns(self, hashes: Hashes) -> NDArray[np.int32]:
        """Return `np.searchsorted(self.hashes, hashes)`. Most come first in their bucket, and need no search."""
        shift, firsts = self._buckets
        columns = firsts[(hashes >> shift).astype(np.int64)]
        later = np.flatnonzero(self.hashes.take(columns, mode="clip") < hashes)
        columns[later] = np.searchsorted(self.hashes, hashes[later])
        return columns

    def transform(self, texts: Sequence[str]) -> SparseRows:
        """Return (N, F). Each row has length 1, unless the text has no known n-gram."""
        rows, hashes = _hashes(texts, self.by_word, self.longest)
        columns = self._columns(hashes)
        known = np.flatnonzero(self.hashes.take(columns, mode="clip") == hashes)
        return _unit_rows(SparseRows.counting(rows[known], columns[known], (len(texts), len(self.idf))), self.idf)

    def transform_all(self, texts: Sequence[str]) -> tuple[SparseRows, Hashes]:
        """Return a column for each n-gram of the texts, and its hash. An unknown n-gram weighs as the rarest does."""
        rows, hashes = _hashes(texts, self.by_word, self.longest)
        own, columns = np.unique(hashes, return_inverse=True)
        idf, (known, places) = np.full(len(own), self._highest_idf), find_hashes(own, self.hashes)
        idf[known] = self.idf[places]
        return _unit_rows(SparseRows.counting(rows, columns, (len(texts), len(own))), idf), own

    @cached_property
    def _highest_idf(self) -> np.float32:
        return self.idf.max(initial=1)


def _unit_rows(counts: SparseRows, idf: NDArray[np.float32]) -> SparseRows:
    values = (1 + np.log(counts.values)) * idf[counts.columns]
    lengths = np.sqrt(counts.with_values(np.square(values)).row_sums())
    return counts.with_values(values / lengths[counts.rows])


def find_hashes(wanted: Hashes, ascending: Hashes) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the indices of the `wanted` hashes that are among the `ascending` ones, and where they are there."""
    places = np.searchsorted(ascending, wanted)
    found = np.flatnonzero(np.searchsorted(ascending, wanted, side="right") > places)
    return found, places[found]
