"""Leave a report's totals, subtotals, averages and closing remarks out of training and scoring."""

# N rows, C number columns, R candidate rows, B starts of spans

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from addnorm.core.arrays import Floats
from addnorm.core.config import Settings
from addnorm.core.errors import listing
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.table import Table, plain_name
from addnorm.data.tabular.numbers import parse_numbers

_SUM = (
    r"\b(?:grand ?|sub[ -]?)?totals?\b|\b(?:sum|summe|gesamt)\b"
    r"|[合总總小累共]\s*[计計]|[汇匯彙][总總]|[总總]和|求和"
)
_MEAN = r"\b(?:average|avg|mean)\b|平\s*均|均值"
_STATISTIC = r"\b(?:m(?:ax|in)(?:imum)?|median|count|st(?:d|dev))\b|最[大小高低]|中位数|标准差|计数"
SUMMARY_WORD = f"(?i)({_SUM}|{_MEAN}|{_STATISTIC})"
_FOOTER_WORDS = ("total", "totals", "grandtotal", "sum", "合计", "总计", "合計", "總計")
_FOOTER_ROWS, _SAMPLE_ROWS, _LONGEST_LABEL = 4, 200, 60  # A label's length is in bytes.
_LONG_TABLE = 50_000
_OUTSIZE, _STALE_SIZE = 3, 2  # Times a column's median: for any row, and for a row that is named as a total.
_LABEL_COLUMNS, _NUMBER_COLUMNS, _MOST_STARTS, _MOST_FAILURES = 4, 12, 50, 30
# Evidence is counted in digits that agree. A label needs a little over all its rows, and a row on its own needs more.
_LABEL_DIGITS, _UNLABELLED_DIGITS, _CERTAIN_DIGITS = 1.2, 4.0, 5.5


class _Columns(NamedTuple):
    labels: list[str]
    numbers: list[str]


def _columns(table: Table) -> _Columns:
    """Return the first columns that could label a total, and the first and last that hold numbers."""
    sample, names = table.head(_SAMPLE_ROWS), table.columns
    numbers = []
    for name in dict.fromkeys([*names[:_NUMBER_COLUMNS], *names[-2:]]):
        if 2 * sample.strings(name).str.contains(r"^\W{0,2}\d[\d.,' ]*\D{0,4}$").sum() > sample.strings(name).count():
            numbers.append(name)
    labels = [name for name in names[: 2 * _LABEL_COLUMNS] if name not in numbers or name in names[:2]]
    return _Columns([name for name in labels if table.raw(name).dtype == pl.String][:_LABEL_COLUMNS], numbers)


def _candidates(table: Table, columns: _Columns) -> pl.DataFrame:
    """Return each `row` that may be a total, with its `word` for a total, or with "" if it only lacks a label."""
    found = [pl.DataFrame(schema={"row": pl.get_index_type(), "word": pl.String})]
    for name in columns.labels:
        cells = table.raw(name).fill_null("")
        may_be_blank = name not in columns.numbers or name == table.columns[0]
        if may_be_blank and len(blanks := (cells == "").arg_true()) <= len(table) / 3:
            found.append(blanks.to_frame("row").with_columns(word=pl.lit("")))
        is_long = cells.head(_SAMPLE_ROWS).str.len_bytes().sum() > _SAMPLE_ROWS * _LONGEST_LABEL
        short = cells.set(cells.str.len_bytes() > _LONGEST_LABEL, "") if is_long else cells
        labels = cells.gather(rows := short.str.contains(SUMMARY_WORD.replace(r"\b", "")).arg_true())  # \b is slow.
        distinct = labels.unique()
        words = (
            distinct.str.extract(SUMMARY_WORD).str.to_lowercase().set(distinct.str.len_bytes() > _LONGEST_LABEL, None)
        )
        if len(rows):
            found.append(pl.DataFrame({"row": rows, "word": labels.replace_strict(distinct, words)}).drop_nulls())
    return pl.concat(found).sort("row", "word").filter(pl.col("row").ne_missing(pl.col("row").shift(-1)))


def _values(table: Table, columns: _Columns) -> Floats:
    return np.stack([parse_numbers(table, name).values for name in columns.numbers]).T.clip(-1e100, 1e100)


def _plausible(table: Table, columns: _Columns, candidates: pl.DataFrame) -> dict[int, str]:
    """Return the candidates by row. A short table adds its rows of outsize numbers, whatever their labels are.

    In a long table, a frequent word must prove itself in the first rows.
    """
    if len(table) <= _LONG_TABLE:
        if table.typed or len(columns.numbers) < 2:
            return dict(candidates.iter_rows())
        sizes_NC = np.nan_to_num(np.abs(_values(table, columns)))
        is_outsize_N = (sizes_NC > _OUTSIZE * np.median(sizes_NC, axis=0)).mean(axis=1) > 0.5
        return dict.fromkeys(np.flatnonzero(is_outsize_N).tolist(), "") | dict(candidates.iter_rows())
    first = dict(candidates.filter(pl.col("row") < _LONG_TABLE // 10).iter_rows())
    if frequent := {word for word, count in Counter(first.values()).items() if count > _FOOTER_ROWS}:
        frequent -= {first[row] for row in _find_totals(_values(table.head(_LONG_TABLE // 10), columns), first)}
    is_refuted = pl.col("word").is_in(pl.Series(list(frequent), dtype=pl.String).implode())
    return dict(candidates.filter(~is_refuted).iter_rows())


def _digits_matched(cells_C: Floats, sums_BC: Floats, counts_BC: Floats, spread_C: Floats, word: str) -> float:
    """Return how many digits of a row agree with the sums or means of the best span of rows, or 0 if few cells do."""
    rounding_C = np.select([cells_C.round() == cells_C, cells_C.round(1) == cells_C], [0.51, 0.051], 0.0051)
    slack_C = np.maximum(rounding_C, 1e-3 * abs(cells_C))  # The cells that were added may be shown rounded.
    is_sum = abs(sums_BC - cells_C) <= slack_C
    is_mean = (abs(sums_BC / counts_BC.clip(1) - cells_C) <= rounding_C) & (counts_BC > 1) & bool(word)
    sum_digits = is_sum * np.log10(np.fmax(abs(cells_C) / slack_C, 1)) * (not re.match(_MEAN, word))
    digits_B = np.fmax(sum_digits, is_mean * np.log10(np.fmax(spread_C / rounding_C, 1))).sum(axis=1)
    share_B = (is_sum | is_mean).sum(axis=1) / max(1, np.isfinite(cells_C).sum())
    digits_B[1:-1] -= np.log10(len(digits_B))  # Among many spans, one can match by chance.
    is_single_B = counts_BC.max(axis=1) < 2  # Any duplicate row equals the sum of the one row above it.
    fits_B = np.where(is_single_B, (share_B == 1) & bool(word), (share_B >= 0.5) | (digits_B >= 2.9))
    return float((digits_B * fits_B).max())


def _totals_below(values_NC: Floats, candidates: dict[int, str], skipped: list[int]) -> set[int]:
    """Return the candidates that sum or average the rows above, from the top or from an earlier total on."""
    rows, counted_NC = sorted(candidates), np.isfinite(values_NC)
    counted_NC[skipped] = False
    parts = np.where(counted_NC, values_NC, 0), counted_NC  # Summed, these give sums and counts.
    edges, spread_C = np.unique([0, *rows]), parts[0][:_LONG_TABLE].std(axis=0)
    blocks_2RC = np.stack([np.add.reduceat(part, edges, dtype=np.float64) for part in parts])
    above = dict(zip(edges.tolist(), (blocks_2RC.cumsum(axis=1) - blocks_2RC).swapaxes(0, 1), strict=True))
    starts = [removed_2C := np.zeros_like(above[0])]
    digits: dict[str, dict[int, float]] = defaultdict(dict)
    failures = Counter[str]()
    for row, word in sorted(candidates.items()):
        if failures[word] > _MOST_FAILURES + len(digits[word]) and row < len(values_NC) - 2 * _FOOTER_ROWS:
            continue
        here_2C = above[row] - removed_2C
        sums_BC, counts_BC = here_2C[:, None] - np.stack([starts[0], *starts[-_MOST_STARTS:]], axis=1)
        if (found := _digits_matched(values_NC[row], sums_BC, counts_BC, spread_C, word)) > (1.0 if word else 2.0):
            digits[word][row], removed_2C = found, removed_2C + [part[row] for part in parts]
            starts.append(here_2C)
        else:
            failures[word] += 1
    totals: set[int] = set()
    for word, by_row in digits.items():
        enough = _LABEL_DIGITS if word else _UNLABELLED_DIGITS
        holds = len(by_row) > (2 if word else 1) * failures[word] and sum(by_row.values()) >= enough
        ends = range(len(values_NC) - _FOOTER_ROWS, len(values_NC))
        totals |= {row for row, n in by_row.items() if holds or n >= (2.5 if row in ends else _CERTAIN_DIGITS)}
    return totals


def _find_totals(values_NC: Floats, candidates: dict[int, str]) -> set[int]:
    """Return the candidates that are totals, below or above their rows, and the statistics that stand beside them."""
    totals: set[int] = set()
    last, labelled = len(values_NC) - 1, {row for row, word in candidates.items() if word}
    for suspects in (labelled, set()) if labelled else (labelled,):  # A real category may be named like a total.
        rest = {row: word for row, word in candidates.items() if not re.match(_STATISTIC, word)}
        totals |= _totals_below(values_NC, rest, list(suspects | totals))
        rest = {last - row: word for row, word in rest.items() if row not in totals}
        totals |= {last - row for row in _totals_below(values_NC[::-1], rest, [last - x for x in suspects | totals])}
    closing = {candidates.get(row, "") for row in (last - 1, last)}
    if len(closing) == 2 and all(re.match(_STATISTIC, word) for word in closing):  # Such as a maximum and a minimum.
        totals.add(last)
    for row in [*sorted(labelled), *sorted(labelled, reverse=True)] if totals else []:
        if re.match(_STATISTIC, candidates[row]) and (row - 1 in totals or row + 1 in totals):
            totals.add(row)
    return totals


def _label(table: Table, row: int) -> str:
    cells = [str(cell).strip() for cell in table.frame.row(row) if cell is not None and str(cell).strip()]
    return next((cell for cell in cells if re.search(SUMMARY_WORD, cell)), cells[0] if cells else "")


def _stale_totals(table: Table, values_NC: Floats, candidates: dict[int, str]) -> set[int]:
    """Return the rows that are named as totals and have a total's size, though they do not add up any more.

    A real category named Total has rows of ordinary size too.
    """
    named = [row for row, word in candidates.items() if word and re.fullmatch(_SUM, _label(table, row).lower())]
    if not 0 < len(named) <= len(table) / 3:
        return set()
    sizes_NC = np.nan_to_num(np.abs(values_NC))
    usual_C = np.median(np.delete(sizes_NC, named, axis=0), axis=0)
    is_outsize_R = (sizes_NC[named] > _STALE_SIZE * usual_C).mean(axis=1) >= 0.5
    return set(named) if is_outsize_R.all() else set()


def _in_each_file(drop: Callable[[Table, Settings], Table], table: Table, settings: Settings) -> Table:
    kept = [rows[np.isin(part.places, drop(part, settings).places)] for rows, part in table.by_file()]
    return table if sum(map(len, kept)) == len(table) else table.take(np.sort(np.concatenate(kept)))


def without_totals(table: Table, settings: Settings) -> Table:
    """Drop the rows whose numbers are the sums or the means of other rows."""
    if table.files is not None:
        return _in_each_file(without_totals, table, settings)
    if not settings.detect_layout or "format" in table.read_as or len(table) <= _FOOTER_ROWS:
        return table
    columns = _columns(table)
    if not (columns.numbers and (candidates := _plausible(table, columns, _candidates(table, columns)))):
        return table
    found = _find_totals(values_NC := _values(table, columns), candidates)
    rest = {row: word for row, word in candidates.items() if row not in found and re.match(_SUM, word)}
    totals = sorted(found | (_stale_totals(table, values_NC, rest) if settings.check_cells else set()))
    if not totals:
        return table
    labels = listing(dict.fromkeys(_label(table, row) for row in totals[:100]), 4)
    first = table.place(totals[0])
    notify(message("totals-skipped", source=table.source, count=len(totals), place=first, labels=labels))
    return table.take(np.delete(np.arange(len(table)), totals))


def _is_ordinary(table: Table, row: int) -> bool:
    """Return whether a row has a number in every number column, each within the range of the rows above it."""
    columns = [parse_numbers(table.head(row + 1), name).values for name in _columns(table).numbers]
    return bool(columns) and all((x[:-1] <= x[-1]).any() and (x[:-1] >= x[-1]).any() for x in columns)


def _has_first_only_rows(table: Table) -> bool:
    """Return whether many rows fill only the first column, as when an empty cell means no label."""
    first, *others = (column.str.strip_chars() for column in table.frame.head(min(len(table) - _FOOTER_ROWS, 1000)))
    alone = first.filter(np.all([(column == "").to_numpy() for column in others], axis=0))
    return alone.n_unique() > max(2, len(alone) / 2, len(first) / 50)


def without_footer(table: Table, settings: Settings) -> Table:
    """Drop the remarks at the end of a sheet or a CSV file, and the totals there, even if they do not add up."""
    if table.files is not None and settings.check_cells:
        return _in_each_file(without_footer, table, settings)
    if table.typed or "format" in table.read_as or len(table) <= 2 * _FOOTER_ROWS or len(table.columns) < 2:
        return table
    end = len(table)
    while end > len(table) - _FOOTER_ROWS:
        cells = [(name, cell) for name, cell in table.frame.row(end - 1, named=True).items() if cell.strip()]
        if not cells:  # Its only cells were in columns that other files lack.
            break
        name, first = cells[0]
        is_total = plain_name(first).rstrip(":") in _FOOTER_WORDS
        is_total = is_total and not (settings.detect_layout and _is_ordinary(table, end - 1))
        is_remark = len(cells) == 1 and name == table.columns[0] and not re.fullmatch(r"[\d\W]+", first)
        if not (is_total or (is_remark and not _has_first_only_rows(table))) or (table.raw(name) == first).sum() > 1:
            break
        end -= 1
        notify(message("footer-skipped", where=table.where(end), cell=listing([first])))
    return table.head(end)
