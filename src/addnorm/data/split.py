"""Which rows are held out for validation."""

import numpy as np
from numpy.typing import NDArray

from addnorm.data.table import Rows


def split_rows(strata: NDArray[np.int64], held_out: int, seed: int) -> tuple[Rows, Rows]:
    """Return training and validation rows, with each stratum shared out in proportion.

    One row of each stratum always trains, so a class with one example is never lost. Any leading part of the
    validation rows is itself in proportion.
    """
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    _, starts, sizes = np.unique(strata[order], return_index=True, return_counts=True)
    ranks = np.arange(len(order)) - np.repeat(starts, sizes)
    turn = (ranks + 0.5) / np.repeat(sizes, sizes)  # Evenly spaced within each stratum.
    turn[starts + sizes - 1] = np.inf
    queue = order[np.argsort(turn, kind="stable")]
    held_out = min(held_out, len(order) - len(sizes))
    return np.sort(queue[held_out:]), queue[:held_out]
