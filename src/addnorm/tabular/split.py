"""Split row indices into training and validation sets: stratified, by group or by time."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from addnorm.io.categories import category_keys
from addnorm.io.table import Rows, Table


def split_rows(strata: NDArray[np.int64], held_out: int, seed: int) -> tuple[Rows, Rows]:
    """Return the training and validation rows of a stratified random split.

    One row of each stratum always stays in training, so a class with one example is never lost. Any prefix of the
    validation rows is also stratified.
    """
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    _, starts, sizes = np.unique(strata[order], return_index=True, return_counts=True)
    ranks = np.arange(len(order)) - np.repeat(starts, sizes)
    quantiles = (ranks + 0.5) / np.repeat(sizes, sizes)  # Evenly spaced within each stratum.
    quantiles[starts + sizes - 1] = np.inf
    queue = order[np.argsort(quantiles, kind="stable")]
    held_out = min(held_out, len(order) - len(sizes))
    return np.sort(queue[held_out:]), queue[:held_out]


def _split_by_mask(is_held: NDArray[np.bool_], seed: int) -> tuple[Rows, Rows]:
    """Return the training and validation rows of a mask. The latter are shuffled, so any prefix is a fair sample."""
    return np.flatnonzero(~is_held), np.random.default_rng(seed).permutation(np.flatnonzero(is_held))


def split_groups(groups: NDArray[np.int64], strata: NDArray[np.int64], held_out: int, seed: int) -> tuple[Rows, Rows]:
    """Hold out whole groups at random, up to about `held_out` rows. Every stratum keeps a row in training."""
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
    return _split_by_mask(is_held, seed)


def split_latest(times: NDArray[np.float64], held_out: int, seed: int) -> tuple[Rows, Rows]:
    """Hold out about the latest `held_out` rows. Equal times stay together, and NaN times stay in training."""
    distinct, counts = np.unique(times[~np.isnan(times)], return_counts=True)
    from_each = np.cumsum(counts[::-1])[::-1][1:]
    cutoff = distinct[1 + np.abs(from_each - held_out).argmin()] if len(from_each) else np.inf
    return _split_by_mask(times >= cutoff, seed)


def stratified_folds(strata: Rows, groups: Rows, folds: int, seed: int) -> Rows:
    """Return each row's fold. A group stays in one fold, and the groups of each stratum are dealt out in turn."""
    _, firsts, inverse = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(firsts)), strata[firsts]))
    return np.argsort(order)[inverse] % folds


def group_numbers(table: Table, column: str) -> Rows:
    """Return a number from 1 for each row that is the same within a group. An empty cell is 0."""
    return category_keys(table.strings(column)).rank("dense").fill_null(0).to_numpy().astype(np.int64)


def linked_groups(first: Rows, second: Rows) -> Rows:
    """Return the smallest groups that split no group of either numbering: the connected components of the two."""
    left, right = (np.unique(numbers, return_inverse=True)[1] for numbers in (first, second))
    links = coo_array((np.ones(len(left)), (left, len(left) + right)), shape=(2 * len(left),) * 2)
    return connected_components(links, directed=False)[1][left].astype(np.int64)
