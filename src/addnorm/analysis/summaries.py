"""Summaries of a table's columns, and the counts of other rows in the same bins."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from addnorm.analysis.reference import ColumnSummary
from addnorm.core.arrays import Floats
from addnorm.core.notices import collect
from addnorm.data.io.categories import category_indices, category_keys, without_skips
from addnorm.data.io.numbers import SKIP_MARKS
from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular.anonymity import common_pieces, common_values
from addnorm.data.tabular.numbers import parse_numbers
from addnorm.data.text.words import word_spans

_MOST_ROWS, _MOST_TEXTS, _TEXT_CHARACTERS = 50_000, 3000, 300
_MOST_CATEGORIES, _MOST_WORDS, _LEAST_TEXTS_PER_WORD = 1000, 300, 10
TEXTS = ("text", "string")


def _sample(rows: int, kind: str) -> Rows | slice:
    most = _MOST_TEXTS if kind in TEXTS else _MOST_ROWS
    return slice(None) if rows <= most else np.random.default_rng(0).permutation(rows)[:most]


def _words(cells: pl.Series) -> list[list[str]]:
    """Return the different words at the start of each text."""
    starts = cells.fill_null("").str.head(_TEXT_CHARACTERS).str.to_lowercase().to_list()
    words = (dict.fromkeys(text[start:end] for start, end in word_spans(text, _TEXT_CHARACTERS)) for text in starts)
    return [[word for word in own if word.isalpha()] for own in words]


def _edges(values: Floats) -> list[float]:
    """Return the deciles of the values, and the quartiles of the distinct ones, for a column of mostly zeros."""
    deciles = np.quantile(values, np.arange(1, 11) / 10, method="lower")
    return np.union1d(deciles, np.quantile(np.unique(values), [0.25, 0.5, 0.75], method="lower")).tolist()


def _common_categories(table: Table, name: str) -> list[str]:
    """Return the categories that enough rows have, the commonest first, each as its first cell spells it."""
    keys = category_keys(cells := table.strings(name))
    firsts = keys.is_first_distinct()
    spellings = dict(zip(keys.filter(firsts), cells.filter(firsts), strict=True))
    return [spellings[key] for key in common_values(table, keys)[:_MOST_CATEGORIES]]


def summarise_column(whole: Table, name: str, kind: str, like: ColumnSummary | None = None) -> ColumnSummary:
    """Summarise a column, with the bins and the keys of `like` if that is given."""
    table = whole.only([name]).take(rows := _sample(len(whole), kind))
    known = pl.Series(like.keys if like else [], dtype=pl.String)
    if kind == "category" and not category_keys(known).is_in(SKIP_MARKS).any():  # An older model may have learnt one.
        table = table.with_column(name, without_skips(table.strings(name)))
    cells = table.strings(name).drop_nulls()
    summary = ColumnSummary(type=kind, rows=len(table), empty=len(table) - len(cells))
    values = cells.str.len_chars().to_numpy().astype(np.float64) if kind in TEXTS else np.empty(0)
    if kind == "number":
        with collect(muted=True):  # The other columns can settle the decimal mark, as they do for the model.
            numbers = parse_numbers(whole, name, (like or summary).decimal, (like or summary).unit)
        values = numbers.values[rows][np.isfinite(numbers.values[rows])]
        summary = replace(summary, empty=len(table) - len(values), decimal=numbers.decimal, unit=numbers.unit)
    if edges := like.edges if like else _edges(values) if len(values) else []:
        counts = np.bincount(np.searchsorted(edges, values), minlength=len(edges) + 1).tolist()
        summary = replace(summary, edges=edges, bin_counts=counts)
        if len(values):
            summary = replace(summary, middle=float(np.median(values)), lowest=float(values.min()))
    if kind in TEXTS:
        by_row = _words(table.strings(name))
        words, shared = Counter(word for own in by_row for word in own), common_pieces(table, by_row)
        common = [word for word, n in words.most_common(_MOST_WORDS) if n >= _LEAST_TEXTS_PER_WORD and word in shared]
        return replace(summary, keys=(keys := like.keys if like else common), key_counts=[words[key] for key in keys])
    if kind != "category":
        return summary
    keys = like.keys if like else _common_categories(table, name)
    places = category_indices(cells, keys).to_numpy() if keys else np.empty(0, np.int64)
    return replace(summary, keys=keys, key_counts=np.bincount(places[places >= 0], minlength=len(keys)).tolist())


def summarise_columns(table: Table, columns: Mapping[str, str]) -> dict[str, ColumnSummary]:
    return {name: summarise_column(table, name, kind) for name, kind in columns.items()}


def prediction_table(predicted: pl.Series) -> tuple[Table, str]:
    """Return the column `prediction` as a table, and its type. A row's several labels count as one category."""
    cells = predicted.list.join("|") if predicted.dtype == pl.List else predicted
    table = Table("predictions", pl.DataFrame({"prediction": cells}), np.arange(1, len(cells) + 1))
    return table, "number" if predicted.dtype.is_float() else "category"
