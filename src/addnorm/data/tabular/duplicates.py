"""Find the copies of rows, within a table and between the training and validation sets."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.data.io.categories import category_keys
from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular.split import linked_groups

Hashes = NDArray[np.uint64]

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MOST_COPIES = 20  # Inputs that recur more often than this on average are combinations of categories.
_FEWEST_DIFFERENT = 20
_SAMPLE_ROWS, _MOST_COMPARED = 20_000, 100
_LEAST_SHARE = 0.15  # Equal inputs have similar targets, so a few equal ones are no sign of copying.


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


def _copies(table: Table, columns: Sequence[str], least_share: float, are_texts: bool = False) -> Rows | None:
    """Return each row's first copy in these columns, or None if rows repeat no more than chance explains."""
    _, firsts, numbers = np.unique(row_hashes(table, columns), return_index=True, return_inverse=True)
    repeats = len(table) - len(firsts)
    if repeats <= least_share * len(table) or len(firsts) < max(_FEWEST_DIFFERENT, len(table) / _MOST_COPIES):
        return None
    by_chance = 0 if are_texts else len(table) - len(np.unique(row_hashes(table, columns, np.random.default_rng(0))))
    return firsts[numbers] if repeats > 2 * by_chance else None


def _varying_column(table: Table, columns: Sequence[str]) -> str | None:
    """Return the column, such as a time stamp, without which many more rows would be equal."""
    sample = table.take(np.random.default_rng(0).permutation(len(table))[:_SAMPLE_ROWS])
    hashes = {name: row_hashes(sample, [name]) * np.uint64(2 * place + 1) for place, name in enumerate(columns)}
    total = sum(hashes.values())
    distinct = {name: len(np.unique(total - own)) for name, own in hashes.items()}
    best = min(distinct, key=distinct.__getitem__)
    gained = 1 - distinct[best] / len(np.unique(total))
    return best if gained > _LEAST_SHARE * len(sample) / len(table) else None


def copy_numbers(table: Table, inputs: Mapping[str, str], target: str) -> Rows | None:
    """Return a number for each row that its copies share, or None if the table has none.

    A table of a few categories repeats its inputs by chance, as new rows will too. Chance is measured by shuffling
    each column. Where it explains equal inputs, only rows that have the same target as well can be copies. Such rows
    are also copies if they differ in one and the same input.
    """
    texts = [name for name, kind in inputs.items() if kind == "text"]
    for name in texts:
        table = table.with_column(name, category_keys(table.strings(name)))
    copies = _copies(table, [*inputs], 0.0, are_texts=len(texts) == len(inputs))
    columns = [*inputs, target]
    copies = _copies(table, columns, _LEAST_SHARE) if copies is None else copies
    if 2 < len(inputs) <= _MOST_COMPARED and (varying := _varying_column(table, columns)) not in (None, target):
        near = _copies(table, [name for name in columns if name != varying], 2 * _LEAST_SHARE)
        if near is not None:
            return near if copies is None else linked_groups(near, copies)
    return copies
