"""Parse numbers as people write them: `1,234`, `1.234,5`, `12%`, `￥30`, `１２`, `6.8万公里`, `单价3元/斤`, `暂无`."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.errors import CellError
from addnorm.io.table import Table
from addnorm.messages import Message, message
from addnorm.notices import notify

MISSING_MARKS = (
    *("-", "--", "---", "—", "——", "–", "/", "\\", ".", "?", "\\n", "na", "n/a", "n.a.", "nan", "nat", "null", "none"),
    *("nil", "missing", "unknown", "inf", "-inf", "+inf", "infinity", "-infinity"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
    *("无", "暂无", "暂无数据", "未知", "不详", "空", "缺失", "無", "暫無"),
)
SCALES = {"": 1.0, "%": 0.01, "‰": 0.001, "万": 1e4, "萬": 1e4, "亿": 1e8, "億": 1e8}
GAP = "…"  # Stands for the digits in a unit that also has a prefix: 单价…/平米.
_MONEY = r"(?:us\$|r\$|[$¥€£₹₩]|rmb|cny|usd|eur)"
_PARTS = (
    r"^(?:(?P<label>\p{Han}{0,4}(?:[价價]格?|[额額费費金])):? ?)?"  # Other words can be names, or signs: 下跌5%.
    rf"(?P<open>\()?(?P<sign>[+-])? ?(?P<money>{_MONEY})? ?(?P<inner_sign>[+-])?"
    r"(?P<digits>\d(?:[\d.,' ]*\d)?\.?|[.,]\d+)(?P<exponent>e[+-]?\d+)? ?"
    rf"(?P<scale>[%‰万萬亿億])? ?(?P<money_after>{_MONEY}|元)?"
    r"(?P<unit>[\p{L}°/][\p{L}°/]{0,5}|/?m2|/?m3)?(?P<close>\))?$"
)
_DIGIT_PATTERNS = {
    ".": r"^(?:(?:\d+|[1-9]\d{0,2}(?:(?:,\d\d)*,\d{3}|[,' ]\d{3})+)(?:\.\d*)?|\.\d+)$",
    ",": r"^(?:(?:\d+|[1-9]\d{0,2}(?:[.' ]\d{3})+)(?:,\d+)?|,\d+)$",
}


@dataclass(frozen=True)
class Numbers:
    values: NDArray[np.float64]  # NaN where there is no number.
    unreadable: NDArray[np.bool_]  # Cells that are neither a number, nor empty, nor a missing-value marker.
    decimal: str = "."
    unit: str = ""
    ambiguous_row: int | None = None  # The first cell like 1,234, if the column does not settle its decimal mark.
    multipliers: pl.Series | None = None  # Each cell's %, 万 or the like: "" for none, and null for 0 or no number.

    @property
    def multiplier(self) -> str | None:
        """The commonest multiplier if nearly all cells have one, "" if no cell has one, and otherwise None."""
        marks = pl.Series([""]) if self.multipliers is None else self.multipliers.drop_nulls()
        used = marks.filter(marks != "")
        return "" if used.is_empty() else str(used.mode().sort()[0]) if len(used) >= 0.9 * len(marks) else None


def tidy(strings: pl.Series) -> pl.Series:
    """Lower-case, trim and NFKC-normalise strings, and turn missing-value markers into null."""
    strings = strings.str.normalize("NFKC").str.to_lowercase().str.strip_chars()
    return strings.set(strings.is_in(MISSING_MARKS).fill_null(False), None)


def _parts(cells: pl.Series) -> pl.DataFrame:
    cells = cells.str.replace_many(["−", "–", "’"], ["-", "-", "'"]).str.strip_prefix("'")
    parts, label = cells.str.extract_groups(_PARTS).struct.unnest(), pl.col("label")
    is_amount = pl.coalesce("money", "scale", "money_after", "unit").is_not_null()  # 奖金3, with no unit, is a name.
    return parts.with_columns(
        digits=pl.when(label.is_null() | is_amount).then("digits"),
        unit=pl.when(label.is_null()).then("unit").when(is_amount).then(label + GAP + pl.col("unit").fill_null("")),
    )


def _point_evidence(digits: pl.Series) -> int:
    """Count the cells that are valid only with a decimal point, minus those valid only with a decimal comma."""
    return int(digits.str.contains(_DIGIT_PATTERNS["."]).sum()) - int(digits.str.contains(_DIGIT_PATTERNS[","]).sum())


def _with_one_decimal_mark(table: Table, digits: pl.Series) -> pl.Series:
    """Respell the joined files that have decimal commas, if another of the files has decimal points."""
    evidence = [(rows, _point_evidence(digits.gather(rows))) for rows in table.rows_by_file]
    with_commas = [rows for rows, points in evidence if points < 0]
    if not with_commas or all(points <= 0 for _, points in evidence):
        return digits
    rows = np.sort(np.concatenate(with_commas))
    return digits.clone().scatter(rows, digits.gather(rows).str.replace_many([".", ","], [",", "."]))


def _table_evidence(table: Table) -> int:
    if table.read_as.get("separator") == ",":
        return 0  # Where a comma is the decimal mark, Excel separates with semicolons.
    if "point_evidence" not in table.cache:
        written = [column for column in table.frame.head(1000) if column.dtype == pl.String]
        table.cache["point_evidence"] = _point_evidence(_parts(tidy(pl.concat(written)))["digits"]) if written else 0
    return table.cache["point_evidence"]


def _could_be_thousands(column: pl.Series, values: NDArray[np.float64]) -> bool:
    """Return whether every point in a column of numbers could be a thousands separator, as in 1.234."""
    fractions = np.abs(values[values != values.round()])
    if (fractions < 1).any() or (np.abs(fractions.round(3) - fractions) > 1e-9).any():
        return False
    has_points = column.str.contains(".", literal=True).any()
    return has_points and column.str.contains(r"^([+-]?(\d+|[1-9]\d{0,2}\.\d{3}))?$").all()


def plain_numbers(column: pl.Series) -> NDArray[np.float64] | None:
    """Return a column's values if each cell is empty or a number as Python writes it, and otherwise None.

    Wide tables rely on this being quick: each operation on a column of strings has a fixed cost in Polars.
    """
    if column.dtype == pl.Duration:
        column = column.dt.total_microseconds() / 1e6
    is_text = column.dtype == pl.String
    if not (is_text or column.dtype.is_numeric() or column.dtype == pl.Boolean):
        return None
    numbers = column.cast(pl.Float64, strict=False)
    if (failed := numbers.null_count() - column.null_count()) and failed != (column == "").sum():
        return None
    values = numbers.to_numpy()
    is_finite = np.isfinite(values)
    return None if is_text and _could_be_thousands(column, values[is_finite]) else np.where(is_finite, values, np.nan)


def parse_numbers(table: Table, name: str, decimal: str | None = None, unit: str | None = None) -> Numbers:
    """Read a column as numbers.

    The decimal mark is inferred from the column, or else from the whole table, or else is `decimal` or a point.
    A cell may carry `unit`, which by default is the column's commonest; a cell with any other unit is unreadable.
    """
    if (values := plain_numbers(table.raw(name))) is None:
        values = plain_numbers(strings := table.strings(name))
    if values is not None:
        return Numbers(values, np.zeros(len(values), dtype=bool))

    cells = tidy(strings)
    parts = _parts(cells)
    parts = parts.with_columns(digits=_with_one_decimal_mark(table, parts["digits"]))
    own = _point_evidence(parts["digits"])
    evidence = own or (_table_evidence(table) if parts["digits"].str.contains("[.,]").any() else 0)
    mark = ("." if evidence > 0 else ",") if evidence else decimal or "."
    ambiguous = parts["digits"].str.contains("," if mark == "." else "[.,]").arg_true()
    ambiguous_row = int(ambiguous[0]) if len(ambiguous) and not own and mark != decimal else None
    if unit is None:
        units = parts["unit"].drop_nulls()
        unit = str(units.mode().sort()[0]) if 2 * len(units) > parts["digits"].count() else ""

    digits = pl.col("digits").str.replace_all(f"[^0-9{mark}]", "").str.replace(",", ".")
    size = (digits + pl.col("exponent").fill_null("")).cast(pl.Float64, strict=False)
    scale = pl.col("scale").fill_null("").replace_strict(SCALES, return_dtype=pl.Float64)
    negative = pl.col("open").is_not_null() | pl.coalesce("sign", "inner_sign").eq_missing("-")
    valid = (
        pl.col("digits").str.contains(_DIGIT_PATTERNS[mark])
        & (pl.col("unit").fill_null(unit) == unit)
        & (pl.col("open").is_null() == pl.col("close").is_null())
    )
    values = parts.select(pl.when(valid).then(size * scale * pl.when(negative).then(-1).otherwise(1))).to_numpy()[:, 0]
    values = np.where(np.isfinite(values), values, np.nan)
    multipliers = parts["scale"].fill_null("").set(pl.Series(~(np.abs(values) > 0)), None)
    return Numbers(values, np.isnan(values) & cells.is_not_null().to_numpy(), mark, unit, ambiguous_row, multipliers)


def note_ambiguity(table: Table, name: str, numbers: Numbers) -> None:
    if (row := numbers.ambiguous_row) is not None:
        cell = table.strings(name)[row]
        notify(message("number-ambiguous", where=table.in_column(name), cell=cell, value=numbers.values[row]))


def how_read(table: Table, name: str, numbers: Numbers, row: int) -> Message:
    """Say what a cell holds, where it is, and what number it was read as."""
    return message("cell-read-as", cell=table.strings(name)[row], place=table.place(row), value=numbers.values[row])


def refuse_other_scale(
    table: Table, name: str, numbers: Numbers, usual: str | None, centre: float, limits: list[float] | None = None
) -> None:
    """Refuse cells that have lost the `usual` multiplier of training, such as 万, or gained one, and so changed scale.

    `centre` and `limits` describe the training values. A cell that fits them as it is written, such as 68000 among
    6.8万, is right.
    """
    if usual is None or (numbers.multipliers is None and not usual):
        return
    sizes = np.abs(numbers.values)
    marks = (
        pl.Series([""] * len(sizes)).set(pl.Series(~(sizes > 0)), None)
        if numbers.multipliers is None
        else numbers.multipliers
    )
    rows = (marks == "" if usual else marks != "").arg_true().to_numpy()
    if not len(rows):
        return
    factors = SCALES[usual] / marks.gather(rows).replace_strict(SCALES).to_numpy()
    typical = abs(centre) or max(map(abs, limits or [0.0]))
    with np.errstate(divide="ignore"):
        is_off = np.abs(np.log(sizes[rows] * factors / typical)) < np.abs(np.log(sizes[rows] / typical))
    if not is_off.any():
        return
    where, is_far = table.in_column(name), is_off
    if 2 * is_off.sum() <= marks.count():  # Among other cells, only one that is far outside the training range is off.
        low, high = limits or (0, np.inf)
        halfway = sizes[rows] * factors**0.5
        is_far = is_off & np.where(factors > 1, halfway < low, halfway > max(high, -low))
    cell = how_read(table, name, numbers, int(rows[is_far if is_far.any() else is_off][0]))
    if is_far.any():
        id = "multiplier-missing" if usual else "multiplier-new"
        raise CellError(message(id, where=where, count=is_far.sum(), mark=usual, example=cell))
    notify(message("multiplier-as-written", where=where, example=cell))
