"""What a valid cell of each input column looks like, for the server's schema and its form."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from addnorm.analysis.reference import ColumnSummary, Reference
from addnorm.data.io.categories import category_keys
from addnorm.data.io.numbers import GAP, SCALES
from addnorm.data.tabular.features import CategoryColumn, Features, NumericColumn

_MOST_CATEGORIES = 1000
DIGITS = 7  # The significant digits of a written number. A whole part is never rounded.
_DATE_FORMATS = {"YYYY-MM-DD": "%Y-%m-%d", "YYYY-MM-DD hh:mm": "%Y-%m-%d %H:%M", "hh:mm": "%H:%M"}


@dataclass(frozen=True)
class ColumnHint:
    categories: list[str] = field(default_factory=list)  # The commonest first.
    range: list[float] | list[str] | None = None  # The lowest and the highest training value.
    example: float | str | None = None
    format: str | None = None  # Of a date.
    unit: str | None = None
    written_range: list[str] | None = None  # As the training file writes numbers, such as 24万公里.
    written_example: str | None = None
    mostly_empty: bool = False  # In training.
    unused: bool = False  # Whether `fit` left the column out, so that its cells change nothing.


def _date_format(limits: list[float] | None) -> str:
    if not limits or not any(day % 1 for day in limits):
        return "YYYY-MM-DD"
    return "hh:mm" if 0 <= limits[0] <= limits[1] < 1 else "YYYY-MM-DD hh:mm"


def as_written(column: NumericColumn, value: float) -> str:
    """Return a value of the column as a cell that the model reads back: `单价39035元/平米`, `39,8%` or `2024-03-05`."""
    if column.type == "date":
        moment = datetime(1970, 1, 1) + timedelta(seconds=round(86400 * value))
        return moment.strftime(_DATE_FORMATS[_date_format(column.limits)])
    scale, (label, _, unit), money = column.multiplier or "", column.unit.rpartition(GAP), column.currency
    size = value / SCALES[scale]
    digits = np.format_float_positional(size, max(DIGITS, len(f"{size:.0f}")), fractional=False, trim="-")
    number = digits.replace(".", column.decimal) + scale
    if money == "¥" and re.search("[一-鿿]", column.name + column.unit + scale):
        number += "元"
    else:
        number = number + money if column.decimal == "," else money + number
    return (label if scale or money or unit else "") + number + unit  # A label is read only before an amount.


def _numeric_hint(column: NumericColumn, summary: ColumnSummary | None) -> ColumnHint:
    ends = [as_written(column, end) for end in column.limits or ()] or None
    if column.type == "date":
        return ColumnHint(range=ends, example=ends[1] if ends else None, format=_date_format(column.limits))
    median = column.scalers[0].centre
    if ends == ["0", "1"] and summary and set(summary.edges) <= {0, 1}:
        return ColumnHint(categories=ends, range=column.limits, example=round(median))
    written = as_written(column, median)
    return ColumnHint(
        range=column.limits,
        example=written if column.multiplier else float(f"{median:.10g}"),
        unit=column.unit or None,
        written_range=ends,
        written_example=written,
    )


def _category_hint(column: CategoryColumn, summary: ColumnSummary | None) -> ColumnHint:
    """List the categories that the model knows, as the training file spelt them if the model kept that."""
    spelt = summary.keys if summary else []
    spellings = dict(zip(category_keys(pl.Series(spelt, dtype=pl.String)), spelt, strict=True))
    names = [spellings.get(key, key) for key in column.keys if key][:_MOST_CATEGORIES]
    return ColumnHint(categories=names, example=names[0] if names else None)


def column_hints(columns: Mapping[str, str], features: Features, reference: Reference | None) -> dict[str, ColumnHint]:
    """Return a hint for each column of numbers, dates or categories, and for each that the model does not read."""
    summaries = reference.columns if reference else {}
    hints = {one.name: _numeric_hint(one, summaries.get(one.name)) for one in features.numeric}
    hints |= {one.name: _category_hint(one, summaries.get(one.name)) for one in features.categories}
    read = {*hints, *(one.name for one in features.strings)}
    hints |= {name: ColumnHint(unused=True) for name, kind in columns.items() if kind != "text" and name not in read}
    mostly_empty = {name for name, one in summaries.items() if 2 * one.empty > one.rows}
    return {
        name: replace(one, example=None, written_example=None, mostly_empty=True) if name in mostly_empty else one
        for name, one in hints.items()
    }
