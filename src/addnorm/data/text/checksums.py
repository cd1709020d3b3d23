"""Checksums of rows' texts, which give the same sample of a file however its rows are ordered or labelled."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular.dates import parse_dates
from addnorm.data.tabular.numbers import parse_numbers

_BLOCK, _MOST_COLUMNS = 100_000, 40


def text_checksums(table: Table, columns: Sequence[str]) -> Rows:
    """Return the CRC-32 of each row's cells in the first 40 of these columns. A row of empty cells gets 0."""
    checksums, names = np.zeros(len(table), np.int64), list(columns)[:_MOST_COLUMNS]
    for start in range(0, len(table), _BLOCK):
        block = table.take(np.arange(start, min(start + _BLOCK, len(table))))
        cells = [block.strings(name).fill_null("").str.strip_suffix(".0") for name in names]  # 7.0 is 7.
        rows = pl.select(pl.concat_str(cells, separator="\0").str.strip_chars_end("\0").cast(pl.Binary)).to_series()
        checksums[start : start + len(block)] = list(map(zlib.crc32, rows.to_list()))
    return checksums


def value_checksums(table: Table, types: Mapping[str, str]) -> Rows:
    """Return checksums that stay the same when a spreadsheet saves the numbers and the dates another way."""
    names = list(types)[:_MOST_COLUMNS]

    def cells(name: str) -> pl.Series:
        if types[name] not in ("number", "date"):
            return table.raw(name)
        values = parse_numbers(table, name).values if types[name] == "number" else parse_dates(table, name).days
        return pl.Series(values).round_sig_figs(9)

    return text_checksums(replace(table, frame=pl.DataFrame({name: cells(name) for name in names})), names)


def distinct_rows(checksums: Rows, without: Sequence[int] | Rows) -> Rows:
    """Return one row for each checksum that is neither 0 nor in `without`, ordered by checksum and so at random."""
    values, firsts = np.unique(checksums, return_index=True)
    return firsts[(values != 0) & ~np.isin(values, without)]
