"""Learning which passages decide a document's target, from targets that are given only for whole documents.

The first guess is the window whose n-grams go most clearly with the target. Each later round learns what the guessed
passages have in common, which also finds those that have none of the first n-grams.
"""

# N rows, U units, B buckets, O outputs

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from addnorm.core.arrays import Array, Floats
from addnorm.core.libraries import sparse
from addnorm.data.io.table import Rows
from addnorm.data.text.passages import Ranges, Selector
from addnorm.data.text.units import MOST_BITS, HashTable, Units, buckets_of

_ENOUGH_ROWS = 3  # An n-gram that fewer rows or people have gets no score.
_CHANCE_EVIDENCE = 8  # A chi-squared statistic up to this is taken for chance.
_STEPS_PER_LOG, _PRIOR_COUNT = 16, 1.0
_ROUNDS, _MORE_WINDOWS = 4, 4
_EVIDENCE_SHAPE, _LIKENESS_SHAPE = {"cost": 2, "margin": 16}, {"cost": 16, "margin": 3}


class Choice(NamedTuple):
    """A selector that has learnt from all the rows, and each row's windows by one that did not learn from it."""

    selector: Selector
    windows: list[Ranges]  # Of units.
    of_folds: list[Selector]


@dataclass(frozen=True)
class Search:
    column: str
    longest: int
    texts: Sequence[str]
    targets_NO: Floats
    folds_N: Rows
    owners_N: Rows

    @cached_property
    def units(self) -> Units:
        return Units.of(self.texts)

    @cached_property
    def _buckets(self) -> Array:
        """(2, U): the bucket of each unit, and of its bigram."""
        return np.stack(
            [buckets_of(one, MOST_BITS).astype(np.int32) for one in (self.units.hashes, self.units.bigrams)]
        )

    def _counts(self, chosen: Array | slice) -> "sparse.csr_array":
        """Return (N, B): how often each row has each n-gram among these of its units."""
        rows, buckets = np.tile(self.units.rows[chosen].astype(np.int32), 2), self._buckets[:, chosen].ravel()
        shape = (len(self.texts), 2**MOST_BITS)
        return sparse.csr_array((np.ones(len(rows), np.float32), (rows, buckets)), shape=shape)

    @cached_property
    def _all_counts(self) -> "sparse.csr_array":
        return self._counts(slice(None))

    @cached_property
    def _has(self) -> "sparse.csr_array":
        return self._all_counts.sign()

    @cached_property
    def _is_shared(self) -> Array:
        owns = sparse.csr_array((np.ones(len(self.texts), np.float32), (self.owners_N, np.arange(len(self.texts)))))
        return (owns @ self._has).sign().sum(axis=0) >= _ENOUGH_ROWS

    def _evidence(self, is_used_N: Array) -> Floats:
        """Return by how far each n-gram's association with the target exceeds chance."""
        rows_B, most_B = is_used_N @ self._has, np.zeros(2**MOST_BITS)
        for target_N in self.targets_NO.T:
            standard_N = is_used_N * (target_N - target_N[is_used_N].mean()) / (target_N[is_used_N].std() or 1)
            spread_B = (rows_B * (1 - rows_B / is_used_N.sum())).clip(1)
            most_B = np.maximum(most_B, np.square(standard_N @ self._has) / spread_B)
        return 8 * np.sqrt((most_B - _CHANCE_EVIDENCE).clip(0)) * (rows_B >= _ENOUGH_ROWS)

    def _likeness(self, earlier: Choice) -> Callable[[Array], Floats]:
        """Return what gives the log of how much commoner each n-gram is in the chosen windows than in all the text."""
        inside = self._counts(np.concatenate([np.arange(*one) for windows in earlier.windows for one in windows]))

        def scores(is_used_N: Array) -> Floats:
            own_B, all_B = is_used_N @ inside, is_used_N @ self._all_counts
            ratios_B = (own_B + _PRIOR_COUNT) / (all_B * own_B.sum() / all_B.sum().clip(1) + _PRIOR_COUNT)
            return _STEPS_PER_LOG * np.log(ratios_B) * (is_used_N @ self._has >= _ENOUGH_ROWS)

        return scores

    def _choice(self, selectors: Sequence[Selector]) -> Choice:
        """`selectors` has one for each fold, and last the one of all the rows."""
        windows: list[Ranges] = [[] for _ in self.texts]
        for fold, selector in zip(np.unique(self.folds_N), selectors, strict=False):
            places = np.flatnonzero((self.folds_N == fold)[self.units.rows])
            for row, own in enumerate(
                selector.windows(Units._make(part[places] for part in self.units), len(self.texts))
            ):
                windows[row] += [(int(places[first]), int(places[end - 1]) + 1) for first, end in own]
        return Choice(selectors[-1], windows, list(selectors[:-1]))

    def _learnt(self, scores: Callable[[Array], Floats], cost: int, margin: int) -> Choice:
        masks = [*(self.folds_N != fold for fold in np.unique(self.folds_N)), np.ones(len(self.texts), bool)]
        tables = (HashTable.of(scores(mask) * self._is_shared) for mask in masks)
        return self._choice([Selector(self.column, self.longest, table, cost, 1, margin) for table in tables])

    def choices(self) -> Iterator[Choice]:
        """Yield the choice of each round, with one window for each text."""
        yield (choice := self._learnt(self._evidence, **_EVIDENCE_SHAPE))
        for _ in range(_ROUNDS):
            yield (choice := self._learnt(self._likeness(choice), **_LIKENESS_SHAPE))

    def with_more_windows(self, choice: Choice) -> Choice:
        return self._choice([replace(one, count=_MORE_WINDOWS) for one in (*choice.of_folds, choice.selector)])
