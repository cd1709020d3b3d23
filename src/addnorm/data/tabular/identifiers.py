"""Recognise columns that say who or what a row is about: personal details, and ids that repeat over a few rows."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from addnorm.core.arrays import Floats
from addnorm.core.libraries import stats
from addnorm.core.messages import Message, message
from addnorm.data.io.numbers import tidy
from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular.duplicates import row_hashes
from addnorm.data.tabular.numbers import parse_numbers
from addnorm.data.tabular.personal import PERSON, is_personal, mostly
from addnorm.data.tabular.split import group_numbers

IDENTIFYING = ("column-personal", "column-identifies")  # The ids of the reasons that this module gives.
_SAMPLE_ROWS, _LONGEST = 500, 200
_FEWEST_VALUES, _FEWEST_IF_SMALL, _FEWEST_UNNAMED = 20, 10, 50  # With fewer different values, a column is a category.
_FEW_ROWS, _FEW_AMONG_MANY = 20, 50  # The most rows of a typical id, and the most if there are more ids than that.
_LEAST_EFFECT, _SIGNIFICANCE = 0.3, 1e-5  # What an unnamed id must explain of the target's variance.

# Patterns for a column's name.
_THING = r"account|acct|card|device|machine|sensor|meter|vehicle|session|账户|帐户|设备|設備|机器|传感器|车辆"
_ENTITY = (
    rf"(^| )({PERSON}|{_THING}) ?"
    r"((?P<id>id|code|key|ref|sn|serial|name|[编編代][号號码碼]|[号號卡]|名称|名)|no|nbr|num|number)?$"
    r"|(?P<own>(^| )(uid|openid|imei|mrn|vin|serial)$|[学學工卡账帐户][号號]$|(住院|病[历例案]|门诊|序列)号$|车牌号?$)"
)
_ID = r"(^| )(id|uuid|guid|sn|key)$|[^\x00-\x7f]id$|[编編][号號码碼]$|[单單][号號]$"
_KIND = r"zip|post ?(al|code)|diagnos|icd|type|model|categ|class|week|month|邮编|邮政|郵遞|型号|诊断|类别|类型|分类"
_LASTING = r"shop|store|branch|product|item|sku|门店|店铺|商品|产品"  # New rows are about the same ones again.
_AMOUNT = r"value|price|fee|cost|amount|total|revenue|size|area|weight|days?$|count|[价價额額费費量积数值]"
# Patterns for cells.
_CODE = r"^(\p{L}{1,12}[-_#: ]?\d{2,}([-_]\d+)*|\d{3,}|\d\.\d{9,}e\+?\d\d)$"
_RANDOM_CODE = r"^(\p{L}{1,8}[-_])?[a-z:-]*\d[a-z\d:-]*$"
_PERIOD = r"^(19|20)\d\d-?[qw]\d"


class _Effect(NamedTuple):
    """How a target depends on a column of whole numbers."""

    share: float  # Of its variance that the values explain, or 0 if chance does as well.
    has_order: bool  # Whether neighbouring values have similar targets, as amounts have and ids have not.


def _words(name: str) -> str:
    """Return a column's name in lower case, with a space between its words: `customerID` gives `customer id`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\s_.#-]+", " ", name).strip().lower()


def _outcomes(table: Table, target: str) -> Floats:
    """Return the target's numbers, or else whether each row has the commonest class."""
    values = parse_numbers(table, target).values
    if not np.isnan(values).any():
        return values
    return 1.0 * ((classes := group_numbers(table, target)) == np.bincount(classes).argmax())


def _effect(values: Floats, outcomes: Floats) -> _Effect:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    means, rows, count = np.bincount(places, outcomes) / counts, len(outcomes), len(counts)
    if not (1 < count < rows and means.var()):
        return _Effect(0.0, False)
    left = np.square(outcomes - means[places]).mean() / outcomes.var()
    is_real = stats.beta.cdf(left, (rows - count) / 2, (count - 1) / 2) < _SIGNIFICANCE  # One-way ANOVA.
    has_order = np.square(np.diff(means)).mean() < 2 * means.var() * (1 - 2.5 / count**0.5)  # Von Neumann's ratio.
    return _Effect(is_real * (1 - left * (rows - 1) / (rows - count)), bool(has_order))


def _are_codes(cells: pl.Series) -> bool:
    """Return whether the cells mean nothing by themselves: numbers after a fixed prefix, or long random strings."""
    prefixes = cells.str.replace_all(r"[\d_#: -]", "").value_counts(sort=True)["count"]
    if mostly(cells, _CODE) and prefixes.head(3).sum() >= 0.8 * len(cells):
        return True
    lengths = cells.str.len_chars()
    return lengths.n_unique() == 1 and lengths[0] >= 8 and mostly(cells, _RANDOM_CODE) and not mostly(cells, _PERIOD)


def _typical_rows(counts: Rows) -> float:
    """Return how many rows share a typical row's value."""
    return float(np.median(np.repeat(counts, counts)))


def _has_few_rows_each(counts: Rows, words: str) -> bool:
    most = _FEW_ROWS if re.search(_LASTING, words) else np.clip(len(counts), _FEW_ROWS, _FEW_AMONG_MANY)
    return bool(_typical_rows(counts) <= most) and not re.search(_KIND, words)


def _is_repeated_id(table: Table, name: str, kind: str, sample: pl.Series, counts: Rows, target: str | None) -> bool:
    entity = re.search(_ENTITY, words := _words(name))
    fewest = _FEWEST_IF_SMALL if entity and _typical_rows(counts) <= _FEW_ROWS / 2 else _FEWEST_VALUES
    if not fewest <= len(counts) <= 0.98 * counts.sum() or kind == "text":
        return False
    if entity and any(entity.group("id", "own")):
        return True
    if entity and kind == "number":  # `employee_num` may be a count.
        return target is None or not _effect(parse_numbers(table, name).values, _outcomes(table, target)).has_order
    if entity:  # `device` may hold makes.
        return _has_few_rows_each(counts, words) or _are_codes(sample)
    looks_like_id = bool(re.search(_ID, words)) or (kind != "number" and _are_codes(sample))
    return looks_like_id and _has_few_rows_each(counts, words)


def _reason(counts: Rows) -> Message:
    return message("column-identifies", count=len(counts), rows=counts.mean())


def _whole_numbers(table: Table, name: str) -> Floats:
    """Return a column's numbers if all are whole, and otherwise none."""
    values = parse_numbers(table, name).values
    values = values[~np.isnan(values)]
    return values[: 0 if (values % 1).any() else None]


def identifier_reason(table: Table, name: str, kind: str, target: str | None) -> Message | None:
    """Return why the name or the cells of a column of the type `kind` show that it identifies people or things."""
    if kind == "number":  # A wide table has many of these, so most must be passed over quickly.
        values, is_named = _whole_numbers(table, name), re.search(f"{_ENTITY}|{_ID}", _words(name))
        if not len(values) or not (is_named or (values.min() >= 1e6 and not re.search(_AMOUNT, _words(name)))):
            return None
    cells = table.strings(name).drop_nulls()
    sample = tidy(cells.gather_every(1 + len(cells) // _SAMPLE_ROWS).str.head(_LONGEST)).drop_nulls()
    if kind == "date" or not len(sample):
        return None
    if is_personal(_words(name), sample):
        return message("column-personal")
    counts = cells.unique_counts().to_numpy().astype(np.int64)
    return _reason(counts) if _is_repeated_id(table, name, kind, sample, counts, target) else None


def unnamed_identifier(table: Table, numbers: Sequence[str], target: str) -> dict[str, Message]:
    """Return the one column among `numbers`, if any, whose values act as ids: the target follows each, in no order."""
    candidates = {}
    for name in (name for name in numbers if not re.search(_AMOUNT, _words(name))):  # A price of 499 acts so too.
        counts = np.unique(_whole_numbers(table, name), return_counts=True)[1]
        if _FEWEST_UNNAMED <= len(counts) <= len(table) / 2 and _has_few_rows_each(counts, _words(name)):
            candidates[name] = counts
    if not candidates:
        return {}
    table = table.take(np.unique(row_hashes(table, table.columns), return_index=True)[1])  # Copies prove nothing.
    outcomes = _outcomes(table, target)
    effects = {name: _effect(parse_numbers(table, name).values, outcomes) for name in candidates}
    best = max(effects, key=lambda name: effects[name].share)
    is_id = effects[best].share >= _LEAST_EFFECT and not effects[best].has_order
    return {best: _reason(candidates[best])} if is_id else {}


def is_personal_column(table: Table, name: str) -> bool:
    """Return whether a column holds people's names or contact details."""
    return (reason := identifier_reason(table, name, "category", None)) is not None and reason.id == "column-personal"
