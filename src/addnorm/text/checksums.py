"""Checksums of rows' texts, which give the same sample of a file however its rows are ordered or labelled."""

import zlib
from collections.abc import Sequence

import numpy as np

from addnorm.io.table import Rows, Table


def text_checksums(table: Table, columns: Sequence[str]) -> Rows:
    """Return the CRC-32 of each row's cells in these columns. A row whose cells are all empty gets 0."""
    rows = zip(*(table.strings(name).fill_null("") for name in columns), strict=True)
    return np.fromiter((zlib.crc32("\0".join(row).encode()) if any(row) else 0 for row in rows), np.int64, len(table))


def distinct_rows(checksums: Rows, without: Sequence[int] | Rows) -> Rows:
    """Return one row for each checksum that is neither 0 nor in `without`, ordered by checksum and so at random."""
    values, firsts = np.unique(checksums, return_index=True)
    return firsts[(values != 0) & ~np.isin(values, without)]
