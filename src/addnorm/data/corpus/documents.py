"""Subsets of a tokenised corpus's documents, and the split into training and validation sets."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from addnorm.data.corpus.token_cache import TokenCache
from addnorm.data.io.table import Rows

_VALID_SHARE, _MAX_VALID_TOKENS = 0.05, 100_000
FEWEST_TO_SPLIT = 4  # Both sets need two documents, so that a negative next sentence can come from another one.
_BLOCK_SIZE = 2**18


class Ranges:
    """The integers in ascending half-open ranges. `at` maps a rank among them to its integer; `rank` is the inverse."""

    def __init__(self, starts: Rows, ends: Rows) -> None:
        self._starts, self._ranks = starts, np.concatenate([[0], np.cumsum(ends - starts)])

    def __len__(self) -> int:
        return int(self._ranks[-1])

    def at(self, ranks: Rows) -> Rows:
        runs = np.searchsorted(self._ranks, ranks, side="right") - 1
        return self._starts[runs] + ranks - self._ranks[runs]

    def blocks(self) -> Iterator[Rows]:
        """Yield all the integers, in blocks of bounded size."""
        for start in range(0, len(self), _BLOCK_SIZE):
            yield self.at(np.arange(start, min(start + _BLOCK_SIZE, len(self))))

    def rank(self, values: Rows) -> Rows:
        runs = np.searchsorted(self._starts, values, side="right") - 1
        return self._ranks[runs] + values - self._starts[runs]


@dataclass(frozen=True)
class Documents:
    """A subset of a corpus: documents `starts[i]` up to `ends[i]`, for each i. Memory grows only with the ranges."""

    cache: TokenCache
    starts: Rows
    ends: Rows

    @classmethod
    def all(cls, cache: TokenCache) -> Self:
        return cls(cache, np.array([0]), np.array([cache.totals.documents]))

    @classmethod
    def where(cls, cache: TokenCache, mask: NDArray[np.bool_]) -> Self:
        edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
        return cls(cache, edges[::2].copy(), edges[1::2].copy())

    @cached_property
    def mask(self) -> NDArray[np.bool_]:
        """Whether each document of the corpus is among these."""
        mask = np.zeros(self.cache.totals.documents, np.bool_)
        for places in Ranges(self.starts, self.ends).blocks():
            mask[places] = True
        return mask

    def __len__(self) -> int:
        return int((self.ends - self.starts).sum())

    def _ranges(self, name: str) -> Ranges:
        firsts = self.cache.mapped(name)
        return Ranges(firsts[self.starts], firsts[self.ends])

    @cached_property
    def rows(self) -> Ranges:
        return self._ranges("first_row")

    @cached_property
    def joints(self) -> Ranges:
        """The indices of these documents' sentence boundaries in the cache's `joints` file."""
        return self._ranges("first_joint")

    @cached_property
    def tokens(self) -> Ranges:
        return self._ranges("first_token")

    @cached_property
    def allow_pairs(self) -> bool:
        """Whether sentence pairs can be drawn, which needs two documents with more than one sentence."""
        if not len(self.joints):
            return False
        outermost = self.joints.at(np.array([0, len(self.joints) - 1]))
        first, last = np.searchsorted(self.cache.mapped("first_joint"), outermost, side="right")
        return bool(first != last)

    def token_counts(self) -> Rows:
        counts = np.zeros(len(self.cache.mapped("counts")), np.int64)
        for places in self.tokens.blocks():
            counts += np.bincount(self.cache.mapped("tokens")[places], minlength=len(counts))
        return counts


def hold_out(cache: TokenCache, share: float | None, seed: int, among: Rows | None = None) -> NDArray[np.bool_]:
    """Return a mask of whole documents to validate on, drawn from `among` or from all. `share` counts tokens."""
    count, tokens = cache.totals.documents, cache.totals.tokens
    wanted = share * tokens if share else min(_VALID_SHARE * tokens, _MAX_VALID_TOKENS)
    size = min(count if among is None else len(among), 100 + int(4 * count * wanted / tokens))
    drawn = np.random.default_rng(seed).choice(count if among is None else among, size, replace=False)
    lengths = cache.mapped("first_token")[drawn + 1] - cache.mapped("first_token")[drawn]
    order = np.argsort(lengths > wanted / 2, kind="stable")  # The validation set must not be one long document.
    enough = 1 + int(np.searchsorted(np.cumsum(lengths[order]), wanted))
    with_joints = np.flatnonzero((cache.mapped("first_joint")[drawn + 1] > cache.mapped("first_joint")[drawn])[order])
    if len(with_joints) >= FEWEST_TO_SPLIT:
        enough = max(enough, with_joints[1] + 1)
    is_held = np.zeros(count, np.bool_)
    is_held[drawn[order[: np.clip(enough, 2, count - 2)]]] = True
    return is_held


def copies_in(cache: TokenCache, documents: Documents) -> NDArray[np.bool_]:
    """Return a mask of the corpus's documents that equal one of `documents`, by checksum."""
    return np.isin(cache.mapped("checksums"), documents.cache.mapped("checksums")[documents.mask])
