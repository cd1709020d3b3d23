"""Error analysis for the HTML report, as plain data. The report embeds a copy, so that it can be redrawn."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

import numpy as np

from addnorm.analysis import intervals
from addnorm.analysis.conformal import Conformal
from addnorm.analysis.coverage import covering
from addnorm.analysis.evaluation import score_rows
from addnorm.analysis.explanations import explanation_columns
from addnorm.analysis.importance import column_importance, short_enough, word_importance
from addnorm.analysis.marks import marked_quotation
from addnorm.analysis.quoting import Quoter
from addnorm.core.arrays import Array
from addnorm.core.config import Settings
from addnorm.core.errors import AddnormError
from addnorm.core.libraries import sacrebleu
from addnorm.core.notices import collect
from addnorm.core.terminal import shortened
from addnorm.data.io.numbers import SCALES
from addnorm.data.io.table import Table, plain_name
from addnorm.data.text.ngram_features import text_columns
from addnorm.methods.base import Baseline
from addnorm.methods.predictor import LabelledPredictor
from addnorm.tasks.base.row import RowTask
from addnorm.tasks.base.task import ScoredPrediction
from addnorm.tasks.bleu import translation_scores
from addnorm.tasks.classify import Classify
from addnorm.tasks.regress import Regress
from addnorm.tasks.translate import Translate

Findings = dict[str, Any]

_MISTAKES, _CELLS, _LONGEST_CELL, _POINTS, _BINS = 12, 8, 300, 1000, 10
_MATRIX_CLASSES, _CONFUSIONS, _REASONS, _COVERAGE = 10, 10, 3, 0.9


def _example(table: Table, columns: Sequence[str], one: ScoredPrediction) -> dict[str, Any]:
    row = table.take(np.array([one.row]))
    return {
        "place": table.where(one.row),
        "cells": [[name, shortened(row.texts(name)[0], _LONGEST_CELL)] for name in columns[:_CELLS]],
        **{name: shortened(getattr(one, name), _LONGEST_CELL) for name in ("given", "predicted")},
        "confidence": one.confidence,
    }


def _hide_rare(
    examples: list[dict[str, Any]], quoter: Quoter, types: Mapping[str, str], answers_in: Sequence[str]
) -> None:
    """Take out of the examples what few rows have. `answers_in` names the columns that their answers are texts of."""
    for name, kind in types.items():
        cells = [cell for one in examples for cell in one["cells"] if plain_name(cell[0]) == plain_name(name)]
        if cells and kind not in ("number", "date"):
            texts = [text for _, text in cells]
            hidden = quoter.categories(name, texts) if kind == "category" else quoter.texts([name], texts)
            for cell, text in zip(cells, hidden, strict=True):
                cell[1] = text
    for key in ("given", "predicted") if answers_in and examples else ():
        for one, text in zip(examples, quoter.texts(answers_in, [one[key] for one in examples]), strict=True):
            one[key] = text
    if explained := [one for one in examples if "pieces" in one]:
        texts = [[piece for piece, _ in one["pieces"]] for one in explained]
        for one, pieces in zip(explained, quoter.pieces(text_columns(types), texts), strict=True):
            one["pieces"] = [(piece, effect) for piece, (_, effect) in zip(pieces, one["pieces"], strict=True)]


def quoted_rows(predictor: LabelledPredictor, table: Table, rows: Sequence[ScoredPrediction]) -> list[dict[str, Any]]:
    """Return some rows as the report shows them, without what few rows have."""
    examples = [_example(table, list(predictor.columns), one) for one in rows]
    _hide_rare(examples, Quoter.of(table), predictor.columns, [])
    return examples


def target_unit(task: Any) -> Findings:
    """Return how a target of numbers was written, if not as plain numbers."""
    if task.name != Regress.name or not (task.multiplier or task.unit or task.currency):
        return {}
    mark = task.multiplier or ""
    prefix, after = ("", task.currency) if task.currency.isalpha() else (task.currency, "")
    return {"unit": {"prefix": prefix, "suffix": mark + after + task.unit, "scale": SCALES[mark]}}


def _decision(task: Any, predictions: Array, truth: Array) -> Findings:
    """Return the rule of a model that decides by costs or by a threshold, and what it does on these rows."""
    if task.name != Classify.name or not (task.costs or task.threshold):
        return {}
    chosen, rule = task.decide(predictions), dict[str, Any]()
    if (positive := task.positive) is not None:
        flagged, true = chosen == positive, truth == positive
        counts = {"caught": flagged & true, "positives": true, "flagged": flagged}
        rule = {"positive": task.classes[positive], **{name: int(mask.sum()) for name, mask in counts.items()}}
        if task.threshold or len(task.classes) == 2:
            rule["chance"] = task.threshold or task.costs[1 - positive] / sum(task.costs)
    if task.costs:
        stakes = np.append(task.costs, 1)[truth]
        constants = [float(stakes[truth != place].sum()) for place in range(len(task.classes))]
        rule |= {
            "costs": dict(zip(task.classes, task.costs, strict=True)),
            "total": float(stakes[chosen != truth].sum()),
        }
        rule |= {"constant": task.classes[np.argmin(constants)], "constant_total": min(constants)}
    return {"decision": rule}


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


def _reasons(
    predictor: LabelledPredictor, table: Table, predictions: Array, rows: Sequence[int]
) -> list[dict[str, Any]]:
    """Return, for each of a table model's `rows`, the columns that moved its prediction most."""
    if not rows or predictor.features is None or text_columns(predictor.columns):
        return [{} for _ in rows]
    chosen = np.array(rows)
    explained = explanation_columns(predictor, table.take(chosen), predictions[chosen], Settings())[0]
    return [{"reasons": [[one["input"], one["amount"]] for one in row[:_REASONS]]} for row in explained.to_list()]


def _calibration(scored: Sequence[ScoredPrediction]) -> list[list[float]]:
    """Return the mean confidence, accuracy and size of each bin of a calibration curve with equal-sized bins."""
    pairs = np.array(
        sorted(((j.confidence, j.is_right) for j in scored if j.confidence is not None), key=lambda p: p[0])
    )
    bins = np.array_split(pairs, int(np.clip(len(pairs) // 20, 1, _BINS)))
    return [[*part.mean(axis=0).tolist(), len(part)] for part in bins if len(part)]


def _importances(
    predictor: LabelledPredictor, task: RowTask, table: Table, ranked: Sequence[ScoredPrediction], seconds: float
) -> Findings:
    found: Findings = {}
    if len(predictor.columns) > 1:
        found["columns"] = column_importance(predictor, task, table, seconds)
    if "text" in predictor.columns.values():
        is_short = short_enough(predictor, table)
        short = [one for one in ranked if is_short[one.row]]
        right = list({one.predicted: one for one in reversed(short) if one.is_right}.values())[:2]
        wrong = [one for one in short if not one.is_right][: 4 - len(right)]
        chosen = {one.row: one for one in [*right[:1], *wrong[:1], *right, *wrong]}
        effects = word_importance(predictor, table, list(chosen), seconds)
        found["words"] = [{**_example(table, others, chosen[row]), "pieces": pieces} for row, others, pieces in effects]
    return found


def examine_rows(
    predictor: LabelledPredictor,
    conformal: Conformal | None,
    table: Table,
    predictions: Array,
    baselines: Sequence[Baseline],
    seconds: float,
    trained_on: Table | None = None,
) -> Findings:
    """Return the findings for labelled rows, which are the validation rows if `trained_on` gives the training table.

    Column importance and word importance each get `seconds` of time.
    """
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
        found = score_rows(
            intervals.Scored(task, predictions, truth, table.groups), baselines, tune=trained_on is not None
        )
        if task.target_type == "number":
            found["residuals"] = np.random.default_rng(0).permutation(np.c_[truth, predictions])[:_POINTS].tolist()
            found |= target_unit(task)
        elif task.target_type == "category":
            found |= _confusions(scored) | _decision(task, predictions, truth)
        if not task.names_its_inputs:
            found |= _importances(predictor, cast(RowTask, task), table, ranked, seconds)
        with suppress(AddnormError):  # The model has no calibration, or too few rows in it.
            found["coverage"] = covering(predictor, conformal, _COVERAGE).measure(table, predictions, truth)
        wrong = [one for one in ranked if not one.is_right][:_MISTAKES]
        reasons = _reasons(predictor, table, predictions, [one.row for one in wrong])
    shown = [name for name, _ in (found.get("columns") or {}).get("rises", [])] or list(predictor.columns)
    mistakes = [
        _example(table, list(dict.fromkeys([*dict(why.get("reasons", [])), *shown])), one) | why
        for one, why in zip(wrong, reasons, strict=True)
    ]
    types, quoter = predictor.columns, Quoter.of(trained_on or table)
    if task.target_type == "entities":
        texts = table.texts(shown[0])
        for one, mistake in zip(wrong, mistakes, strict=True):
            marks = {"given": truth[one.row], "predicted": predictions[one.row]}
            mistake["marks"] = marked_quotation(quoter, shown[0], texts[one.row], one.start, marks)
    answers_in = [*types, task.target] if task.names_its_inputs else []
    _hide_rare([*mistakes, *found.get("words", [])], quoter, types, answers_in)
    return {**found, "calibration": _calibration(scored), "mistakes": mistakes}


def _wrong_texts(
    table: Table, sides: Sequence[str], wrong: Iterable[ScoredPrediction], whole: Table
) -> list[dict[str, Any]]:
    """Return wrong answers to the texts of `sides[0]` as examples, without the words that are rare in `whole`."""
    mistakes = [_example(table, sides[:1], one) for one in wrong]
    _hide_rare(mistakes, Quoter.of(whole), {sides[0]: "text"}, sides[1:])
    return mistakes


def examine_translations(
    table: Table, sides: tuple[str, str], outputs: Sequence[str], task: Translate, trained_on: Table | None = None
) -> Findings:
    references, chrf = table.strings(sides[1]).to_list(), sacrebleu.CHRF()

    def chrf_of(rows: Sequence[int] | Array) -> float:
        return chrf.corpus_score([outputs[row] for row in rows], [[references[row] for row in rows]]).score

    wrong = [row for row in range(len(table)) if outputs[row] != references[row]]
    wrong.sort(key=lambda row: chrf_of([row]))
    scored = (ScoredPrediction(row, references[row], outputs[row], None, False) for row in wrong[:_MISTAKES])
    mistakes = _wrong_texts(table, sides, scored, trained_on or table)
    return {
        "rows": len(table),
        **translation_scores(outputs, references, task.bleu_tokenizer),
        "headline": task.headline,
        "interval": intervals.batch_means_interval(chrf_of, len(table), 100),
        "mistakes": mistakes,
    }


def wrong_matches(table: Table, sides: Sequence[str], wrong: Array, whole: Table) -> list[dict[str, Any]]:
    """Return the first of `Retrieval.mistakes` as examples, without the words that are rare in `whole`."""
    partners = table.texts(sides[1])
    scored = (ScoredPrediction(row, partners[row], rival, None, False) for row, rival in wrong[:_MISTAKES])
    return _wrong_texts(table, sides, scored, whole)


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


def validation_rows(summary: Mapping[str, Any]) -> int:
    """Return the number of rows that a model was scored on. A recipe may leave some of the validation rows out."""
    return summary.get("recipe", {}).get("valid_rows", summary["split"]["valid"])


def from_summary(summary: Mapping[str, Any]) -> Findings:
    """Return the findings that a model's summary alone provides, for a report that has no rows to examine."""
    scores = {name: summary[name] for name in ("metrics", "headline", "classes", "parents", "types") if name in summary}
    return {"rows": validation_rows(summary), **scores, "is_bare": True}
