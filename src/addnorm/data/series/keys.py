"""Finding the columns that tell a table's series apart, such as a shop and a product."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from addnorm.data.io.categories import category_keys
from addnorm.data.io.numbers import plain_numbers
from addnorm.data.io.table import Rows, Table
from addnorm.data.series.dates import distinct_rows
from addnorm.data.series.frequency import DAY, Frequency
from addnorm.data.series.numbering import ranks
from addnorm.data.tabular.dates import parse_dates

_CODE_NAME = (
    r"(?i)id$|no\.?$|code|sku|store|shop|item|product|dept|series|warehouse|site|station|region|city|category|brand"
    r"|[号號码碼店品仓站]|城市|[地大]区|区域|省份?$|部门|类[别目]"
)
_BUYER_NAME = r"(?i)customer|client|user|member|order|客户|顾客|用户|会员|订单"
_MOST_KEYS, _FEWEST_STEPS, _FEWEST_DATES, _MOST_CANDIDATES = 6, 3, 12, 20
# The least share of the steps that the series must have rows for: if rows are added up, and for a doubtful column.
_FILL_OF_SUMS, _FILL_OF_DOUBTFUL = 0.3, 0.5


def value_codes(table: Table, name: str) -> Rows:
    """Number a column's values. Spellings of one value, such as `Shop A` and `shop a`, get one number."""
    cells, codes = distinct_rows(table, name)
    return ranks(category_keys(cells.strings(name)).fill_null(""))[codes]


def combined(columns: Iterable[Rows], rows: int) -> Rows:
    """Number the combinations of several columns' codes."""
    codes = np.zeros(rows, np.int64)
    for column in columns:
        codes = ranks(codes * (column.max() + 1) + column)
    return codes


def _candidates(table: Table, names: Sequence[str]) -> dict[str, tuple[Rows, bool]]:
    """Return the codes of each column that could name series, and whether it may as well hold amounts or buyers."""
    found = {}
    for name in names:
        numbers = plain_numbers(table.strings(name)) if table.raw(name).dtype != pl.Boolean else np.zeros(1)
        if numbers is None or not (numbers % 1 > 0).any() or re.search(_CODE_NAME, name):
            codes, is_number = value_codes(table, name), numbers is not None and not re.search(_CODE_NAME, name)
            if 0 < codes.max() < len(table) / _FEWEST_STEPS:
                found[name] = codes, is_number or bool(re.search(_BUYER_NAME, name))
    return found


def find_keys(table: Table, names: Sequence[str], steps: Rows) -> list[str]:
    """Return those of `names` that leave each series one row for a step, in the table's order.

    If none do, as in a list of orders, return the names and codes that leave the series with rows for many steps.
    """
    steps, candidates, rows = ranks(steps), _candidates(table, names), len(table)
    span = int(steps.max()) + 1

    def counts(series: Rows) -> tuple[int, int]:
        """Return the number of series, and of their steps that have rows."""
        return int(series.max()) + 1, pl.Series(series * span + steps).n_unique()

    def chosen(names: Sequence[str], are_sums: bool) -> tuple[list[str], int]:
        keys, series, cells = list[str](), np.zeros(rows, np.int64), span
        while cells < rows and len(keys) < _MOST_KEYS:
            options = []
            for name in names:
                codes, is_doubtful = candidates[name]
                count, filled = counts(finer := combined([series, codes], rows))
                least = _FILL_OF_DOUBTFUL if is_doubtful else _FILL_OF_SUMS * are_sums
                is_long = filled >= count * max(least * span, _FEWEST_STEPS)
                if filled > cells and is_long and not (are_sums and is_doubtful):
                    # A key fills many cells and leaves the series long. A column that changes cuts them short.
                    options.append(((filled * filled / count, not is_doubtful), name, finer, filled))
            if not options:
                break
            _, name, series, cells = max(options, key=lambda one: one[0])
            keys.append(name)
        for name in list(keys):  # A state says nothing beside its town.
            rest = [other for other in keys if other != name]
            if counts(combined((candidates[other][0] for other in rest), rows))[1] == cells:
                keys = rest
        return [name for name in names if name in keys], cells

    keys, cells = chosen(list(candidates), are_sums=False)
    if cells >= 0.98 * rows:
        return keys
    # A shop or a product is what people forecast, and not a means of payment.
    return chosen([name for name in candidates if re.search(_CODE_NAME, name)] or list(candidates), are_sums=True)[0]


def has_regular_series(table: Table, date: str, target: str) -> bool:
    """Return whether a column of dates is evenly spaced, and each series has one row for most of its steps."""
    cells, codes = distinct_rows(table, date)
    if (
        np.isnan(days := parse_dates(cells, date).days).any()
        or len(times := np.unique(days * DAY).round().astype(np.int64)) < _FEWEST_DATES
    ):
        return False
    keys = find_keys(table, [name for name in table.columns if name not in (date, target)][:_MOST_CANDIDATES], codes)
    series = combined((value_codes(table, name) for name in keys), len(table))
    is_unique = pl.Series(series * len(days) + codes).n_unique() >= 0.98 * len(table)
    return is_unique and len(table) >= 0.8 * len(days) * (series.max() + 1) and Frequency.of(times).fill(times) > 0.9
