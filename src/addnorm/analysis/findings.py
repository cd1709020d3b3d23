"""Error analysis for the HTML report, as plain data. The report embeds a copy, so that it can be redrawn."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sacrebleu.metrics.chrf import CHRF

from addnorm.analysis import intervals
from addnorm.analysis.evaluation import score_rows
from addnorm.analysis.importance import column_importance, short_enough, word_importance
from addnorm.inputs.base import Array
from addnorm.io.table import Table
from addnorm.notices import collect
from addnorm.predictor import Predictor
from addnorm.tasks.base.row import RowTask
from addnorm.tasks.base.task import Baseline, ScoredPrediction
from addnorm.tasks.translate import Translate
from addnorm.terminal import shortened
from addnorm.text.bleu import translation_scores

Findings = dict[str, Any]

_MISTAKES, _CELLS, _LONGEST_CELL, _CLASSES, _POINTS, _BINS = 12, 8, 300, 12, 1000, 10


def _example(table: Table, columns: Sequence[str], one: ScoredPrediction) -> dict[str, Any]:
    row = table.take(np.array([one.row]))
    cells = [[name, shortened(row.texts(name)[0], _LONGEST_CELL)] for name in columns[:_CELLS]]
    labels = {name: shortened(getattr(one, name), _LONGEST_CELL) for name in ("given", "predicted")}
    return {"place": table.place(one.row), "cells": cells, **labels, "confidence": one.confidence}


def _confusion(scored: Sequence[ScoredPrediction]) -> dict[str, Any]:
    sizes = Counter(name for one in scored for name in (one.given, one.predicted))
    names = [name for name, _ in sizes.most_common(_CLASSES)]
    counts: Counter[tuple[str | None, str | None]] = Counter((one.given, one.predicted) for one in scored)
    return {"names": names, "counts": [[counts[a, b] for b in names] for a in names], "is_cut": len(sizes) > _CLASSES}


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
        found["words"] = [{**_example(table, others, chosen[row]), "pieces": pieces} for row, others, pieces in effects]
    return found


def examine_rows(
    predictor: Predictor, table: Table, predictions: Array, baselines: Sequence[Baseline], seconds: float, tune: bool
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
            found["confusion"] = _confusion(scored)
        if isinstance(task, RowTask):
            found |= _importances(predictor, task, table, ranked, seconds)
    shown = [name for name, _ in (found.get("columns") or {}).get("rises", [])] or predictor.columns
    mistakes = [_example(table, shown, one) for one in [one for one in ranked if not one.is_right][:_MISTAKES]]
    return {**found, "calibration": _calibration(scored), "mistakes": mistakes}


def examine_translations(table: Table, sides: tuple[str, str], outputs: Sequence[str], task: Translate) -> Findings:
    references, chrf = table.strings(sides[1]).to_list(), CHRF()

    def chrf_of(rows: Sequence[int] | Array) -> float:
        return chrf.corpus_score([outputs[row] for row in rows], [[references[row] for row in rows]]).score

    wrong = [row for row in range(len(table)) if outputs[row] != references[row]]
    wrong.sort(key=lambda row: chrf_of([row]))
    scored = (ScoredPrediction(row, references[row], outputs[row], None, False) for row in wrong[:_MISTAKES])
    return {
        "rows": len(table),
        **translation_scores(outputs, references, task.bleu_tokenizer),
        "headline": task.headline,
        "interval": intervals.batch_means_interval(chrf_of, len(table), 100),
        "mistakes": [_example(table, sides[:1], one) for one in scored],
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
