"""What a valid cell of each input column looks like, for the server's schema and its form."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

import polars as pl

from addnorm.analysis.reference import ColumnSummary, Reference
from addnorm.data.io.categories import category_keys
from addnorm.data.io.numbers import SCALES
from addnorm.data.tabular.features import CategoryColumn, Features, NumericColumn

_MOST_CATEGORIES = 1000
_DATE_FORMATS = {"YYYY-MM-DD": "%Y-%m-%d", "YYYY-MM-DD hh:mm": "%Y-%m-%d %H:%M", "hh:mm": "%H:%M"}


@dataclass(frozen=True)
class ColumnHint:
    categories: list[str] = field(default_factory=list)  # The commonest first.
    range: list[float] | list[str] | None = None  # The lowest and the highest training value.
    example: float | str | None = None
    format: str | None = None  # Of a date.
    unit: str | None = None
    mostly_empty: bool = False  # In training.


def _date_hint(limits: list[float] | None) -> ColumnHint:
    if not limits:
        return ColumnHint(format="YYYY-MM-DD")
    has_time = any(day % 1 for day in limits)
    name = "YYYY-MM-DD" if not has_time else "hh:mm" if 0 <= limits[0] <= limits[1] < 1 else "YYYY-MM-DD hh:mm"
    ends = [
        (datetime(1970, 1, 1) + timedelta(seconds=round(86400 * day))).strftime(_DATE_FORMATS[name]) for day in limits
    ]
    return ColumnHint(range=ends, example=ends[1], format=name)


def _numeric_hint(column: NumericColumn, summary: ColumnSummary | None) -> ColumnHint:
    if column.type == "date":
        return _date_hint(column.limits)
    if summary is None or summary.middle is None:
        return ColumnHint(range=column.limits, unit=column.unit or None)
    example: float | str = float(f"{summary.middle:.10g}")
    if column.multiplier:  # Write the example as the training file would, such as 6.8万.
        digits = f"{summary.middle / SCALES[column.multiplier]:.10g}"
        example = digits.replace(".", column.decimal) + column.multiplier
    return ColumnHint(range=column.limits, example=example, unit=column.unit or None)


def _category_hint(column: CategoryColumn, summary: ColumnSummary | None) -> ColumnHint:
    """List the categories that the model knows, as the training file spelt them if the model kept that."""
    spelt = summary.keys if summary else []
    spellings = dict(zip(category_keys(pl.Series(spelt, dtype=pl.String)), spelt, strict=True))
    names = [spellings.get(key, key) for key in column.keys if key][:_MOST_CATEGORIES]
    return ColumnHint(categories=names, example=names[0] if names else None)


def column_hints(features: Features, reference: Reference | None) -> dict[str, ColumnHint]:
    """Return a hint for each column of numbers, dates or categories."""
    summaries = reference.columns if reference else {}
    hints = {one.name: _numeric_hint(one, summaries.get(one.name)) for one in features.numeric}
    hints |= {one.name: _category_hint(one, summaries.get(one.name)) for one in features.categories}
    mostly_empty = {name for name, one in summaries.items() if 2 * one.empty > one.rows}
    return {
        name: replace(one, example=None, mostly_empty=True) if name in mostly_empty else one
        for name, one in hints.items()
    }
