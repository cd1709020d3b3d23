"""Numbering the distinct values of a column, and finding the first row of each."""

import numpy as np
import polars as pl

from addnorm.data.io.table import Rows


def ranks(values: Rows | pl.Series) -> Rows:
    """Number values from 0 in ascending order, without gaps."""
    return pl.Series(values).rank("dense").to_numpy().astype(np.int64) - 1


def first_rows(codes: Rows) -> Rows:
    """Return the first row with each code. The codes run from 0, without gaps."""
    rows = np.full(codes.max() + 1, len(codes), np.int64)
    np.minimum.at(rows, codes, np.arange(len(codes)))
    return rows
