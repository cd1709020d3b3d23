"""Find duplicate rows, within a table and between the training and validation sets."""

from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.io.table import Table
from addnorm.messages import message
from addnorm.notices import notify

Hashes = NDArray[np.uint64]

_WORTH_A_WARNING = 0.01  # A share of the validation rows. Fewer duplicates hardly change a score.


def row_hashes(table: Table, columns: Iterable[str]) -> Hashes:
    """Hash each row's cells in `columns`."""
    hashes = np.zeros(len(table), dtype=np.uint64)
    for name in columns:
        hashes = pl.DataFrame({"before": hashes, "cells": table.strings(name)}).hash_rows().to_numpy()
    return hashes


def count_duplicates(inputs: Hashes, labels: pl.Series | None = None) -> dict[str, int]:
    """Count the rows that repeat an earlier row's inputs, and how many of them give those inputs a new label."""
    frame = pl.DataFrame({"inputs": inputs} if labels is None else {"inputs": inputs, "label": labels})
    distinct = frame["inputs"].n_unique()
    return {"rows": len(inputs) - distinct, "conflicting": frame.n_unique() - distinct}


def warn_of_repeats(seen: Hashes, new: Hashes, columns: Mapping[str, str]) -> None:
    """Warn if validation rows (`new`) repeat training rows (`seen`), unless the inputs have too few values not to."""
    repeats = int(np.isin(new, seen).sum())
    few_combinations = len(np.unique(seen)) < len(seen) / 5 and "text" not in columns.values()
    if repeats >= _WORTH_A_WARNING * len(new) and not few_combinations:
        notify(message("repeated-inputs", count=repeats, total=len(new)))
