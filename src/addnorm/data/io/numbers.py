"""The spellings of numbers: `1,234`, `1.234,5`, `12%`, `￥30`, `１２`, `6.8万公里`, `单价3元/斤`, `暂无`."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.data.io.table import Rows, Table

MOSTLY = 0.8  # The share of a column's cells that must read as numbers or dates.
SKIP_MARKS = (  # What survey tools write for a question that was not answered, in ordinary brackets and lower case.
    *("(跳过)", "(跳過)", "(空)", "(空白)", "(未填)", "(未填写)", "(未答)", "(未作答)", "(未回答)"),
    *("(skipped)", "(blank)", "(empty)", "(no answer)", "(no response)", "(not answered)"),
)
MISSING_MARKS = (
    *("-", "--", "---", "—", "——", "–", "/", "\\", ".", "?", "\\n", "na", "n/a", "n.a.", "nan", "nat", "null", "none"),
    *("nil", "missing", "unknown", "inf", "-inf", "+inf", "infinity", "-infinity"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
    *("无", "暂无", "暂无数据", "未知", "不详", "空", "缺失", "無", "暫無"),
    *SKIP_MARKS,
)
SCALES = {"": 1.0, "%": 0.01, "‰": 0.001, "万": 1e4, "萬": 1e4, "亿": 1e8, "億": 1e8}
WHOLE_OR_THOUSANDS = r"^([+-]?(\d+|[1-9]\d{0,2}\.\d{3}))?$"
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
_SYNONYMS = {
    **dict.fromkeys(("元", "rmb", "cny"), "¥"),
    **dict.fromkeys(("us$", "usd"), "$"),
    **dict.fromkeys(("平米", "平方米", "平"), "m2"),
    **dict.fromkeys(("/平米", "/平方米", "/平"), "/m2"),
    **dict.fromkeys(("公里", "千米"), "km"),
    **dict.fromkeys(("公斤", "千克"), "kg"),
    **{"eur": "€", "克": "g", "米": "m", "厘米": "cm", "周岁": "岁"},
}


def tidy(strings: pl.Series) -> pl.Series:
    """Lower-case, trim and NFKC-normalise strings, and turn missing-value markers into null."""
    strings = strings.str.normalize("NFKC").str.to_lowercase().str.strip_chars()
    return strings.set(strings.is_in(MISSING_MARKS).fill_null(False), None)


def number_parts(cells: pl.Series) -> pl.DataFrame:
    """Split tidy cells into the groups of `_PARTS`. `digits` is null where a cell is no number."""
    cells = cells.str.replace_many(["−", "–", "’"], ["-", "-", "'"]).str.strip_prefix("'")
    parts, label = cells.str.extract_groups(_PARTS).struct.unnest(), pl.col("label")
    is_amount = pl.coalesce("money", "scale", "money_after", "unit").is_not_null()  # 奖金3, with no unit, is a name.
    return parts.with_columns(
        digits=pl.when(label.is_null() | is_amount).then("digits"),
        money=pl.coalesce("money", "money_after").replace(_SYNONYMS),
        unit=pl.when(label.is_null()).then("unit").when(is_amount).then(label + GAP + pl.col("unit").fill_null("")),
    )


def point_evidence(digits: pl.Series, weights: Rows | int = 1) -> int:
    """Count the cells that are valid only with a decimal point, minus those valid only with a decimal comma."""
    point, comma = (digits.str.contains(_DIGIT_PATTERNS[mark]).fill_null(False).to_numpy() for mark in ".,")
    return int((point * weights).sum() - (comma * weights).sum())


def table_evidence(table: Table) -> int:
    """Return `point_evidence` of the first rows of all the columns."""
    if table.is_form or table.read_as.get("separator") == ",":
        return 0  # Where a comma is the decimal mark, Excel separates with semicolons.
    if "point_evidence" not in table.cache:
        written = [column for column in table.frame.head(1000) if column.dtype == pl.String]
        table.cache["point_evidence"] = (
            point_evidence(number_parts(tidy(pl.concat(written)))["digits"]) if written else 0
        )
    return table.decided("point_evidence", table.cache["point_evidence"])


def _could_be_thousands(column: pl.Series, values: NDArray[np.float64]) -> bool:
    """Return whether every point in a column of numbers could be a thousands separator, as in 1.234."""
    fractions = np.abs(values[values != values.round()])
    if (fractions < 1).any() or (np.abs(fractions.round(3) - fractions) > 1e-9).any():
        return False
    has_points = column.str.contains(".", literal=True).any()
    return has_points and column.str.contains(WHOLE_OR_THOUSANDS).all()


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


def standard_unit(unit: str) -> str:
    """Return the one name that a unit's synonyms and its plural share: `km` for 公里 and `kms`."""
    return _SYNONYMS.get(unit, unit.removesuffix("s") if len(unit) > 2 and "/" not in unit else unit)


def commonest(cells: pl.Series, weights: Rows) -> tuple[str, int]:
    """Return the cell that has the most weight, or of several the first in order, and that weight."""
    totals = pl.DataFrame({"cell": cells, "weight": weights}).drop_nulls().group_by("cell").sum()
    return next(totals.sort("weight", "cell", descending=[True, False]).iter_rows(), ("", 0))


def usual_part(parts: pl.DataFrame, name: str, weights: Rows) -> str:
    """Return the commonest `unit` or `money` if most of the numbers have one, and otherwise ""."""
    marked, numbers = (weights[parts[one].is_not_null().to_numpy()].sum() for one in (name, "digits"))
    return commonest(parts[name], weights)[0] if 2 * marked > numbers else ""


def weighted_median(values: NDArray[np.float64], weights: Rows) -> float:
    """Return the median of the values, each repeated as often as its weight says."""
    order = values.argsort()
    ends = weights[order].cumsum()
    return float(values[order][ends.searchsorted([(ends[-1] - 1) // 2, ends[-1] // 2], "right")].mean())


def number_values(parts: pl.DataFrame, mark: str) -> NDArray[np.float64]:
    """Return each cell's value with this decimal mark, whatever its unit, or NaN if it has none."""
    digits = pl.col("digits").str.replace_all(f"[^0-9{mark}]", "").str.replace(",", ".")
    size = (digits + pl.col("exponent").fill_null("")).cast(pl.Float64, strict=False)
    scale = pl.col("scale").fill_null("").replace_strict(SCALES, return_dtype=pl.Float64)
    negative = pl.col("open").is_not_null() | pl.coalesce("sign", "inner_sign").eq_missing("-")
    valid = pl.col("digits").str.contains(_DIGIT_PATTERNS[mark]) & (
        pl.col("open").is_null() == pl.col("close").is_null()
    )
    values = parts.select(pl.when(valid).then(size * scale * pl.when(negative).then(-1).otherwise(1))).to_numpy()[:, 0]
    return np.where(np.isfinite(values), values, np.nan)
