"""Warnings for data that would make a score look better than it is."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from addnorm.data.categories import category_keys
from addnorm.data.numbers import parse_numbers
from addnorm.data.table import Table
from addnorm.notices import notify

_FEWEST_ROWS = 20
_SAMPLE_ROWS = 20_000
_WORTH_A_WARNING = 0.01  # Of the validation rows. Fewer repeats than this hardly move a score.


def _copies_target(table: Table, name: str, kind: str, target: str) -> bool:
    pairs = pl.DataFrame({"x": category_keys(table.strings(name)), "y": category_keys(table.strings(target))})
    if pairs.n_unique() == pairs["x"].n_unique() == pairs["y"].n_unique() <= len(table) / 5:
        return True  # Each value of one goes with one value of the other.
    if kind != "number":
        return False
    x, y = parse_numbers(table, name).values, parse_numbers(table, target).values
    both = ~np.isnan(x + y)
    with np.errstate(all="ignore"):
        return bool(both.sum() >= _FEWEST_ROWS and abs(np.corrcoef(x[both], y[both])[0, 1]) > 0.9999)


def warn_of_copies(table: Table, columns: Mapping[str, str], target: str) -> None:
    sample = table.take(np.arange(0, len(table), 1 + len(table) // _SAMPLE_ROWS))
    for name, kind in columns.items():
        if len(table) >= _FEWEST_ROWS and _copies_target(sample, name, kind, target):
            notify(
                f"Possible leak: column {name!r} copies the target {target!r}. If it will not be known when "
                f"predicting, add --ignore {name!r}."
            )


def warn_of_repeats(train: Table, valid: Table, columns: Mapping[str, str]) -> None:
    seen, new = (
        pl.DataFrame({str(n): table.strings(name) for n, name in enumerate(columns)}).hash_rows()
        for table in (train, valid)
    )
    repeats = int(np.isin(new.to_numpy(), seen.to_numpy()).sum())
    few_combinations = seen.n_unique() < len(seen) / 5 and "text" not in columns.values()  # They repeat by nature.
    if repeats >= _WORTH_A_WARNING * len(valid) and not few_combinations:
        notify(
            f"Possible leak: {repeats:,} of {len(valid):,} validation rows have the same inputs as a training row, "
            "which flatters the score if new rows will not repeat old ones."
        )
