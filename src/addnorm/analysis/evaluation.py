"""Scoring a model on labelled rows, with an interval, beside its baselines or another model on the same rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from addnorm.analysis.intervals import Scored, lead, score_interval
from addnorm.analysis.reference import Reference
from addnorm.analysis.summaries import prediction_table, summarise_column, summarise_columns
from addnorm.core.arrays import Array, Floats
from addnorm.core.errors import ModelError
from addnorm.core.messages import message
from addnorm.core.notices import collect, notify
from addnorm.data.io.table import Rows, Table, plain_name
from addnorm.methods.neural.spec import NetworkSpec
from addnorm.methods.predictor import Predictor
from addnorm.tasks.base.labelled import LabelledTask
from addnorm.tasks.base.row import RowTask, linear_description
from addnorm.tasks.base.task import Baseline
from addnorm.tasks.classify import Classify

_FEWEST_NEW_ROWS = 20
_ABOUT_NEW_ROWS = ("leads", "coverage", "deciles", "calibration")


def make_reference(
    task: LabelledTask,
    spec: NetworkSpec,
    table: Table,
    predictions: Array | None,
    constant: Floats | None,
    baselines: Sequence[Baseline],
    inherited: Reference | None,
) -> Reference:
    """Return what a model keeps of its training `table`.

    `predictions` are those for the validation rows. `inherited` is the reference of the model that this one continues.
    """
    columns = spec.preprocessor.columns
    predicted = None
    if isinstance(task, RowTask) and predictions is not None:
        rows, kind = prediction_table(task.decode(predictions)[0])
        predicted = summarise_column(rows, "prediction", kind)
    return replace(
        Reference.of_rows(table, columns, inherited),
        columns=summarise_columns(table, columns),
        prediction=predicted,
        constant=None if constant is None else constant.tolist(),
        linear=next((one.model for one in baselines if one.model), None),
    )


def rows_to_score(table: Table, *models: tuple[NetworkSpec, Mapping[str, str]]) -> tuple[Table, bool]:
    """Return the rows that none of the models trained on, and False; or, if too few are left, all the rows and True.

    Each model is given as its spec and the types of its input columns, under the table's names for them.
    """
    rows = np.arange(len(table))
    for spec, columns in models:
        if spec.reference and (new := spec.reference.new_rows(spec.reference.checksums(table, columns))) is not None:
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


def saved_baselines(task: LabelledTask, spec: NetworkSpec, table: Table) -> list[Baseline]:
    """Return the predictions for these rows of the baselines that were saved with the model."""
    reference, baselines = spec.reference, []
    if not isinstance(task, RowTask):
        return []
    if reference and reference.constant:
        baselines.append(task.constant_baseline(np.array(reference.constant), len(table)))
    if linear := spec.cascade.ngrams if spec.cascade else reference and reference.linear:
        description = linear_description(None, 0, ngrams=spec.cascade is not None)
        baselines.append(Baseline("linear", description, task.activate(linear.outputs(table))))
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




def compare_models(ours: Scored, other: Predictor, table: Table, name: str) -> dict[str, Any]:
    """Score another model on the same rows, and say whether the difference is beyond chance."""
    task, target = ours.task, ours.task.target
    if type(other.task) is not type(task):
        raise ModelError(f"{name} has the task {other.task.name}, and this model {task.name}. Give two of one kind.")
    if plain_name(other.task.target) != plain_name(target):
        notify(message("other-target", name=name, theirs=other.task.target, ours=target))
    their_task = replace(other.task, target=target)
    if isinstance(task, Classify) and isinstance(their_task, Classify):
        if task.classes == their_task.classes:
            their_task = _DecidedByOther(
                **{one.name: getattr(task, one.name) for one in fields(task)}, other=their_task
            )
        elif task.metric in ("cost", "pr_auc", "roc_auc"):
            raise ModelError(f"{name} has other classes, so it has no {task.metric} like this model's. Give another.")
    with collect(muted=True):
        predictions, truth = other.predictions(table), their_task.encode(table)
    theirs = Scored(their_task, predictions, truth)
    gap, margin = lead(ours, theirs)
    verdict = "same" if not abs(gap) > margin else "better" if gap > 0 else "worse"
    found = {"model": name, "metrics": theirs.metrics(), "lead": gap, "margin": margin if margin < np.inf else None}
    return {**found, "verdict": verdict}
