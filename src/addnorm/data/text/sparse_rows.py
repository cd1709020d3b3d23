"""`SparseRows`: the little of a sparse matrix that predicting from n-grams needs, in plain NumPy.

Every sum adds its terms in the order that SciPy does, so the results are SciPy's to the last bit.
"""

# N rows, F columns, E stored entries, O outputs, R rows with L entries each

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from addnorm.core.arrays import Array, Floats
from addnorm.core.libraries import sparse

Indices = NDArray[np.integer]


@dataclass(frozen=True)
class SparseRows:
    """A matrix as its stored entries, which are in order of row and then of column."""

    rows: Indices  # (E,)
    columns: Indices  # (E,)
    values: Floats  # (E,)
    shape: tuple[int, int]

    @classmethod
    def counting(cls, rows: Indices, columns: Indices, shape: tuple[int, int]) -> Self:
        """Return the matrix of how often each pair of a row and a column occurs."""
        bits = shape[1].bit_length()
        places, counts = np.unique(rows.astype(np.int64) << bits | columns, return_counts=True)
        return cls(places >> bits, places & (2**bits - 1), counts.astype(np.float64), shape)

    @classmethod
    def of_column(cls, values_N: Floats) -> Self:
        rows = np.flatnonzero(values_N)
        return cls(rows, np.zeros_like(rows), values_N[rows], (len(values_N), 1))

    @classmethod
    def side_by_side(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        offsets = np.cumsum([0, *(part.shape[1] for part in parts)]).tolist()
        rows = np.concatenate([part.rows for part in parts])
        columns = np.concatenate([part.columns + offset for part, offset in zip(parts, offsets, strict=False)])
        values, order = np.concatenate([part.values for part in parts]), np.argsort(rows, kind="stable")
        return cls(rows[order], columns[order], values[order], (parts[0].shape[0], offsets[-1]))

    @cached_property
    def _starts(self) -> Indices:
        """(N + 1,): the index of each row's first entry, and then the number of entries."""
        return np.searchsorted(self.rows, np.arange(self.shape[0] + 1))

    def with_values(self, values_E: Floats) -> Self:
        """Return the matrix with other values in the same places. Zeros are not stored."""
        if (kept := values_E != 0).all():
            return replace(self, values=values_E)
        return replace(self, rows=self.rows[kept], columns=self.columns[kept], values=values_E[kept])

    def aligned(self, other: Self) -> tuple[Self, Self]:
        """Return both matrices with an entry wherever either has one."""
        rows, columns = np.append(self.rows, other.rows), np.append(self.columns, other.columns)
        order = np.argsort(places := rows * self.shape[1] + columns, kind="stable")
        is_new = np.diff(places[order], prepend=-1) > 0
        values_2E = np.zeros((2, is_new.sum()))
        sides = (order >= len(self.values)).astype(np.int64)
        values_2E[sides, np.cumsum(is_new) - 1] = np.append(self.values, other.values)[order]
        first = replace(self, rows=rows[order[is_new]], columns=columns[order[is_new]], values=values_2E[0])
        return first, replace(first, values=values_2E[1])

    def row_sums(self) -> Floats:
        """Return (N,)."""
        sums_N, filled = np.zeros(self.shape[0]), np.flatnonzero(np.diff(self._starts))
        sums_N[filled] = np.add.reduceat(self.values, self._starts[filled])
        return sums_N

    def __matmul__(self, weight_FO: Array) -> Floats:
        """Return (N, O)."""
        if weight_FO.shape[1] == 1:
            terms_E = self.values * weight_FO[:, 0][self.columns]
            return np.asarray(np.bincount(self.rows, terms_E, self.shape[0]), np.float64)[:, None]
        product_NO, lengths_N = np.empty((self.shape[0], weight_FO.shape[1])), np.diff(self._starts)
        for length in np.unique(lengths_N):  # Rows with equally many entries make one dense product.
            rows_R = np.flatnonzero(lengths_N == length)
            entries_RL = self._starts[rows_R, None] + np.arange(length)
            weights_RLO = weight_FO.take(self.columns[entries_RL], axis=0).astype(np.float64)
            product_NO[rows_R] = np.einsum("rl,rlo->ro", self.values[entries_RL], weights_RLO)
        return product_NO

    def for_scipy(self) -> Any:
        """Return the same matrix as a `scipy.sparse.csr_array`, with the 32-bit indices that scikit-learn needs."""
        return sparse.csr_array((self.values, self.columns.astype(np.int32), self._starts.astype(np.int32)), self.shape)
