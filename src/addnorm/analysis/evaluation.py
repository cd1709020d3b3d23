"""Scoring a model on labelled rows, with an interval, beside its baselines or another model on the same rows."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from addnorm.analysis.intervals import Scored, lead, score_interval
from addnorm.analysis.reference import Reference
from addnorm.analysis.summaries import prediction_table, summarise_column, summarise_columns
from addnorm.core.arrays import Array
from addnorm.core.errors import ModelError
from addnorm.core.messages import message
from addnorm.core.notices import collect, notify
from addnorm.core.progress import verbosity
from addnorm.data.io.table import Table, plain_name
from addnorm.data.text.seen import TrainingRecord
from addnorm.methods.base import Baseline
from addnorm.methods.baselines import constant_baseline, linear_description
from addnorm.methods.predictor import LabelledPredictor
from addnorm.tasks.base.row import RowTask

_FEWEST_NEW_ROWS = 20
_ABOUT_NEW_ROWS = ("leads", "coverage", "deciles", "calibration", "by_precision", "accepted", "accepted_parent")


def make_reference(
    predictor: LabelledPredictor,
    table: Table,
    record: TrainingRecord,
    predictions: Array | None,
    baselines: Sequence[Baseline],
) -> Reference:
    """Return what a model keeps of its training `table`. `predictions` are those for the validation rows."""
    predicted, kept = None, {name: value for one in baselines for name, value in one.kept.items()}
    if predictions is not None and not predictor.task.names_its_inputs:
        rows, kind = prediction_table(predictor.task.decode(predictions)[0])
        predicted = summarise_column(rows, "prediction", kind)
    return Reference(columns=summarise_columns(table, predictor.columns), prediction=predicted, **kept, **vars(record))


def rows_to_score(table: Table, *models: tuple[TrainingRecord | None, Mapping[str, str]]) -> tuple[Table, bool]:
    """Return the rows that none of the models trained on, and False; or, if too few are left, all the rows and True.

    Each model is given as its record and the types of its input columns, under the table's names for them.
    """
    rows = np.arange(len(table))
    for record, columns in models:
        if record and (new := record.new_rows(record.checksums(table, columns))) is not None:
            rows = np.intersect1d(rows, new)
    if len(rows) == len(table):
        return table, False
    if len(rows) < _FEWEST_NEW_ROWS:
        return table, True
    notify(message("rows-seen-in-training", source=table.source, count=len(rows), total=len(table)))
    return table.take(rows), False


def as_training_scores(found: dict[str, Any]) -> dict[str, Any]:
    """Mark scores as those of training rows, and drop all that would say what to expect of new rows."""
    kept = {name: value for name, value in found.items() if name not in _ABOUT_NEW_ROWS}
    if "against" in found:
        kept["against"] = {**found["against"], "lead": None, "margin": None, "verdict": "unknown"}
    return {**kept, "interval": None, "not_beaten": [], "on_training_rows": True}


def saved_baselines(predictor: LabelledPredictor, reference: Reference | None, table: Table) -> list[Baseline]:
    """Return the predictions for these rows of the baselines that were saved with the model."""
    task, baselines = cast(RowTask, predictor.task), []  # No other task keeps any.
    if reference and reference.constant:
        baselines.append(constant_baseline(task, np.array(reference.constant), len(table)))
    if predictor.has_efforts:
        with verbosity(False):
            predictions = predictor.at_effort("low").predictions(table)
        baselines.append(Baseline("linear", linear_description(ngrams=True), predictions))
    elif reference and reference.linear:
        predictions = task.activate(reference.linear.outputs(table))
        baselines.append(Baseline("linear", linear_description(ngrams=False), predictions))
    return baselines


def score_rows(scored: Scored, baselines: Sequence[Baseline], *, tune: bool = False) -> dict[str, Any]:
    """Return the scores, the interval and the baselines' scores. `tune` fits their thresholds to these rows."""
    (task, predictions, truth, _), metrics = scored, scored.metrics()
    theirs = {}
    for name, description, guesses, _ in baselines:
        own = task.tuned(guesses[: len(truth)], truth) if tune else task
        theirs[name] = description, Scored(own, guesses[: len(truth)], truth)
    scores = {name: one.metrics() for name, (_, one) in theirs.items()}
    described = {name: {"description": text, "metrics": scores[name]} for name, (text, _) in theirs.items()}
    errors = {name: task.error(one) for name, one in scores.items()}
    found = {
        "rows": len(truth),
        "metrics": metrics,
        **task.details(predictions, truth),
        "headline": task.main_metric(metrics),
        "interval": score_interval(scored),
        "baselines": described,
        "not_beaten": [name for name, error in errors.items() if error <= task.error(metrics)],
    }
    if errors:
        gap, margin = lead(scored, theirs[min(errors, key=errors.__getitem__)][1])
        found["leads"] = bool(gap > margin)
    return found


def compare_models(ours: Scored, other: LabelledPredictor, table: Table) -> dict[str, Any]:
    """Score another model on the same rows, and say whether the difference is beyond chance."""
    task, target, name = ours.task, ours.task.target, other.name
    if other.task.name != task.name:
        raise ModelError(message("compare-other-task", name=name, theirs=other.task.name, ours=task.name))
    if plain_name(other.task.target) != plain_name(target):
        notify(message("other-target", name=name, theirs=other.task.target, ours=target))
    their_task = task.judging(other.task, name)
    with collect(muted=True):
        predictions, truth = other.predictions(table), their_task.encode(table)
    theirs = Scored(their_task, predictions, truth)
    gap, margin = lead(ours, theirs)
    verdict = "same" if not abs(gap) > margin else "better" if gap > 0 else "worse"
    found = {"model": name, "metrics": theirs.metrics(), "lead": gap, "margin": margin if margin < np.inf else None}
    return {**found, "verdict": verdict}
