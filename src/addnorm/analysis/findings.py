"""Error analysis for the HTML report, as plain data. The report embeds a copy, so that it can be redrawn."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from sacrebleu.metrics.chrf import CHRF

from addnorm.analysis import intervals
from addnorm.analysis.coverage import measure_coverage
from addnorm.analysis.evaluation import score_rows
from addnorm.analysis.explanations import explanation_columns
from addnorm.analysis.importance import column_importance, short_enough, word_importance
from addnorm.errors import AddnormError
from addnorm.inputs.base import Array, NetworkSpec
from addnorm.inputs.tokens import text_columns
from addnorm.io.table import Table, match_name
from addnorm.notices import collect
from addnorm.predictor import Predictor
from addnorm.tasks.base.row import RowTask
from addnorm.tasks.base.task import Baseline, ScoredPrediction
from addnorm.tasks.translate import Translate
from addnorm.terminal import shortened
from addnorm.text.bleu import translation_scores

Findings = dict[str, Any]

_MISTAKES, _CELLS, _LONGEST_CELL, _POINTS, _BINS = 12, 8, 300, 1000, 10
_MATRIX_CLASSES, _CONFUSIONS, _REASONS, _LONGEST_ID, _COVERAGE = 10, 10, 3, 64, 0.9


def _id_column(table: Table, used: Collection[str]) -> str | None:
    """Return the first column that the model does not use, and that has a different short value in every row."""
    taken = {match_name(name, table.columns) for name in used}
    for name in (name for name in table.columns if name not in taken):
        cells = table.strings(name)
        if not cells.has_nulls() and cells.is_unique().all() and (cells.str.len_chars() <= _LONGEST_ID).all():
            return name
    return None


def _example(table: Table, columns: Sequence[str], one: ScoredPrediction, id_column: str | None) -> dict[str, Any]:
    row = table.take(np.array([one.row]))
    return {
        "place": table.where(one.row),
        "id": id_column and [id_column, row.strings(id_column)[0]],
        "cells": [[name, shortened(row.texts(name)[0], _LONGEST_CELL)] for name in columns[:_CELLS]],
        **{name: shortened(getattr(one, name), _LONGEST_CELL) for name in ("given", "predicted")},
        "confidence": one.confidence,
    }


def _confusions(scored: Sequence[ScoredPrediction]) -> Findings:
    """Return the commonest confusions and, if there are few classes, the whole confusion matrix."""
    names = [name for name, _ in Counter(name for one in scored for name in (one.given, one.predicted)).most_common()]
    counts: Counter[tuple[str | None, str | None]] = Counter((one.given, one.predicted) for one in scored)
    wrong = Counter((one.given, one.predicted) for one in scored if not one.is_right)
    pairs = [[*pair, count] for pair, count in wrong.most_common(_CONFUSIONS)]
    found: Findings = {"confusions": {"pairs": pairs, "total": wrong.total()}}
    if len(names) <= _MATRIX_CLASSES:
        found["confusion"] = {"names": names, "counts": [[counts[a, b] for b in names] for a in names]}
    return found


def _reasons(predictor: Predictor, table: Table, predictions: Array, rows: Sequence[int]) -> list[dict[str, Any]]:
    """Return, for each of a table model's `rows`, the columns that moved its prediction most."""
    if not rows or text_columns(predictor.preprocessor.columns):
        return [{} for _ in rows]
    chosen = np.array(rows)
    explained = explanation_columns(predictor, table.take(chosen), predictions[chosen], None)[0]
    return [{"reasons": [[one["input"], one["amount"]] for one in row[:_REASONS]]} for row in explained.to_list()]


def _calibration(scored: Sequence[ScoredPrediction]) -> list[list[float]]:
    """Return the mean confidence, accuracy and size of each bin of a calibration curve with equal-sized bins."""
    pairs = np.array(
        sorted(((j.confidence, j.is_right) for j in scored if j.confidence is not None), key=lambda p: p[0])
    )
    bins = np.array_split(pairs, int(np.clip(len(pairs) // 20, 1, _BINS)))
    return [[*part.mean(axis=0).tolist(), len(part)] for part in bins if len(part)]


def _importances(
    predictor: Predictor, task: RowTask, table: Table, ranked: Sequence[ScoredPrediction], seconds: float
) -> Findings:
    found: Findings = {}
    if len(predictor.columns) > 1:
        found["columns"] = column_importance(predictor, task, table, seconds)
    if "text" in predictor.preprocessor.columns.values():
        is_short = short_enough(predictor, table)
        short = [one for one in ranked if is_short[one.row]]
        right = list({one.predicted: one for one in reversed(short) if one.is_right}.values())[:2]
        wrong = [one for one in short if not one.is_right][: 4 - len(right)]
        chosen = {one.row: one for one in [*right[:1], *wrong[:1], *right, *wrong]}
        effects = word_importance(predictor, table, list(chosen), seconds)
        found["words"] = [
            {**_example(table, others, chosen[row], None), "pieces": pieces} for row, others, pieces in effects
        ]
    return found


def examine_rows(
    predictor: Predictor,
    spec: NetworkSpec,
    table: Table,
    predictions: Array,
    baselines: Sequence[Baseline],
    seconds: float,
    tune: bool,
) -> Findings:
    """Return the findings for labelled rows. Column importance and word importance each get `seconds` of time."""
    task = predictor.task
    with collect(muted=True):
        truth = task.encode(table)
        errors = task.row_errors(predictions, truth)
        cells = table.texts(task.target)
        scored = [
            j._replace(given=cells[j.row]) if j.given is None else j
            for j in task.scored_predictions(predictions, truth)
        ]
        ranked = sorted(scored, key=lambda one: (-(one.confidence or 0), -errors[one.row]))
        found = score_rows(intervals.Scored(task, predictions, truth), baselines, tune=tune)
        if task.target_type == "number":
            found["residuals"] = np.random.default_rng(0).permutation(np.c_[truth, predictions])[:_POINTS].tolist()
        elif task.target_type == "category":
            found |= _confusions(scored)
        if isinstance(task, RowTask):
            found |= _importances(predictor, task, table, ranked, seconds)
        with suppress(AddnormError):  # The model has no calibration, or too few rows in it.
            found["coverage"] = measure_coverage(task, spec, table, predictions, truth, _COVERAGE)
        wrong = [one for one in ranked if not one.is_right][:_MISTAKES]
        reasons = _reasons(predictor, table, predictions, [one.row for one in wrong])
    shown = [name for name, _ in (found.get("columns") or {}).get("rises", [])] or predictor.columns
    id_column = _id_column(table, [*predictor.columns, *task.schema.targets])
    mistakes = [
        _example(table, list(dict.fromkeys([*dict(why.get("reasons", [])), *shown])), one, id_column) | why
        for one, why in zip(wrong, reasons, strict=True)
    ]
    return {**found, "calibration": _calibration(scored), "mistakes": mistakes}


def examine_translations(table: Table, sides: tuple[str, str], outputs: Sequence[str], task: Translate) -> Findings:
    references, chrf = table.strings(sides[1]).to_list(), CHRF()

    def chrf_of(rows: Sequence[int] | Array) -> float:
        return chrf.corpus_score([outputs[row] for row in rows], [[references[row] for row in rows]]).score

    wrong = [row for row in range(len(table)) if outputs[row] != references[row]]
    wrong.sort(key=lambda row: chrf_of([row]))
    id_column = _id_column(table, sides)
    scored = (ScoredPrediction(row, references[row], outputs[row], None, False) for row in wrong[:_MISTAKES])
    return {
        "rows": len(table),
        **translation_scores(outputs, references, task.bleu_tokenizer),
        "headline": task.headline,
        "interval": intervals.batch_means_interval(chrf_of, len(table), 100),
        "mistakes": [_example(table, sides[:1], one, id_column) for one in scored],
    }


def examine_corpus(scores: Mapping[str, Any], rows: int) -> Findings:
    """Return the findings for pre-training scores. The interval counts examples, not tokens, so it errs wide."""
    metrics = scores["metrics"]
    headline = "mlm_accuracy" if "mlm_accuracy" in metrics else "nsp_accuracy"
    interval = intervals.wilson_interval(metrics[headline], rows if headline == "mlm_accuracy" else scores["pairs"])
    return {
        "rows": rows,
        "metrics": metrics,
        "headline": headline,
        "interval": interval,
        "baselines": scores["baselines"],
    }


def from_summary(summary: Mapping[str, Any]) -> Findings:
    """Return the findings that a model's summary alone provides, for a report that has no rows to examine."""
    scores = {name: summary[name] for name in ("metrics", "headline", "classes", "types") if name in summary}
    return {"rows": summary["recipe"]["valid_rows"], **scores, "is_bare": True}
