"""Type aliases for NumPy arrays, and splitting rows into passes of a bounded size."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]


def split_by_tokens(rows: NDArray[np.int64], lengths: NDArray[np.int64], limit: int) -> list[NDArray[np.int64]]:
    """Split rows, in order, into even parts of at most about `limit` tokens, which bounds the memory of one pass."""
    if not len(rows):
        return []
    ends = np.cumsum(lengths[rows])
    parts = -(-int(ends[-1]) // limit)
    if parts == 1:
        return [rows]
    middles = ends - lengths[rows] / 2
    return [
        part for part in np.split(rows, np.searchsorted(middles, ends[-1] * np.arange(1, parts) / parts)) if len(part)
    ]
