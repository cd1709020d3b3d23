"""An inverted index of n-grams, which gives the TF-IDF cosines of new texts with all the indexed ones. Plain NumPy."""

# B queries, C indexed texts, F their n-grams, M the commonest of those, E stored entries

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.core.arrays import split_by_tokens
from addnorm.data.text.language import detect_language
from addnorm.data.text.ngrams import Hashes, Tfidf, find_hashes
from addnorm.data.text.sparse_rows import SparseRows

Scores = NDArray[np.float32]

LONGEST = 2  # In Chinese, paraphrases share few n-grams of three characters, which would then only add noise.
_SHARD_CHARACTERS = 2_000_000  # Bounds the memory that indexing takes.
# For an n-gram that this share of the texts have, a column of a dense matrix is faster than a list of those texts.
_COMMON_SHARE, _MOST_COMMON = 0.03, 512


def fit_idf(texts: Sequence[str], owners: NDArray[np.int64] | None = None, fewest: int = 1) -> Tfidf:
    """Learn how rare each n-gram is, from the texts or from an even sample of many. See `Tfidf.fit`."""
    sample = slice(None, None, 1 + sum(map(len, texts)) // _SHARD_CHARACTERS)
    by_word = detect_language(pl.Series(texts[sample], dtype=pl.String)) != "Chinese"
    return Tfidf.fit(texts[sample], by_word, None, None if owners is None else owners[sample], fewest, LONGEST)


@dataclass(frozen=True)
class _Shard:
    common: Hashes  # (M,), in ascending order.
    common_CM: Scores
    hashes: Hashes  # (F,), in ascending order.
    starts: NDArray[np.int64]  # (F + 1,): where each n-gram's entries begin. A common one has none.
    texts_E: NDArray[np.int32]
    values_E: Scores

    @classmethod
    def of(cls, matrix: SparseRows, hashes: Hashes) -> Self:
        counts_F = np.bincount(matrix.columns, minlength=len(hashes))
        commonest = np.argsort(-counts_F, kind="stable")[:_MOST_COMMON]
        common_M = np.sort(commonest[counts_F[commonest] >= _COMMON_SHARE * matrix.shape[0]])
        listed_E = np.flatnonzero(~np.isin(matrix.columns, common_M))
        listed_E = listed_E[np.argsort(matrix.columns[listed_E], kind="stable")]
        starts = np.searchsorted(matrix.columns[listed_E], np.arange(len(hashes) + 1))
        entries = matrix.rows[listed_E].astype(np.int32), matrix.values[listed_E].astype(np.float32)
        return cls(hashes[common_M], _dense(matrix, hashes[matrix.columns], hashes[common_M]), hashes, starts, *entries)

    def cosines(self, queries: SparseRows, hashes_E: Hashes) -> Scores:
        """Return (B, C). `hashes_E` has the n-gram of each entry of `queries`."""
        scores_BC = _dense(queries, hashes_E, self.common) @ self.common_CM.T
        known, columns = find_hashes(hashes_E, self.hashes)
        firsts, counts = self.starts[columns], self.starts[columns + 1] - self.starts[columns]
        values = queries.values[known].astype(np.float32)
        ends = np.searchsorted(queries.rows[known], np.arange(len(scores_BC) + 1))
        for scores_C, own in zip(scores_BC, map(slice, ends, ends[1:]), strict=True):
            sizes = counts[own]
            entries = np.arange(sizes.sum()) + np.repeat(firsts[own] + sizes - np.cumsum(sizes), sizes)
            np.add.at(scores_C, self.texts_E[entries], self.values_E[entries] * np.repeat(values[own], sizes))
        return scores_BC


def _dense(matrix: SparseRows, hashes_E: Hashes, wanted_M: Hashes) -> Scores:
    """Return the matrix's columns for the `wanted_M` n-grams."""
    dense, (entries, places) = np.zeros((matrix.shape[0], len(wanted_M)), np.float32), find_hashes(hashes_E, wanted_M)
    dense[matrix.rows[entries], places] = matrix.values[entries]
    return dense


@dataclass(frozen=True)
class NgramIndex:
    tfidf: Tfidf
    shards: list[_Shard]

    @classmethod
    def of(cls, texts: Sequence[str], tfidf: Tfidf | None = None) -> Self:
        """Index the texts. Without `tfidf`, they themselves decide how much each n-gram weighs."""
        tfidf, lengths = tfidf or fit_idf(texts), np.array([1 + len(text) for text in texts])
        parts = split_by_tokens(np.arange(len(texts)), lengths, _SHARD_CHARACTERS)
        return cls(tfidf, [_Shard.of(*tfidf.transform_all(texts[rows[0] : rows[-1] + 1])) for rows in parts])

    def cosines(self, queries: Sequence[str]) -> Scores:
        """Return (B, C)."""
        matrix, hashes = self.tfidf.transform_all(queries)
        return np.hstack([shard.cosines(matrix, hashes[matrix.columns]) for shard in self.shards])
