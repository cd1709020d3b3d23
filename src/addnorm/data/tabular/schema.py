"""Infer a column's type: number, date, category, text or ignored. docs/data.md states the rules."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from addnorm.core.config import Settings
from addnorm.core.errors import DataError
from addnorm.core.messages import Message, message
from addnorm.core.notices import notify
from addnorm.data.io.categories import category_keys, without_skips
from addnorm.data.io.codes import are_dotted_codes, has_leading_zeros, has_long_codes, has_merged_codes
from addnorm.data.io.dates import date_shaped
from addnorm.data.io.numbers import GAP, MOSTLY, plain_numbers, tidy
from addnorm.data.io.table import Table
from addnorm.data.tabular.dates import parse_dates
from addnorm.data.tabular.numbers import parse_numbers

IGNORED = "ignored"
_SAMPLE_ROWS = 20_000
_ID_NAME = (
    r"(?i:(^|[\W_]|[^\x00-\x7f])(id|idx|index|no|uid|uuid|row|key)\.?$|^column_\d+$|^unnamed)"
    r"|[a-z]I[Dd]$|[编序单工学账编單][号號]"
)
_CODE_NAME = r"(?i:(^|[\W_]|[^\x00-\x7f])id$)|[a-z]I[Dd]$|[编編][号號码碼]$"  # Columns of codes, never amounts.
_FEWEST_AMOUNTS = 10
# Only the column's name distinguishes an Excel serial date, such as 45356.75 in 2024, from an amount.
_DATE_NAME = r"(?i:(^|[\W_])date(time)?$|^date[\W_])|[a-z]Date$|日期$"
_RUNNING_TOTAL = r"(?i:(?<!valid)[\W_]to[\W_]date$)|[a-z]ToDate$"
_DAY_NUMBER = r"^[2-5]\d{4}(\.\d+)?$"
_ORDER_NAME = (
    r"(?i:(order|invoice|account|card|tracking|serial|transaction)[\W_]?num(ber)?$"
    r"|(^|[\W_])(code|ref|reference)$)|[号號码碼]$"
)
_READING = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_READINGS = rf"^[\[(]?\s*{_READING}((\s*[,;|]\s*|\s+){_READING}){{4,}}[\s,;]*[\])]?$"  # Five or more numbers.


@dataclass(frozen=True)
class Column:
    type: str  # One of config.COLUMN_TYPES, or IGNORED.
    reason: Message


def given_types(table: Table, settings: Settings) -> dict[str, str]:
    return {table.find(name, "to give a type"): kind for name, kind in (settings.types or {}).items()}


def mean_words(strings: pl.Series) -> float:
    """Return the mean words per cell. Each character of an unspaced script such as Chinese counts as a word."""
    unspaced = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
    word = rf"[{unspaced}]|[^\s{unspaced}]*[\p{{L}}--{unspaced}][^\s{unspaced}]*"
    counts = strings.drop_nulls().str.count_matches(word)
    return float(counts.to_numpy().mean()) if len(counts) else 0.0


def holds_codes(table: Table, name: str, values: np.ndarray) -> bool:
    """Return whether a column that reads as these numbers holds codes: 007, order numbers, or 1.1 beside 1.10."""
    is_whole = values == values.round()
    if is_whole.mean() > 0.05 and table.raw(name).dtype == pl.String and has_leading_zeros(table.strings(name)):
        return True
    if not table.checks_cells:
        return False
    if is_whole.all():  # In a float, only the name tells an order number that has lost digits from a huge amount.
        if values.max() >= 1e15 and (re.search(_ID_NAME, name) or has_long_codes(table.strings(name))):
            return True
        return bool(re.search(_ORDER_NAME, name) and np.median(values) >= 1e9)
    hundredths = 100 * values[:20]  # A wide table has many columns of decimals, so most must be passed over quickly.
    if not (np.allclose(hundredths, hundredths.round()) and are_dotted_codes(cells := table.strings(name))):
        return False
    if not cells.str.ends_with(".10").any():
        notify(message("codes-guessed", where=table.in_column(name)))
    return True


def refuse_merged_codes(table: Table, name: str, first: str, second: str) -> None:
    """`first` and `second` are the flags that read the column as it stands."""
    if table.checks_cells and has_merged_codes(table.strings(name)):
        choices = message("codes-either-flag", first=first, second=second)
        raise DataError(message("codes-run-together", where=table.in_column(name), choices=choices))


def is_row_number(name: str, values: np.ndarray, rows: int) -> bool:
    if len(values) < max(10, rows) or (values % 1).any():
        return False
    distinct = len(np.unique(values))
    counts_rows = distinct == rows and 0 <= values.min() <= 100 and values.max() <= 100 + 3 * rows and rows >= 100
    is_long_code = values.min() >= 1e10 and values.max() < 10 * values.min()
    return counts_rows or (distinct > rows / 2 and (is_long_code or bool(re.search(_ID_NAME, name))))


def readable_numbers(table: Table, name: str) -> tuple[np.ndarray, str] | None:
    """Return a column's numbers and their unit, or None if too few cells read as numbers or they look like codes."""
    numbers = parse_numbers(table, name)
    values = numbers.values[~np.isnan(numbers.values)]
    if not len(values) or len(values) < MOSTLY * (len(values) + numbers.unreadable.sum()):
        return None
    return None if holds_codes(table, name, values) else (values, numbers.unit)


def number_column(values: np.ndarray, unit: str) -> Column:
    id = "column-range-in-unit" if unit else "column-range"
    return Column("number", message(id, low=values.min(), high=values.max(), unit=unit))


def date_column(distinct: int) -> Column:
    return Column("date", message("count-values", count=distinct))


def _numeric_column(table: Table, name: str) -> Column | None:
    if not (found := readable_numbers(table, name)):
        return None
    values, unit = found
    # Below a header, a column without a name is usually an index. In a file with no header, it has to count rows.
    is_named_by_place = table.read_as.get("header_row") == 0 and (np.diff(values) != 1).any()
    if is_row_number("" if is_named_by_place else name, values, len(table)):
        return Column(IGNORED, message("column-row-id"))
    if GAP in unit and len(set(values)) < _FEWEST_AMOUNTS:
        return None  # A few values such as 黄金2年 are categories, not amounts.
    if re.search(_CODE_NAME, name) and not (values % 1).any():
        counts = np.unique(values, return_counts=True)[1]
        if len(counts) >= 20 and (counts == 1).mean() > MOSTLY:  # Excel rounds long ids, so that some repeat.
            return Column(IGNORED, message("column-row-id"))
        return Column("category", message("column-named-like-id", count=len(counts)))
    if len(np.unique(values)) < _FEWEST_AMOUNTS and (unreadable := parse_numbers(table, name).unreadable).any():
        strings = table.strings(name)
        if strings.filter(unreadable).is_duplicated().sum() >= 0.01 * strings.count():  # 1Fam and Duplex, 2 and 3+.
            return Column("category", message("column-codes", count=strings.drop_nulls().n_unique()))
    return number_column(values, unit)


def is_date(table: Table, name: str) -> bool:
    cells = tidy(table.strings(name).drop_nulls().head(200)).drop_nulls()
    is_named = bool(re.search(_DATE_NAME, name)) and not re.search(_RUNNING_TOTAL, name)
    is_day_number = cells.str.contains(_DAY_NUMBER) & is_named
    shaped = is_day_number | date_shaped(cells)
    return shaped.sum() >= MOSTLY * max(1, len(cells)) and parses_as_dates(table, name)  # Parse last: it is slow.


def parses_as_dates(table: Table, name: str) -> bool:
    dates = parse_dates(table, name)
    readable = np.isfinite(dates.days).sum()
    return bool(readable and readable >= MOSTLY * (readable + dates.unreadable.sum()))


def _has_varied_numbers(table: Table, name: str) -> bool:
    """Return whether a column holds plain numbers that are neither constant nor possibly dates, such as 20240305."""
    column = table.raw(name)
    if column.dtype == pl.Boolean or re.search(_DATE_NAME, name) or (values := plain_numbers(column)) is None:
        return False
    values = values[~np.isnan(values)]
    return bool(len(values) and values.min() < values.max() and not 1.9e7 < np.median(values[:200]) < 2.1e7)


def infer_column(table: Table, name: str) -> Column:
    """Guess a column's type from its name and its cells."""
    if _has_varied_numbers(table, name) and (column := _numeric_column(table, name)):
        return column
    strings = without_skips(table.strings(name))
    count = strings.count()
    distinct = category_keys(strings.unique()).drop_nulls().n_unique()
    if count == 0:
        return Column(IGNORED, message("column-empty"))
    if distinct == 1 and count == len(table):
        return Column(IGNORED, message("column-constant"))
    if table.raw(name).dtype != pl.Duration and is_date(table, name):
        return date_column(distinct)
    if table.raw(name).dtype != pl.Boolean and (column := _numeric_column(table, name)):
        return column
    first = strings.drop_nulls().head(200)
    if table.checks_cells and distinct > count / 2 and first.str.contains(_READINGS).sum() >= MOSTLY * len(first):
        return Column(IGNORED, message("column-number-lists", count=first.str.count_matches(_READING).median()))
    return text_or_category(strings, distinct)


def text_or_category(strings: pl.Series, distinct: int) -> Column:
    """Infer the type of a column that holds neither numbers nor dates. `distinct` counts its different values."""
    count = strings.count()
    words = mean_words(strings.gather_every(1 + len(strings) // _SAMPLE_ROWS))
    varied = distinct / count
    if (words >= 5 and varied > 0.3) or (distinct > 100 and (words >= 12 or (words >= 3 and varied > 0.5))):
        return Column("text", message("column-words", words=words))
    if count >= 20 and varied > 0.9:
        return Column(IGNORED, message("column-like-id"))
    return Column("category", message("count-values", count=distinct))


def describe_columns(table: Table, columns: dict[str, Column]) -> dict[str, dict[str, object]]:
    """Return the `columns` entry of `inspect --json`."""
    return {
        name: {
            "type": columns[name].type,
            "reason": columns[name].reason,
            "empty": without_skips(table.strings(name)).null_count(),
        }
        for name in table.columns
    }


def used_columns(columns: dict[str, Column]) -> dict[str, str]:
    """Return the name and the type of each column that is not ignored."""
    return {name: column.type for name, column in columns.items() if column.type != IGNORED}
