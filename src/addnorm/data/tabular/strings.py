"""Encode short strings, such as titles, addresses and `15-20K`, by their n-grams and by the numbers inside them."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.table import Table
from addnorm.data.tabular.anonymity import common_pieces
from addnorm.data.tabular.scaler import Scaler

_TOKEN = re.compile(r"[a-z]+|\d+(?:\.\d+)?|[^\W_]|[-+/]")
_AMOUNT = r"(\d{1,15}(?:,\d{3})*(?:\.\d+)?) ?([千万亿]|[kwm](?![a-z\d]))?"
_NUMBER = re.compile(rf"((?<!\S)-)?{_AMOUNT}(?: ?[-~至到] ?{_AMOUNT})?(\D?)")  # A number or a range, and what follows.
_MULTIPLIERS = {"": 1.0, "千": 1e3, "k": 1e3, "万": 1e4, "w": 1e4, "m": 1e6, "亿": 1e8}
_FIRST, _UPPER = "first", "upper"  # The keys of a cell's first number and of a range's end. See `_numbers`.
_SAMPLE_ROWS, _LONGEST = 20_000, 200
_MOST_NGRAMS, _MOST_PER_CELL, _MOST_NUMBERS, _NUMBER_SHARE = 20_000, 64, 6, 0.1


def _ngrams(cell: str) -> list[str]:
    """Return a cell's tokens, its pairs of adjacent tokens, and the character trigrams of its longer words."""
    tokens = _TOKEN.findall(cell)
    trigrams = [f"#{token[at : at + 3]}" for token in tokens if len(token) > 4 for at in range(len(token) - 2)]
    return list(dict.fromkeys([*tokens, *map(" ".join, pairwise(tokens)), *trigrams]))


def _numbers(cell: str) -> dict[str, float]:
    """Return a cell's numbers by key: `3室2厅` gives 3 for "first" and for "室", and 2 for "厅"."""
    found: dict[str, float] = {}
    for minus, low, low_multiplier, high, multiplier, after in _NUMBER.findall(cell):
        value, upper = (float(digits.replace(",", "") or "nan") for digits in (minus + low, high))
        value *= _MULTIPLIERS[low_multiplier or (multiplier if value <= upper else "")]  # 1-1.5万, but 8000-1万.
        found = {_FIRST: value, after: value} | ({_UPPER: upper * _MULTIPLIERS[multiplier]} if high else {}) | found
    return found


def _distinct(table: Table, name: str) -> tuple[list[str], NDArray[np.int64]]:
    """Return a column's distinct cells, normalised, and each row's index among them."""
    cells = table.strings(name).fill_null("").str.head(_LONGEST).str.normalize("NFKC").str.to_lowercase()
    return cells.unique().sort().to_list(), cells.rank("dense").cast(pl.Int64).to_numpy() - 1


@dataclass(frozen=True, kw_only=True)
class StringColumn:
    name: str
    ngrams: list[str]  # Those that enough rows and two different cells have, commonest first.
    length: int  # The n-grams that are kept of a cell.
    keys: list[str]  # The keys of the numbers that become features.
    scalers: list[Scaler]

    @classmethod
    def fit(cls, table: Table, name: str) -> Self:
        cells, rows = _distinct(sample := table.take(np.arange(0, len(table), 1 + len(table) // _SAMPLE_ROWS)), name)
        by_cell = list(map(_ngrams, cells))
        common = common_pieces(sample, (by_cell[row] for row in rows))
        by_cell = [[ngram for ngram in cell if ngram in common] for cell in by_cell]
        counts = Counter(ngram for cell in by_cell for ngram in cell)
        ngrams = [ngram for ngram, count in counts.most_common(_MOST_NGRAMS) if count > 1]
        lengths = [sum(counts[ngram] > 1 for ngram in cell) for cell in by_cell]
        found, columns = list(map(_numbers, cells)), dict[str, NDArray[np.float64]]()
        for key, count in Counter(key for row in rows for key in found[row]).most_common():
            if count < _NUMBER_SHARE * len(rows) or len(columns) == _MOST_NUMBERS:
                break
            values = np.array([numbers.get(key, np.nan) for numbers in found])[rows]
            is_copy = any(np.array_equal(values, other, equal_nan=True) for other in columns.values())
            if np.nanmin(values) < np.nanmax(values) and not is_copy:
                columns[key] = values
        scalers = [Scaler.fit(values) for values in columns.values()]
        length = min(max(1, *lengths), _MOST_PER_CELL)
        return cls(name=name, ngrams=ngrams, length=length, keys=[*columns], scalers=scalers)

    def numbers(self, table: Table) -> list[NDArray[np.float32]]:
        """Return the scaled numbers. A cell without one gets the median; its n-grams show that it has none."""
        cells, rows = _distinct(table, self.name)
        found = list(map(_numbers, cells))
        columns = (np.array([numbers.get(key, np.nan) for numbers in found]) for key in self.keys)
        return [scaler(values)[rows] for scaler, values in zip(self.scalers, columns, strict=True)]

    def slots(self, table: Table, first: int) -> NDArray[np.int64]:
        """Return each row's n-grams as `length` indices, counted from `first` and padded with 0."""
        (cells, rows), places = _distinct(table, self.name), {ngram: n for n, ngram in enumerate(self.ngrams, first)}
        slots, is_cut = np.zeros((len(cells), self.length), np.int64), np.zeros(len(cells), bool)
        for row, cell in enumerate(cells):
            known = [places[ngram] for ngram in _ngrams(cell) if ngram in places]
            slots[row, : len(known)], is_cut[row] = known[: self.length], len(known) > self.length
        if self.length == _MOST_PER_CELL and is_cut.any():
            where = table.in_column(self.name)
            notify(message("strings-cut", where=where, count=is_cut[rows].sum(), limit=self.length))
        return slots[rows]
