"""Rows that repeat other rows."""

from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.io.table import Table
from addnorm.messages import message
from addnorm.notices import notify

Hashes = NDArray[np.uint64]

_WORTH_A_WARNING = 0.01  # Of the validation rows. Fewer repeats than this hardly move a score.


def row_hashes(table: Table, columns: Iterable[str]) -> Hashes:
    """Equal for rows whose cells in these columns are equal."""
    hashes = np.zeros(len(table), dtype=np.uint64)
    for name in columns:
        hashes = pl.DataFrame({"before": hashes, "cells": table.strings(name)}).hash_rows().to_numpy()
    return hashes


def count_duplicates(inputs: Hashes, labels: pl.Series | None = None) -> dict[str, int]:
    """The rows that repeat an earlier row's inputs, and those of them that have a new target."""
    frame = pl.DataFrame({"inputs": inputs} if labels is None else {"inputs": inputs, "label": labels})
    distinct = frame["inputs"].n_unique()
    return {"rows": len(inputs) - distinct, "conflicting": frame.n_unique() - distinct}


def warn_of_repeats(seen: Hashes, new: Hashes, columns: Mapping[str, str]) -> None:
    repeats = int(np.isin(new, seen).sum())
    few_combinations = len(np.unique(seen)) < len(seen) / 5 and "text" not in columns.values()  # They must repeat.
    if repeats >= _WORTH_A_WARNING * len(new) and not few_combinations:
        notify(message("repeated-inputs", count=repeats, total=len(new)))
