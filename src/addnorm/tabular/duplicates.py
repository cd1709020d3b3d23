"""Find the copies of rows, within a table and between the training and validation sets."""

from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.io.categories import category_keys
from addnorm.io.table import Rows, Table

Hashes = NDArray[np.uint64]

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MOST_COPIES = 20  # Inputs that recur more often than this on average are combinations of categories.
_FEWEST_DIFFERENT = 20
_LEAST_SHARE_WITH_TARGET = 0.15  # Equal inputs have similar targets, so a few equal ones are no sign of copying.


def row_hashes(table: Table, columns: Iterable[str], rng: np.random.Generator | None = None) -> Hashes:
    """Hash each row's cells in `columns`. With `rng`, each column is first shuffled on its own."""
    hashes = np.zeros(len(table), dtype=np.uint64)
    for name in columns:
        cells = table.strings(name).hash().to_numpy()
        hashes = hashes * _MULTIPLIER + (cells if rng is None else rng.permutation(cells))
    return hashes


def count_duplicates(inputs: Hashes, labels: pl.Series | None = None) -> dict[str, int]:
    """Count the rows that repeat an earlier row's inputs, and how many of them give those inputs a new label."""
    frame = pl.DataFrame({"inputs": inputs} if labels is None else {"inputs": inputs, "label": labels})
    distinct = frame["inputs"].n_unique()
    return {"rows": len(inputs) - distinct, "conflicting": frame.n_unique() - distinct}


def copy_numbers(table: Table, inputs: Mapping[str, str], target: str) -> Rows | None:
    """Return a number for each row that its copies share, or None if rows repeat no more than chance explains.

    A table of a few categories repeats its inputs by chance, as new rows will too. Chance is measured by shuffling
    each column. Where it explains equal inputs, only rows that have the same target as well can be copies.
    """
    texts = [name for name, kind in inputs.items() if kind == "text"]
    for name in texts:
        table = table.with_column(name, category_keys(table.strings(name)))
    for columns, least_share in (([*inputs], 0.0), ([*inputs, target], _LEAST_SHARE_WITH_TARGET)):
        _, firsts, numbers = np.unique(row_hashes(table, columns), return_index=True, return_inverse=True)
        if (repeats := len(table) - len(firsts)) <= least_share * len(table):
            return None
        if len(firsts) < max(_FEWEST_DIFFERENT, len(table) / _MOST_COPIES):
            continue
        shuffled = row_hashes(table, columns, np.random.default_rng(0))
        if len(texts) == len(inputs) or repeats > 2 * (len(table) - len(np.unique(shuffled))):
            return firsts[numbers]  # A row's first copy, which unlike a hash is the same in every release of Polars.
    return None
