"""Detect target leakage: input columns that reveal the target, and so make the validation score misleading."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.core.arrays import Floats
from addnorm.core.messages import Message, joined, lookup, message
from addnorm.data.io.codes import are_dotted_codes
from addnorm.data.io.numbers import plain_numbers, tidy
from addnorm.data.io.table import Table
from addnorm.data.tabular.numbers import parse_numbers
from addnorm.data.tabular.split import group_numbers

Codes = NDArray[np.int64]

_FEWEST_ROWS, _SAMPLE_ROWS = 20, 5000
_MOST_TRIED, _MOST_TERMS, _MOST_CLASSES = 100, 6, 100
_COVERAGE = 0.9  # The share of rows that a formula must hold for: real files have typos.
_ROUNDING = 0.01  # What a formula may leave unexplained, as a share of the target's spread.
_NOISE = 0.0002  # What it may leave beyond the rounding of its cells, as a share of that spread.
_RATE_NAME = r"(?i)price|rate|per[\W_A-Z]|unit|[单均單][价價]|[率比]$"
_AMOUNT_IN_TEXT = r"\d+(?:\.\d+)? ?(平方米|平米|[\p{Han}]|[a-z]+2?)"


class Leak(NamedTuple):
    columns: list[str]
    finding: Message
    culprits: list[str]  # The columns that are presumably unknown when predicting.


@dataclass(frozen=True, eq=False)
class _Amount:
    """A candidate term of a formula: a number column, or numbers extracted from a text column."""

    column: str
    description: Message
    values: Floats


def _codes(table: Table, name: str) -> Codes:
    """Number a column's distinct values from 1. An empty cell is 0."""
    if (values := plain_numbers(table.raw(name))) is not None and not are_dotted_codes(table.strings(name)):
        return np.where(np.isnan(values), 0, np.unique(values, return_inverse=True)[1] + 1)
    return group_numbers(table, name)


def _majority_errors(keys: Codes, labels: Codes) -> int:
    """Count the rows that are misclassified if each key predicts its commonest label."""
    pairs, counts = np.unique(keys * (width := labels.max() + 1) + labels, return_counts=True)
    starts = np.unique(pairs // width, return_index=True)[1]
    return len(labels) - int(np.maximum.reduceat(counts, starts).sum())


def _marks_a_class(is_filled: NDArray[np.bool_], labels: Codes, least_share: float) -> bool:
    """Return whether a column is filled in for many rows of one class and for no other, as a reason for leaving is."""
    filled, sizes = np.bincount(labels[is_filled], minlength=labels.max() + 1), np.bincount(labels)
    most, size = filled.max(), sizes[filled.argmax()]
    is_pure = filled.sum() - most <= 0.01 * min(most, len(labels) - size)
    return bool(is_pure and most >= max(_FEWEST_ROWS, least_share * size) and (size / len(labels)) ** most < 1e-6)


def _leak_kind(table: Table, name: str, kind: str, labels: Codes) -> str | None:
    """Return how one column reveals a target of few values, as the suffix of a `leak-` message id, or None."""
    keys, classes = _codes(table, name), len(np.unique(labels))
    distinct, allowed = len(np.unique(keys)), 0.01 * (len(labels) - np.bincount(labels).max())
    decides = classes > 1 and distinct <= len(table) / 5 and _majority_errors(keys, labels) <= allowed
    if decides and distinct == classes:
        return "copies"
    if allowed < 0.05:  # Fewer than five rows outside the majority class could be separated by chance.
        return None
    if decides:
        return "decides"
    is_filled = keys > 0 if kind == "number" else tidy(table.strings(name).str.head(20)).is_not_null().to_numpy()
    has_gaps = not is_filled.all()
    if has_gaps and (_majority_errors(1 * is_filled, labels) <= allowed or _marks_a_class(is_filled, labels, 0.25)):
        return "gaps"
    if kind == "number" and classes <= len(table) / 5:
        values = parse_numbers(table, name).values
        changes = np.diff(labels[np.argsort(values)]) != 0
        if changes.sum() < classes and (np.diff(np.sort(values))[changes] > 0).all():
            return "decides"
        if classes <= 3 and distinct > 5 and _marks_a_class(np.abs(values) > 0, labels, 0.5):  # Such as a refund.
            return "zeros"
    return None


def _amounts(table: Table, columns: Mapping[str, str]) -> Iterator[_Amount]:
    """Yield the number columns, and amounts found in most cells of a text, like 84.5平米 in `3室2厅 | 84.5平米`."""
    for name, kind in columns.items():
        if kind == "number":
            yield _Amount(name, Message(repr(name)), parse_numbers(table, name).values)
        elif kind in ("text", "string"):
            texts = tidy(table.strings(name).str.head(200))
            units = texts.str.extract_all(_AMOUNT_IN_TEXT).list.eval(pl.element().str.extract(_AMOUNT_IN_TEXT))
            counts = units.list.unique().explode().drop_nulls().value_counts().sort("cells")
            for unit in counts.filter(pl.col("count") >= _COVERAGE * len(table))["cells"]:
                values = texts.str.extract(rf"(\d+(?:\.\d+)?) ?{unit}").cast(pl.Float64, strict=False)
                yield _Amount(name, message("formula-amount", unit=unit, column=name), values.to_numpy())


def _exact_fit(x: Floats, y: Floats) -> Floats | None:
    """Return each column's slope if a trimmed least-squares fit matches nearly all rows, or else None."""
    x = np.column_stack([x - x.mean(axis=0), np.ones(len(y))])
    scale = np.append(x[:, :-1].std(axis=0), 1.0).clip(1e-300)
    kept = np.arange(len(y))
    for _ in range(4):
        slopes = np.linalg.lstsq(x[kept] / scale, y[kept], rcond=1e-9)[0] / scale
        residuals = np.abs(x @ slopes - y)
        kept = np.argsort(residuals)[: int(_COVERAGE * len(y))]
    low, high = np.quantile(y[kept], [0.1, 0.9])  # Not the standard deviation, which one outlier can inflate.
    return slopes[:-1] if high > low and residuals[kept].mean() < _ROUNDING * (high - low) / 2.5 else None


def _step(values: Floats) -> float:
    """Return the power of ten that nearly all the values are rounded to."""
    values = values[np.isfinite(values)]
    for step in (10.0**power for power in range(6, -7, -1)):
        if (abs(values - (values / step).round() * step) < 1e-8).mean() >= _COVERAGE:
            return step
    return 0.0


def _formula(amounts: list[_Amount], target: Floats, *, product: bool) -> list[tuple[_Amount, float]]:
    """Return the few amounts whose weighted sum (or product of powers) is the target, with their coefficients."""

    def prepared(values: Floats) -> Floats:
        usable = np.where(values > 0 if product else abs(values) < 1e100, values, np.nan)
        return np.log(usable) if product else usable

    y = prepared(target)
    rows = np.flatnonzero(~np.isnan(y))
    if len(rows) < _FEWEST_ROWS:
        return []
    whole = [(amount, x) for amount in amounts if np.isnan(x := prepared(amount.values)[rows]).mean() < 1 - _COVERAGE]
    filled = [(amount, np.nan_to_num(x, nan=np.nanmedian(x))) for amount, x in whole if np.nanmax(x) > np.nanmin(x)]
    if not filled or len(np.unique(y := y[rows])) <= 2:
        return []
    filled.sort(key=lambda pair: -abs(np.corrcoef(pair[1], y)[0, 1]))
    tried = filled[: min(_MOST_TRIED, len(rows) // 5)]
    x = np.column_stack([values for _, values in tried])
    if (slopes := _exact_fit(x, y)) is None:
        return []
    needed = list(np.argsort(-abs(slopes) * x.std(axis=0))[: 2 * _MOST_TERMS])
    for place in reversed(needed.copy()):  # Drop each term that the fit does not need.
        rest = [other for other in needed if other != place]
        needed = rest if rest and _exact_fit(x[:, rest], y) is not None else needed
    if len(needed) > _MOST_TERMS or (slopes := _exact_fit(x[:, needed], y)) is None:
        return []
    misses = y - x[:, needed] @ slopes
    terms = [(tried[place][0], float(slope)) for place, slope in zip(needed, slopes, strict=True)]
    rounded = [(target, 1.0), *((amount.values, abs(slope)) for amount, slope in terms)]
    allowed = sum(slope * np.nanmedian(prepared(one + _step(one) / 2) - prepared(one)) for one, slope in rounded)
    # Where sizes range widely, as with the figures of regions, a share of the spread is much of a typical value.
    spread = min(np.ptp(np.quantile(y, [0.1, 0.9])), 2 * (1 if product else np.median(np.abs(y[y != 0]))))
    if np.median(np.abs(misses - np.median(misses))) > max(allowed, _NOISE * spread):
        return []  # Close, as last year's figure is, but further off than rounding explains.
    return sorted(terms, key=lambda term: (term[1] < 0, amounts.index(term[0])))


def _formula_leak(amounts: list[_Amount], target: Floats, name: str) -> Leak | None:
    for product, signs in ((False, "+-"), (True, "x/")):
        if not (terms := _formula(amounts, target, product=product)):
            continue
        columns = list(dict.fromkeys(amount.column for amount, _ in terms))
        if len(terms) == 1:
            return Leak(columns, message("leak-copies", input=terms[0][0].description, target=name), columns)
        # Each part of a sum tells much of it. In a product, the size is known beforehand and the rate is derived.
        culprits = [one for one in columns if product and re.search(_RATE_NAME, one)]
        culprits = culprits or [amount.column for amount, _ in terms if not amount.description.id] or columns
        is_plain = terms[0][1] > 0 and all(abs(abs(slope) / terms[0][1] - 1) < 0.02 for _, slope in terms)
        if not is_plain:
            named = joined("join-names", (amount.description for amount, _ in terms))
            return Leak(columns, message("formula-unknown", amounts=named, target=name), culprits)
        formula = terms[0][0].description
        for amount, slope in terms[1:]:
            formula = message("formula-step", first=formula, sign=signs[slope < 0], second=amount.description)
        return Leak(columns, message("formula-exact", formula=formula, target=name), culprits)
    return None


def _sample(table: Table, target: str) -> Table:
    """Return a random sample of rows. If the target has few classes, add some rows of each, however rare."""
    rows, cells = np.random.default_rng(0).permutation(len(table))[:_SAMPLE_ROWS], table.strings(target)
    if cells.n_unique() <= _MOST_CLASSES:
        firsts = pl.DataFrame({"cell": cells}).with_row_index().group_by("cell").head(_FEWEST_ROWS)
        rows = np.append(rows, firsts["index"])
    return table.take(np.unique(rows))


def find_leaks(table: Table, inputs: Mapping[str, str], target: str) -> list[Leak]:
    """Return the columns, and the formulas in several columns, that give the target away."""
    if len(table) < _FEWEST_ROWS:
        return []
    sample = _sample(table, target)
    labels, leaks = _codes(sample, target), []
    if len(np.unique(labels)) <= len(sample) / 5:
        for name, kind in inputs.items():
            if how := _leak_kind(sample, name, kind, labels):
                leaks.append(Leak([name], lookup("leak", how, input=repr(name), target=target), [name]))
    found = {leak.columns[0] for leak in leaks}
    amounts = [amount for amount in _amounts(sample, inputs) if amount.column not in found]
    values = parse_numbers(sample, target).values
    while len(leaks) < _MOST_TERMS and (leak := _formula_leak(amounts, values, target)):
        amounts = [amount for amount in amounts if amount.column not in leak.culprits]
        leaks.append(leak)
    logarithms = np.log(np.where(values > 0, values, np.nan))
    if len(terms := _formula(amounts, logarithms, product=False)) == 1 and not terms[0][0].description.id:
        name = terms[0][0].column
        leaks.append(Leak([name], message("leak-copies", input=repr(name), target=target), [name]))
    for amount in amounts:  # Formulas skip a column with many missing values, but it can still copy the target.
        is_gappy = (gaps := np.isnan(amount.values)).mean() >= 1 - _COVERAGE
        if is_gappy and (leak := _formula_leak([amount], np.where(gaps, np.nan, values), target)):
            leaks.append(leak)
    return leaks


def leaking_columns(table: Table, inputs: Mapping[str, str], target: str) -> set[str]:
    return {name for leak in find_leaks(table, inputs, target) for name in leak.columns}
