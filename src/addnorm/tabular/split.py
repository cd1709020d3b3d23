"""Which rows are held out for validation."""

import numpy as np
from numpy.typing import NDArray

from addnorm.io.table import Rows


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


def _apart(is_held: NDArray[np.bool_], seed: int) -> tuple[Rows, Rows]:
    """The validation rows are shuffled, so that any leading part of them is a fair sample."""
    return np.flatnonzero(~is_held), np.random.default_rng(seed).permutation(np.flatnonzero(is_held))


def split_groups(groups: NDArray[np.int64], strata: NDArray[np.int64], held_out: int, seed: int) -> tuple[Rows, Rows]:
    """Hold out whole groups, drawn at random, until there are about `held_out` rows. Every stratum still trains."""
    order = np.argsort(groups, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    members = [members[place] for place in np.random.default_rng(seed).permutation(len(members))]
    left, is_held, count = np.bincount(strata), np.zeros(len(groups), dtype=bool), 0
    fitting = [rows for rows in members if len(rows) <= 1.5 * held_out]
    for rows in fitting + sorted((rows for rows in members if len(rows) > 1.5 * held_out), key=len):
        if count >= (held_out if len(rows) <= 1.5 * held_out else held_out / 2):
            break
        kinds, sizes = np.unique(strata[rows], return_counts=True)
        if (left[kinds] > sizes).all():
            left[kinds] -= sizes
            is_held[rows], count = True, count + len(rows)
    return _apart(is_held, seed)


def split_latest(times: NDArray[np.float64], held_out: int, seed: int) -> tuple[Rows, Rows]:
    """Hold out about the last `held_out` rows. Rows of one time stay together, and those with none (NaN) train."""
    moments, counts = np.unique(times[~np.isnan(times)], return_counts=True)
    from_each = np.cumsum(counts[::-1])[::-1][1:]
    return _apart(times >= (moments[1 + np.abs(from_each - held_out).argmin()] if len(from_each) else np.inf), seed)
