"""Split row indices into training and validation sets, or into folds: stratified, by group or by time."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from addnorm.core.arrays import Floats
from addnorm.core.libraries import sparse
from addnorm.data.io.categories import category_keys
from addnorm.data.io.table import Rows, Table


def _stratified_order(strata: Rows, seed: int) -> Rows:
    """Return the rows in a random order of which any prefix is stratified. One row of each stratum comes last."""
    order = np.random.default_rng(seed).permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    _, starts, sizes = np.unique(strata[order], return_index=True, return_counts=True)
    ranks = np.arange(len(order)) - np.repeat(starts, sizes)
    quantiles = (ranks + 0.5) / np.repeat(sizes, sizes)  # Evenly spaced within each stratum.
    quantiles[starts + sizes - 1] = np.inf
    return order[np.argsort(quantiles, kind="stable")]


def split_rows(strata: NDArray[np.int64], held_out: int, seed: int) -> tuple[Rows, Rows]:
    """Return the training and validation rows of a stratified random split.

    One row of each stratum always stays in training, so a class with one example is never lost. Any prefix of the
    validation rows is also stratified.
    """
    queue, held_out = _stratified_order(strata, seed), min(held_out, len(strata) - len(np.unique(strata)))
    return np.sort(queue[held_out:]), queue[:held_out]


def _split_by_mask(is_held: NDArray[np.bool_], seed: int) -> tuple[Rows, Rows]:
    """Return the training and validation rows of a mask. The latter are shuffled, so any prefix is a fair sample."""
    return np.flatnonzero(~is_held), np.random.default_rng(seed).permutation(np.flatnonzero(is_held))


def split_groups(groups: Rows, strata: Rows, held_out: int, seed: int, order: Rows | None = None) -> tuple[Rows, Rows]:
    """Hold out whole groups, up to about `held_out` rows. Every stratum keeps a row in training.

    The groups are tried in `order`, which by default is random and stratified by each group's first row.
    """
    members = np.argsort(groups, kind="stable")
    _, starts, sizes = np.unique(groups[members], return_index=True, return_counts=True)
    order = _stratified_order(strata[members[starts]], seed) if order is None else order
    large = order[sizes[order] > 1.5 * held_out]
    left, is_held, count = np.bincount(strata), np.zeros(len(groups), dtype=bool), 0
    for group in np.append(order[sizes[order] <= 1.5 * held_out], large[np.argsort(sizes[large], kind="stable")]):
        rows = members[starts[group] : starts[group] + sizes[group]]
        if count >= (held_out if len(rows) <= 1.5 * held_out else held_out / 2):
            break
        if (left[strata[rows]] > (taken := np.bincount(strata[rows], minlength=len(left)))[strata[rows]]).all():
            is_held[rows], left, count = True, left - taken, count + len(rows)
    return _split_by_mask(is_held, seed)


def split_latest(times: NDArray[np.float64], held_out: int, seed: int) -> tuple[Rows, Rows]:
    """Hold out about the latest `held_out` rows. Equal times stay together, and NaN times stay in training."""
    distinct, counts = np.unique(times[~np.isnan(times)], return_counts=True)
    from_each = np.cumsum(counts[::-1])[::-1][1:]
    cutoff = distinct[1 + np.abs(from_each - held_out).argmin()] if len(from_each) else np.inf
    return _split_by_mask(times >= cutoff, seed)


def keep_apart(groups: Rows, train: Rows, valid: Rows, seed: int) -> tuple[Rows, Rows]:
    """Leave rows out of a split until no group is on both sides. At most a third of the training rows are left out."""
    shared = np.random.default_rng(seed).permutation(np.intersect1d(groups[train], groups[valid]))
    costs = np.bincount(groups[train], minlength=groups.max() + 1)[shared]
    for_valid, for_train = np.split(shared, [np.searchsorted(np.cumsum(costs), len(train) / 3, side="right")])
    return train[~np.isin(groups[train], for_valid)], valid[~np.isin(groups[valid], for_train)]


def time_blocks(times: NDArray[np.float64], count: int) -> Rows:
    """Number up to `count` runs of about equally many rows, the earliest first. A NaN time goes with the earliest."""
    edges = np.unique(np.nanquantile(times, np.arange(1, count) / count, method="lower"))
    return np.unique(np.searchsorted(edges, np.nan_to_num(times, nan=-np.inf)), return_inverse=True)[1]


def stratified_folds(strata: Rows, groups: Rows | None, folds: int, seed: int) -> Rows:
    """Return each row's fold. A group stays in one fold, and the groups of each stratum are dealt out in turn."""
    groups = np.arange(len(strata)) if groups is None else groups
    _, firsts, inverse = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(firsts)), strata[firsts]))
    return np.argsort(order)[inverse] % folds


def group_numbers(table: Table, column: str) -> Rows:
    """Return a number from 1 for each row that is the same within a group. An empty cell is 0."""
    return category_keys(table.strings(column)).rank("dense").fill_null(0).to_numpy().astype(np.int64)


def linked_groups(first: Rows, second: Rows) -> Rows:
    """Return the smallest groups that split no group of either numbering: the connected components of the two."""
    left, right = (np.unique(numbers, return_inverse=True)[1] for numbers in (first, second))
    links = sparse.coo_array((np.ones(len(left)), (left, len(left) + right)), shape=(2 * len(left),) * 2)
    return sparse.csgraph.connected_components(links, directed=False)[1][left].astype(np.int64)


def out_of_fold(folds: Rows, predict: Callable[[Rows, Rows], Floats]) -> Floats:
    """Return a result for each row, from `predict(rows of the other folds, rows of its own fold)`."""
    parts = [predict(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)]
    return np.concatenate(parts)[np.argsort(np.argsort(folds, kind="stable"))]
