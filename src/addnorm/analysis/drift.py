"""Comparing new rows with the summaries that a model saved of its training rows."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from addnorm.analysis.reference import ColumnSummary, Reference
from addnorm.analysis.summaries import TEXTS, prediction_table, summarise_column
from addnorm.core.errors import CellError, listing
from addnorm.core.libraries import stats
from addnorm.core.messages import Message, message
from addnorm.core.notices import collect, notify
from addnorm.core.terminal import number
from addnorm.data.io.categories import category_indices
from addnorm.data.io.table import Table
from addnorm.data.tabular.numbers import with_flags_as_numbers
from addnorm.methods.predictor import LabelledPredictor

_ALARM_RATE = 0.01  # The chance of a false alarm in any column, by Bonferroni's correction.
_LEAST_DISTANCE, _LEAST_WORD_RATIO = 0.05, 1.5  # A smaller change is not reported, however many rows show it.
_LEAST_EXPECTED, _FEW_ROWS, _MOST_PREDICTED = 5, 100, 2000


class _Change(NamedTuple):
    distance: float  # The total variation distance, from 0 to 1.
    p_value: float
    description: Message
    is_large: bool


def _distance(before: Any, after: Any) -> float:
    return float(np.abs(before / max(1, before.sum()) - after / max(1, after.sum())).sum() / 2)


def _bin_change(before: list[int], after: list[int], description: Message) -> _Change:
    """Compare two sets of counts by a chi-squared test, with the bins that expect few rows pooled."""
    counts = np.array([before, after], np.float64)
    is_small = counts.sum(axis=0) * counts.sum(axis=1).min() / counts.sum() < _LEAST_EXPECTED
    counts = np.column_stack([counts[:, ~is_small], counts[:, is_small].sum(axis=1)])
    if counts[:, -1].sum() * counts.sum(axis=1).min() / counts.sum() < _LEAST_EXPECTED and counts.shape[1] > 1:
        counts[:, counts[:, :-1].sum(axis=0).argmin()] += counts[:, -1]
        counts = counts[:, :-1]
    p_value = float(stats.chi2_contingency(counts).pvalue) if counts.shape[1] > 1 else 1.0
    return _Change(distance := _distance(counts[0], counts[1]), p_value, description, distance >= _LEAST_DISTANCE)


def _excess(before: Any, after: Any, old: ColumnSummary, new: ColumnSummary) -> Any:
    """Return Fisher's one-sided p-value for the new rows having as many of something as `after`, or more."""
    return stats.hypergeom.sf(after - 1, old.rows + new.rows, np.minimum(before, old.rows) + after, new.rows)


def _category_changes(old: ColumnSummary, new: ColumnSummary, table: Table, name: str) -> list[_Change]:
    others = [one.rows - one.empty - sum(one.key_counts) for one in (old, new)]
    changes = []
    if old.keys:
        shares = np.array([old.key_counts, new.key_counts]) / [[old.rows], [new.rows]]
        most = int(np.abs(shares[0] - shares[1]).argmax())
        moved = message("drift-share", name=old.keys[most], before=shares[0, most], after=shares[1, most])
        # A rare category is listed only because training happened to have it, so it is counted among the others.
        is_common = np.array(old.key_counts) >= 2 * _LEAST_EXPECTED
        common = [np.array(one.key_counts)[is_common].tolist() for one in (old, new)]
        before, after = ([*own, one.rows - one.empty - sum(own)] for own, one in zip(common, (old, new), strict=True))
        changes.append(_bin_change(before, after, moved))
    if others[1]:
        cells = table.strings(name).drop_nulls()
        unknown = cells.filter(category_indices(cells, old.keys) < 0) if old.keys else cells
        expected = others[0] + old.key_counts.count(1)  # Categories seen once predict the rate of unseen ones.
        found = message("drift-new-categories", share=others[1] / new.rows, names=listing(unknown.unique().sort(), 3))
        changes.append(_Change(others[1] / new.rows, float(_excess(expected, others[1], old, new)), found, True))
    return changes


def _word_change(old: ColumnSummary, new: ColumnSummary) -> _Change:
    before, after = np.array(old.key_counts), np.array(new.key_counts)
    p_values = np.minimum(_excess(before, after, old, new), _excess(old.rows - before, new.rows - after, old, new))
    ratios = (after + 0.5) / new.rows / (before / old.rows)
    p_values = np.where(np.maximum(ratios, 1 / ratios) >= _LEAST_WORD_RATIO, 2 * len(before) * p_values, 1).clip(max=1)
    most = int(p_values.argmin())
    found = message("drift-word", name=old.keys[most], before=before[most] / old.rows, after=after[most] / new.rows)
    return _Change(_distance(before, after), float(p_values[most]), found, True)


def _range_changes(old: ColumnSummary, new: ColumnSummary, table: Table, name: str) -> list[_Change]:
    """Test the share of values above the training maximum, and the share below the minimum."""
    above = new.bin_counts[-1]
    beyond = [(above, message("drift-above", share=above / new.rows, high=number(old.edges[-1])))]
    if old.lowest is not None:
        edge = replace(old, edges=[float(np.nextafter(old.lowest, -np.inf))])
        below = summarise_column(table, name, old.type, like=edge).bin_counts[0]
        beyond.append((below, message("drift-below", share=below / new.rows, low=number(old.lowest))))
    return [
        _Change(count / new.rows, float(_excess(1, count, old, new)), description, count >= 0.01 * new.rows)
        for count, description in beyond
        if count
    ]


def _changes(old: ColumnSummary, table: Table, name: str) -> list[_Change]:
    """Return one result for each test that suits the column. New dates are expected, so only their gaps are tested."""
    if old.type == "number" and (old.lowest, old.edges[-1:]) == (0, [1]):
        table = with_flags_as_numbers(table, name)
    new = summarise_column(table, name, old.type, like=old)
    gaps = message("drift-empty", before=old.empty / old.rows, after=new.empty / new.rows)
    counts = np.array([[one.empty, one.rows - one.empty] for one in (old, new)])
    distance = _distance(*counts)
    changes = [_Change(distance, float(stats.fisher_exact(counts).pvalue), gaps, distance >= _LEAST_DISTANCE)]
    if old.empty == old.rows or new.empty == new.rows:
        return changes
    if old.middle is not None and new.middle is not None:
        id = "drift-length" if old.type in TEXTS else "drift-median"
        before, after = number(old.middle), number(new.middle)
        moved = message("drift-spread") if before == after else message(id, before=before, after=after)
        changes.append(_bin_change(old.bin_counts, new.bin_counts, moved))
        changes += _range_changes(old, new, table, name) if old.type == "number" else []
    if old.type == "category":
        changes += _category_changes(old, new, table, name)
    return changes + ([_word_change(old, new)] if old.type in TEXTS and old.keys else [])


def measure_drift(reference: Reference, predictor: LabelledPredictor, table: Table) -> dict[str, Any]:
    """Return the columns that moved, and every column's result, the most changed first."""
    table = predictor.task.schema.select(table, list(reference.columns))
    if len(table) < _FEW_ROWS:
        notify(message("drift-few-rows", count=len(table)))
    # Up to format 6, each column was summarised alone. If that gave another decimal mark, new rows are read so too.
    numeric = predictor.features.numeric if predictor.features else []
    marks = {one.name: one.decimal for one in numeric if one.type == "number"}
    changes = {
        name: _changes(old, table if marks.get(name, old.decimal) == old.decimal else table.only([name]), name)
        for name, old in reference.columns.items()
    }
    if reference.prediction:
        with collect(muted=True), suppress(CellError):  # The column's own tests show that it cannot be read.
            sample = table.take(np.random.default_rng(0).permutation(len(table))[:_MOST_PREDICTED])
            predicted, _ = prediction_table(predictor.task.decode(predictor.predictions(sample))[0])
            name = "prediction" if "prediction" not in changes else "prediction (the model's)"
            changes[name] = _changes(reference.prediction, predicted, "prediction")
    level = _ALARM_RATE / sum(map(len, changes.values()))
    columns: dict[str, dict[str, Any]] = {}
    for name, tests in changes.items():
        alarms = [one for one in tests if one.p_value < level and one.is_large]
        shown = max(alarms or tests, key=lambda one: one.distance)
        columns[name] = {
            "drifted": bool(alarms),
            "distance": shown.distance,
            "p_value": shown.p_value,
            "change": shown.description,
        }
    ranked = dict(sorted(columns.items(), key=lambda item: (not item[1]["drifted"], -item[1]["distance"])))
    return {"rows": len(table), "drifted": [name for name, one in ranked.items() if one["drifted"]], "columns": ranked}
