"""Put a table's rows in order of time, and find a date that the target moves with."""

import re
from collections.abc import Callable, Mapping

import numpy as np
import polars as pl

from addnorm.core.arrays import Floats
from addnorm.core.config import Settings
from addnorm.core.errors import DataError, listing
from addnorm.core.libraries import stats
from addnorm.core.messages import message
from addnorm.core.notices import collect, notify
from addnorm.data.io.numbers import MOSTLY, tidy
from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular.dates import parse_dates
from addnorm.data.tabular.duplicates import row_hashes
from addnorm.data.tabular.features import Features
from addnorm.data.tabular.numbers import note_ambiguity, parse_numbers
from addnorm.data.tabular.probes import unexplained
from addnorm.data.tabular.schema import given_types, is_date
from addnorm.data.tabular.split import time_blocks

_SAMPLE_ROWS, _FEWEST_ROWS, _FEWEST_TIMES = 3000, 50, 4
_SIGNIFICANCE, _LEAST_SHARE = 0.001, 0.02  # Time must explain this share of a target's variance, beyond chance.
# Dates that describe a person or a thing. New rows do not come later by these.
ATTRIBUTE_NAME = r"(?i)birth|dob\b|born|built|manufactur|expir|出生|生日|上牌|出厂|建成|建造|到期|有效期"
_STAMP_NAME = r"(?i:time|(^|_)ts$|_at$|时间)"
_MONTH_NAME, _YEAR_NAME = r"(?i:month|mnth|ym|period|月份?|年月|期间)", r"(?i:^(year|yr|年份?|年度)$)"
_PERIOD = r"^((?:19|20)\d\d)年?[ -]?(?:[qw]|第)(\d\d?)(?:季度?|周)?$"


def _is_date_out_of_order(cells: pl.Series) -> bool:
    """Return whether the cells are dates that sort wrongly as numbers: 2024.9 and 2024.10, 11.2021, or 25012024."""
    year, month = r"(19|20)\d\d", r"(0?[1-9]|1[0-2])"
    if cells.str.contains(rf"^{year}\.?{month}$").all():
        return cells.str.len_chars().n_unique() > 1
    return bool(cells.str.contains(rf"^([0-3]?\d)?({month}|[12]\d|3[01])\.?{year}$").sum() >= MOSTLY * len(cells))


def read_times(table: Table, name: str, settings: Settings) -> Floats:
    """Return a number for each row that grows with time, or NaN where the cell is empty."""
    where, types = table.in_column(name), given_types(table, settings)
    if types.get(name) == "date" or is_date(table, name):
        dates = parse_dates(table, name, settings.day_first)
        times, unreadable = dates.days, dates.unreadable
        if dates.doubt:
            notify(message("about-place", where=where, text=dates.doubt))
    else:
        if types.get(name) != "number" and _is_date_out_of_order(cells := table.strings(name).drop_nulls()):
            raise DataError(
                message(
                    "time-numbers-out-of-order",
                    where=where,
                    cells=listing(cells.unique(maintain_order=True), 3),
                    column=name,
                )
            )
        numbers = parse_numbers(table, name)
        times, unreadable = numbers.values, numbers.unreadable
        note_ambiguity(table, name, numbers)
    if unreadable.any():
        row = int(unreadable.argmax())
        raise DataError(
            message("time-unreadable", where=table.where(row), column=name, cell=listing([table.strings(name)[row]]))
        )
    if not (times > np.nanmin(times, initial=np.inf)).any():
        raise DataError(message("time-constant", where=where))
    return times


def _periods(table: Table, name: str) -> Floats | None:
    """Return the order of periods that are no dates: 201901, 2019Q1, 2019-W05, Unix times, or years beside months."""
    cells = tidy(table.strings(name))
    if not cells.drop_nulls().head(20).str.contains(r"^(1|20)\d").all():
        return None
    if re.search(_STAMP_NAME, name) and cells.str.contains(r"^1\d{9}(\d{3})?$").all():
        return parse_numbers(table, name).values
    is_month = re.search(_MONTH_NAME, name) and cells.str.contains(r"^\d{4}(0[1-9]|1[0-2])$").all()
    parts = cells.str.extract_groups(r"^(\d{4})(\d\d)$" if is_month else _PERIOD).struct.unnest().cast(pl.Float64)
    if parts.to_series().count():
        return parts.to_numpy() @ np.array([100.0, 1.0])
    if not (re.search(_YEAR_NAME, name) and cells.str.contains(r"^(19|20)\d\d年?$").all()):
        return None
    years, counts = parse_numbers(table, name).values, cells.drop_nulls().unique_counts().to_numpy()
    if months := [other for other in table.columns if re.fullmatch(_MONTH_NAME, other)]:
        return 100 * years + np.nan_to_num(parse_numbers(table, months[0]).values)
    return years if counts.min() > 0.75 * counts.max() else None  # A survey repeats each year; cars' years do not.


def _candidate_times(table: Table, name: str, kind: str, settings: Settings) -> Floats | None:
    """Return a column's times, or None if it cannot say when each row was recorded."""
    if re.search(ATTRIBUTE_NAME, name) or kind == "text":
        return None
    if kind == "date" or (kind == "ignored" and is_date(table, name)):
        times: Floats | None = parse_dates(table, name, settings.day_first).days
    else:
        is_named = re.search(f"{_STAMP_NAME}|{_MONTH_NAME}|{_YEAR_NAME}", name)
        times = _periods(table, name) if is_named or kind != "number" else None
    if times is None:
        return None
    known = times[~np.isnan(times)]
    is_clock = not (np.abs(known) > 1).any()  # Times of day, with no date.
    return None if is_clock or len(known) < MOSTLY * len(times) or len(np.unique(known)) < _FEWEST_TIMES else times


def _share_between(blocks: Rows, centred: Floats, means: int, level: float) -> float:
    """Return the share of the variance that lies between blocks, or 0 if an analysis of variance calls it chance.

    `means` counts the means that have been subtracted from the values.
    """
    counts, rows = np.bincount(blocks), len(centred)
    if not (means < len(counts) < rows and centred.any()):
        return 0.0
    between = np.square(np.bincount(blocks, centred)) @ (1 / counts) / (centred @ centred)
    is_real = stats.beta.sf(between, (len(counts) - means) / 2, (rows - len(counts)) / 2) < level
    return float(is_real * (1 - (1 - between) * (rows - means) / (rows - len(counts))))


def _share_within_series(times: Floats, series: Rows, values: Floats) -> float:
    """Return the share of the variance within each series that its own periods explain, or 0 if chance does."""
    counts = np.bincount(series)
    centred = values - (np.bincount(series, values) / counts)[series]
    scaled = centred / np.sqrt(np.bincount(series, centred**2) / counts).clip(1e-12)[series]
    is_varied = np.bincount(series, scaled**2)[series] > 0.5
    series, scaled = series[is_varied], scaled[is_varied]
    cells = np.unique(4 * series + time_blocks(times, 4)[is_varied], return_inverse=True)[1]
    return _share_between(cells, scaled, len(np.unique(series)), _SIGNIFICANCE / 10)


def _series(table: Table, types: Mapping[str, str]) -> list[Rows]:
    """Return the ways to cut a table into series: by owner, by its finest category, and by all its categories."""
    names = sorted((name for name in types if types[name] == "category"), key=lambda one: -table.raw(one).n_unique())
    keys = [row_hashes(table, some) for some in (names[:1], names) if some]
    return [np.unique(key, return_inverse=True)[1] for key in (*keys, table.owners) if key is not None]


def _share_explained(times: Floats, values_NO: Floats) -> float:
    """Return the largest share of an output's variance that long or short periods explain, or 0 if chance does."""
    periods = [time_blocks(times, count) for count in (4, 20, len(times) // 5)]
    level = _SIGNIFICANCE / values_NO.shape[1]
    return max(_share_between(blocks, values - values.mean(), 1, level) for blocks in periods for values in values_NO.T)


def find_trend(
    table: Table, types: Mapping[str, str], outputs: Callable[[Table], Floats], settings: Settings
) -> tuple[str, Floats] | None:
    """Return the date column that the target moves with most, and its times, or None if there is none.

    `outputs` gives the target as columns of numbers. Other inputs can hide a movement, so the test is repeated on what
    they leave unexplained. Series can move each its own way, so it is then repeated within each.
    """
    with collect(muted=True):
        found = {name: _candidate_times(table, name, kind, settings) for name, kind in types.items()}
        if not (dated := {name: times for name, times in found.items() if times is not None}):
            return None
        others = {name: kind for name, kind in types.items() if kind in ("number", "category") and name not in dated}
        rows = np.random.default_rng(0).permutation(len(table))[:_SAMPLE_ROWS]
        values_NO = outputs(sample := table.take(rows))

        def share(name: str, of: Floats) -> float:
            times, owners = dated[name][rows], rows if sample.owners is None else sample.owners
            kept = np.unique(np.column_stack([times, owners]), axis=0, return_index=True)[1]  # Copies count once.
            kept = kept[~np.isnan(times[kept])]
            return _share_explained(times[kept], of[kept]) if len(kept) >= _FEWEST_ROWS else 0.0

        shares = {name: share(name, values_NO) for name in dated}
        if max(shares.values()) < _LEAST_SHARE and others and len(rows) >= _FEWEST_ROWS:
            residuals_NO = unexplained(*Features.fit(sample, others).encode(sample), values_NO)
            shares = {name: share(name, residuals_NO) for name in dated}
        if max(shares.values()) < _LEAST_SHARE:
            values, cuts = outputs(table)[:, 0], _series(table, others)
            shares = {
                name: max((_share_within_series(times, cut, values) for cut in cuts), default=0.0)
                for name, times in dated.items()
            }
    best = max(shares, key=shares.__getitem__)
    return (best, dated[best]) if shares[best] >= _LEAST_SHARE else None
