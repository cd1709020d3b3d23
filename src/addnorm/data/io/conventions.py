"""Reconciling joined files that write the same values in different ways: TRUE and 1, 0003 and 3, 1,5 and 1.5.

Each rule reads one column of each file by that file's own conventions. It returns None if it has nothing to say, and
otherwise what it found, with a way to give the cells one common spelling if they had several.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, starmap
from statistics import mode

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.core.arrays import Floats
from addnorm.core.messages import Message, lookup, message
from addnorm.data.io.categories import category_keys, flag_values
from addnorm.data.io.codes import are_dotted_codes, has_leading_zeros
from addnorm.data.io.dates import date_readings, date_shaped
from addnorm.data.io.numbers import (
    GAP,
    MOSTLY,
    SCALES,
    commonest,
    number_parts,
    number_values,
    plain_numbers,
    point_evidence,
    standard_unit,
    table_evidence,
    tidy,
    usual_part,
    weighted_median,
)
from addnorm.data.io.table import JoinedColumn, Rows, Table

Respelling = Callable[["_Column"], pl.Series]  # Respells the `cells` of any rows of the column; null keeps a cell.
Finding = tuple[JoinedColumn, Respelling | None]

_SAMPLE_ROWS, _LONGEST_VALUE = 200, 64  # The length of a number, a date or a code is in bytes.
_FEWEST_ROWS = 10  # A file with fewer can differ from the others by chance.
_OTHER_UNIT = 20  # Numbers that are this many times the size of others are in another unit.
_MEASURES = {"mg", "g", "kg", "t", "lb", "oz", "斤", "吨", "mm", "cm", "m", "km", "ft", "ml", "l", "m2", "亩"}
_MAY_BE_NO_AMOUNT = r"^0\d|^\d{1,3}\.10$|^(19|20)\d{6}$"


@dataclass(frozen=True)
class _Column:
    """A column of several files. The rules work on its distinct cells, and look at a sample first."""

    name: str
    rows: pl.DataFrame  # The `file` and the `cell` of each row that is not empty, and the `rows` that it stands for.
    tables: Sequence[Table]  # Each file's own.

    @cached_property
    def cells(self) -> pl.DataFrame:
        """Each `file`'s distinct cells but the missing values: the `cell`, its `tidy` form, and its `rows`."""
        cells = self.rows.group_by("file", "cell", maintain_order=True).sum()
        return cells.with_columns(tidy=tidy(cells["cell"])).drop_nulls()

    @cached_property
    def files(self) -> dict[int, slice]:
        files, starts = np.unique(self.cells["file"].to_numpy(), return_index=True)
        return dict(zip(files.tolist(), starmap(slice, pairwise([*starts, len(self.cells)])), strict=True))

    @cached_property
    def sample(self) -> "_Column":
        starts = np.append(0, self.rows["rows"].to_numpy().cumsum())
        ends = starts[np.searchsorted(self.rows["file"].to_numpy(), range(len(self.tables) + 1))]
        rows = [np.arange(start, end, 1 + (end - start) // _SAMPLE_ROWS) for start, end in pairwise(ends)]
        return replace(
            self, rows=self.rows[starts.searchsorted(np.concatenate(rows), "right") - 1].with_columns(rows=1)
        )

    @cached_property
    def votes(self) -> Rows:
        """What each of `cells` counts as: once, or as its rows if it stands for other cells too."""
        is_thinned = self.by_cell({file: table.is_thinned for file, table in enumerate(self.tables)})
        return np.where(is_thinned, self.cells["rows"].to_numpy(), 1)

    @cached_property
    def kinds(self) -> dict[int, str]:
        """What each file holds: mostly "dates", mostly "numbers", only "words", or else a mixture, ""."""
        sample = self.sample
        cells, rows = sample.cells["tidy"], sample.cells["rows"].to_numpy()
        is_date, is_number = date_shaped(cells).to_numpy(), number_parts(cells)["digits"].is_not_null().to_numpy()
        if is_date.any():
            readings = date_readings(cells)
            is_date = is_date & (np.abs(np.fmin(readings.month_first, readings.day_first)) > 1)

        def kind(part: slice) -> str:
            dates, numbers = (np.average(marks[part], weights=rows[part]) for marks in (is_date, is_number))
            return (
                "dates" if dates >= MOSTLY else "numbers" if numbers >= MOSTLY else "" if dates + numbers else "words"
            )

        return {file: kind(part) for file, part in sample.files.items()}

    def of(self, file: int, what: str = "cell") -> pl.Series:
        return self.cells[what][self.files[file]]

    def by_cell(self, by_file: dict[int, bool]) -> NDArray[np.bool_]:
        return np.isin(self.cells["file"].to_numpy(), [file for file, is_so in by_file.items() if is_so])

    def compared(self, id: str, first: int, second: int) -> Message:
        """Return a message that shows the commonest cell of each of two files."""
        one, other = (self.of(file)[int(self.of(file, "rows").to_numpy().argmax())] for file in (first, second))
        sources = self.tables[first].source, self.tables[second].source
        cells = message("files-differ", column=self.name, first=sources[0], one=one, second=sources[1], other=other)
        return lookup("joined", id, cells=cells)

    def conflict(self, id: str, first: int, second: int) -> Finding:
        return JoinedColumn(conflict=self.compared(id, first, second)), None


def _flags(column: _Column) -> Finding | None:
    """Spell TRUE, 1, Yes and 是 as the first file does."""
    if len(column.sample.cells) > _FEWEST_ROWS * len(column.sample.files):
        return None
    keys, rows = category_keys(column.cells["cell"]), column.cells["rows"].to_numpy()
    by_file = {file: flag_values(keys[part].to_list()) for file, part in column.files.items()}
    values = {key: value for own in by_file.values() for key, value in own.items()}
    flags = keys.replace_strict(values, default=None, return_dtype=pl.Int64)
    is_flag, is_yes = flags.is_not_null().to_numpy(), flags.eq_missing(1).to_numpy()
    if not all(by_file.values()) or flag_values(values) or np.average(is_flag, weights=rows) < MOSTLY:
        return None
    first = max(by_file, key=lambda file: len(set(by_file[file].values())))
    others = [file for file in by_file if not flag_values(by_file[first] | by_file[file])]
    for other in others:  # Where one file is nearly all yes and the other nearly all 0, that 0 may well mean yes.
        parts = column.files[first], column.files[other]
        low, high = sorted(np.average(is_yes[part], weights=rows[part]) for part in parts)
        are_many = min(rows[part].sum() for part in parts) >= 3 * _FEWEST_ROWS
        if 0 < low < 0.3 and 0.7 < high < 1 and are_many and "true" not in values and "1" in values:
            return column.conflict("other-kind", first, other)
    spellings = dict(zip(flags.reverse(), column.cells["cell"].reverse(), strict=True))
    spellings |= dict(zip(flags[column.files[first]], column.of(first), strict=True))
    by_key = {key: spellings[value] for key, value in values.items()}
    return JoinedColumn(), lambda some: category_keys(some.cells["cell"]).replace_strict(by_key, default=None)


def _without_point(column: _Column) -> pl.Series:
    return column.cells["cell"].str.replace(r"^(\d+)\.0$", "$1")


def _dropped_zeros(column: _Column) -> Finding | None:
    """Give 3 its zeros back, in the files that have no code like 0003."""
    if not column.rows["cell"].str.contains(r"^0[0-9]+$").any():
        return None
    cells = _without_point(column)
    is_code, has_zeros = cells.str.contains(r"^[0-9]+$"), cells.str.contains(r"^0[0-9]+$")
    is_padded = {file: has_zeros[part].any() for file, part in column.files.items()}
    in_padded = pl.Series(column.by_cell(is_padded))
    codes, is_bare = cells.filter(is_code & in_padded).unique(), is_code & ~in_padded
    widths = codes.str.len_bytes().unique()
    if not (is_bare.any() and (has_leading_zeros(codes) or (len(widths) == 1 and widths[0] > 2))):
        return None
    numbers = codes.str.replace(r"^0+(\d)", "$1")
    is_unclear = is_bare & cells.is_in(numbers.filter(numbers.is_duplicated()).to_list())
    first = next(file for file in is_padded if is_padded[file])
    if is_unclear.any():
        return column.conflict("codes-merged", first, column.cells["file"].filter(is_unclear)[0])
    spellings = dict(zip(numbers, codes, strict=True))

    def respell(some: _Column) -> pl.Series:
        cells = _without_point(some)
        restored = cells.str.zfill(widths[0]) if len(widths) == 1 else cells.replace(spellings)
        is_bare = cells.str.contains(r"^[0-9]+$") & ~pl.Series(some.by_cell(is_padded))
        return restored.set(~is_bare | (restored == cells), None)

    return (JoinedColumn(), respell) if respell(column).count() else None


def _merged_codes(column: _Column) -> Finding | None:
    """Refuse a file in which a spreadsheet has made 1.10 into 1.1."""
    if not (are_dotted_codes(column.rows["cell"]) and column.rows["cell"].str.ends_with(".10").any()):
        return None
    cells, rows = column.cells["cell"], column.cells["rows"].to_numpy()
    ends_in_zero = cells.str.ends_with(".10").to_numpy()
    first = column.cells["file"].filter(ends_in_zero)[0]
    share = np.average(ends_in_zero[column.files[first]], weights=rows[column.files[first]])
    shortened = cells.filter(ends_in_zero).str.strip_suffix("0").to_list()
    for file, part in column.files.items():
        holds_numbers = column.tables[file].raw(column.name).dtype.is_float() or share * rows[part].sum() > 5
        if holds_numbers and not ends_in_zero[part].any() and cells[part].is_in(shortened).any():
            return column.conflict("codes-merged", first, file)
    return None


def _dates(column: _Column) -> Finding | None:
    """Write dates as 2024-03-05. A file that does not show its order of day and month follows those that do."""
    if "dates" not in column.kinds.values():
        return None
    shapes = column.sample.cells["tidy"].str.replace_all(r"\d{3,}", "Y").str.replace_all(r"\d+", "D")
    is_alike = len({frozenset(shapes[part]) for part in column.sample.files.values()}) == 1
    if is_alike and not shapes.str.contains(r"^D\W+D").any():
        return None
    readings = date_readings(column.cells["tidy"], column.votes)
    own = {file: readings.take(part) for file, part in column.files.items()}
    shown = {file: order for file, one in own.items() if (order := one.shown_order) is not None}
    is_strict, orders = column.tables[0].checks_cells, set(shown.values())
    if np.average(np.isnan(np.fmin(readings.month_first, readings.day_first)), weights=column.votes) > 1 - MOSTLY:
        return None
    if len(orders) < 2 and (is_alike or not is_strict):
        return None
    day_first, notes, kept = dict(shown), [], {}
    for file in (file for file in own if file not in shown and own[file].depend_on_order):
        peers = {order: one for one, order in shown.items() if own[one].are_dotted == own[file].are_dotted}
        if len(peers) > 1 and is_strict:
            return column.conflict("date-order", peers[True], file)
        kept[file], day_first[file] = not peers, max(peers, default=False, key=list(shown.values()).count)
        notes += [column.compared("order-followed", one, file) for one in peers.values()]
    for file, one in own.items():
        if not kept.get(file) and (doubt := one.doubt(False)):
            notes.append(message("about-place", where=column.tables[file].in_column(column.name), text=doubt))

    def respell(some: _Column) -> pl.Series:
        readings = date_readings(some.cells["tidy"])
        days = np.where(some.by_cell(day_first), readings.day_first, readings.month_first)
        days = np.where(some.by_cell(kept), np.nan, days)  # Those are left to the setting `day_first`.
        times = (pl.Series((days * 86_400).round(), nan_to_null=True).cast(pl.Int64) * 1000).cast(pl.Datetime("ms"))
        return times.dt.to_string("%Y-%m-%d %H:%M:%S").str.strip_suffix(" 00:00:00")

    slashed = {order for file, order in shown.items() if not own[file].are_dotted}
    return JoinedColumn(day_first=slashed.pop() if len(slashed) == 1 else None, notes=tuple(notes)), respell


def _size(column: _Column, values: Floats, among: slice | NDArray[np.bool_]) -> float:
    """Return the logarithm of the typical size of some cells' numbers, or NaN if all are 0 or missing."""
    sizes, votes = np.abs(values[among]), column.votes[among]
    return float(np.log(weighted_median(sizes[sizes > 0], votes[sizes > 0]))) if (sizes > 0).any() else np.nan


def _as_marked(column: _Column, values: dict[str, Floats], marks: dict[int, str]) -> Floats:
    """Return each cell's value with its own file's decimal mark."""
    return np.where(column.by_cell({file: mark == "," for file, mark in marks.items()}), values[","], values["."])


def _decimal_marks(column: _Column, digits: pl.Series, values: dict[str, Floats]) -> tuple[dict[int, str], list[int]]:
    """Return the decimal mark of each file for which it matters, and the files whose own cells do not show it.

    For those, the file's other columns decide, then its format, and then the size of the other files' numbers.
    """
    files = {
        file: part
        for file, part in column.files.items()
        if not np.array_equal(values["."][part], values[","][part], equal_nan=True)
    }
    shown = {file: point_evidence(digits[part], column.votes[part]) for file, part in files.items()}
    marks = {file: "." if own > 0 else "," for file, own in shown.items() if own}
    if not column.tables[0].checks_cells:
        return marks, []
    guessed = [file for file in files if file not in marks]
    separators = [one.read_as.get("separator") for one in column.tables]
    with_commas = {separators[file] for file, mark in marks.items() if mark == ","}
    for file in guessed:
        evidence = 1 if column.tables[file].raw(column.name).dtype.is_numeric() else table_evidence(column.tables[file])
        if evidence or (separators[file] in (",", None) and separators[file] not in with_commas):
            marks[file] = "," if evidence < 0 else "."
    for file in (file for file in guessed if file not in marks):
        is_settled = column.by_cell({one: one in marks or one not in files for one in column.files})
        usual = _size(column, _as_marked(column, values, marks), is_settled)
        marks[file] = min(values, key=lambda mark: abs(_size(column, values[mark], files[file]) - usual))
    return marks, [file for file in guessed if marks[file] == "," or digits[files[file]].str.contains(",").any()]


def _has_one_unit(units: pl.Series, votes: Rows) -> bool:
    """Return whether a file's cells have at most one unit, but for a few. Names such as 1Story and 1.5Fin have not."""
    return bool(commonest(units, votes)[1] >= MOSTLY * votes[units.is_not_null().to_numpy()].sum())


def _unit_conflict(
    column: _Column, parts: pl.DataFrame, values: Floats, units: dict[str, dict[int, str]]
) -> Finding | None:
    """Refuse two units or currencies, and numbers that lack another file's 万, % or unit and so are of another size."""
    for name, by_file in units.items():
        marked = {standard_unit(unit): file for file, unit in by_file.items() if unit}
        if not marked:
            continue
        (unit, first), *others = marked.items()
        is_apart = others and not parts[name][column.files[others[0][1]]].eq(by_file[first]).any()
        if is_apart and name != "scale" and len(np.unique(values)) > 2:
            return column.conflict("other-unit", first, others[0][1])
        is_marked = column.by_cell({file: bool(one) for file, one in by_file.items()})
        theirs, their_size = np.abs(values[is_marked]), _size(column, values, is_marked)
        for file, part in column.files.items():
            if parts[name][part].count():
                continue
            size = _size(column, values, part)
            gap = size - their_size
            if name == "scale":
                is_off = abs(gap + np.log(SCALES[unit])) < abs(gap)
            else:
                is_off = abs(gap) > np.log(_OTHER_UNIT) and not np.nanmin(theirs) <= np.exp(size) <= np.nanmax(theirs)
            if is_off:
                return column.conflict("unit-missing", first, file)
    return None


def _numbers(column: _Column) -> Finding | None:
    """Write numbers with a decimal point, no multiplier, and one unit."""
    if "numbers" not in column.kinds.values() or "words" in column.kinds.values():
        return None
    parts = number_parts(column.cells["tidy"])
    readings = {mark: number_values(parts, mark) for mark in ".,"}
    marks, guessed = _decimal_marks(column, parts["digits"], readings)
    values = _as_marked(column, readings, marks)
    names = ("scale", "money", "unit") if column.tables[0].checks_cells else ()
    units = {
        name: {file: usual_part(parts[part], name, column.votes[part]) for file, part in column.files.items()}
        for name in names
        if name == "scale"
        or all(_has_one_unit(parts[name][part], column.votes[part]) for part in column.files.values())
    }
    suffixes = {standard_unit(unit) for unit in units.get("unit", {}).values() if unit}
    if len(suffixes) > 1 and not suffixes <= _MEASURES and len(set(values)) < _FEWEST_ROWS:
        return None  # A few names such as 1A beside 1B are categories.
    if conflict := _unit_conflict(column, parts, values, units):
        return conflict
    notes = []
    for file in guessed:
        place = column.files[file].start + parts["digits"][column.files[file]].str.contains("[.,]").arg_max()
        where, cell = column.tables[file].in_column(column.name), column.cells["cell"][int(place)]
        notes.append(message("number-ambiguous", where=where, cell=cell, value=values[place]))
    if all(len(set(one.values())) < 2 for one in (marks, *units.values())):
        return (JoinedColumn(marks[min(marks)], notes=tuple(notes)), None) if marks and names else None
    money, unit = (mode([*filter(None, units.get(name, {}).values())] or [""]) for name in ("money", "unit"))
    label, _, after = unit.rpartition(GAP)

    def respell(some: _Column) -> pl.Series:
        parts = number_parts(some.cells["tidy"])
        values = _as_marked(some, {mark: number_values(parts, mark) for mark in ".,"}, marks)
        alike = [one for one in parts["unit"].drop_nulls().unique() if standard_unit(one) == standard_unit(unit)]
        digits = pl.Series(values, nan_to_null=True).round_sig_figs(15).cast(pl.String).str.strip_suffix(".0")
        suffix = parts["unit"].set(parts["unit"].is_in(alike).fill_null(True), after)  # A stray unit stays on its cell.
        return label + parts["money"].fill_null(money) + digits + suffix

    return JoinedColumn(".", notes=tuple(notes)), respell


def _other_kinds(column: _Column) -> Finding | None:
    """Refuse numbers or dates in one file beside none in another, such as 1 and 2 beside 男 and 女. Ids may be so."""
    kinds, column = column.kinds, column.sample
    if len(column.cells) > MOSTLY * len(column.rows) and column.cells["cell"].str.contains(r"^[\w-]+$").all():
        return None
    are_names = {x: kinds[x] == "numbers" and column.of(x).str.contains(r"\p{L}").any() for x in kinds}  # As 3G is.
    files = {
        kind: file
        for file, kind in kinds.items()
        if kind and not are_names[file] and len(column.of(file)) > 1 and column.of(file, "rows").sum() >= _FEWEST_ROWS
    }
    if len(files) < 2 or ("words" not in files and column.of(files["dates"]).str.contains(r"^\d+$").all()):
        return None
    return column.conflict("other-kind", *sorted(files.values())[:2])


def _rules(cells: pl.Series, ends: Sequence[int], is_strict: bool) -> list[Callable[[_Column], Finding | None]]:
    """Return the rules that could apply to a column. Long texts and plain amounts must be passed over quickly."""
    if cells.dtype != pl.String or (cells.str.len_bytes() > _LONGEST_VALUE).sum() > len(cells) / 2:
        return []
    if all(plain_numbers(cells[start:end]) is not None for start, end in pairwise(ends)):
        return (
            [_dropped_zeros, _merged_codes, _dates] if is_strict and cells.str.contains(_MAY_BE_NO_AMOUNT).any() else []
        )
    return [_flags, _dates, _dropped_zeros, _merged_codes, _numbers, _other_kinds] if is_strict else [_dates, _numbers]


def _rows(table: Table, name: str, tables: Sequence[Table], files: Rows) -> tuple[pl.DataFrame, _Column]:
    """Return the `file` and the `cell` of all the table's rows, and those that are not empty as a column."""
    rows = pl.DataFrame({"file": files, "cell": table.strings(name)})
    return rows, _Column(name, rows.with_columns(rows=table.weights).drop_nulls(), tables)


def _changes(column: _Column, respell: Respelling) -> pl.DataFrame:
    """Return the cells that change, each with its `new` spelling."""
    return column.cells.with_columns(new=respell(column).cast(pl.String)).filter(pl.col("new") != pl.col("cell"))


def find_conventions(table: Table, tables: Sequence[Table]) -> dict[str, Finding]:
    """Return a finding for each column whose files differ, in a table that holds the rows of `tables` in order.

    Without `check_cells`, only decimal marks and orders of day and month are reconciled.
    """
    lengths = [len(one) for one in tables]
    files, ends = np.repeat(np.arange(len(tables)), lengths), np.cumsum([0, *lengths]).tolist()
    findings: dict[str, Finding] = {}
    for name in table.columns:
        if not (rules := _rules(table.raw(name), ends, table.checks_cells)):
            continue
        _, column = _rows(table, name, tables, files)
        if not (column.sample.files and (found := next(filter(None, (rule(column) for rule in rules)), None))):
            continue
        joined, respell = found
        findings[name] = joined, None
        if respell and len(changed := _changes(column, respell)):
            is_slight = pl.col("cell").str.starts_with(pl.col("new"))  # 0.70 read as 0.7 would be a poor example.
            file, cell, value = changed.sort(is_slight, maintain_order=True).select("file", "cell", "new").row(0)
            note = message("files-respelled", where=tables[file].in_column(name), cell=cell, value=value)
            findings[name] = joined._replace(notes=(note, *joined.notes)), respell
    return findings


def reconciled(table: Table, findings: Mapping[str, Finding], files: Rows) -> Table:
    """Return a table with one spelling for each value. `files` numbers its rows' files as `find_conventions` did."""
    respelled = {}
    for name, (_, respell) in findings.items():
        if respell:
            rows, column = _rows(table, name, (), files)
            new = rows.join(_changes(column, respell), ["file", "cell"], "left", maintain_order="left")["new"]
            respelled[name] = new.fill_null(table.raw(name))
    frame = pl.DataFrame({one.name: respelled.get(one.name, one) for one in table.frame})
    joined = {name: found for name, (found, _) in findings.items()}
    return replace(table, frame=frame, joined=joined, original=table.only(respelled) if respelled else None)
