"""`fit --folds`: a cross-validated score, from one whole run on the other rows of each fold."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, cast

import numpy as np

from addnorm.core.errors import ConfigError, DataError
from addnorm.core.messages import message, translate
from addnorm.core.notices import collect
from addnorm.core.progress import inform
from addnorm.core.terminal import number
from addnorm.data.io.table import Rows
from addnorm.model import Model
from addnorm.pipeline.attempt import Request
from addnorm.tasks.problem.base import Problem
from addnorm.tasks.problem.labelled import LabelledProblem
from addnorm.train.distributed import current_context


def _folds(problem: LabelledProblem, count: int) -> list[tuple[Rows, Rows]]:
    """Return each fold's training and test rows. By time, a fold trains only on the rows before its own."""
    table, task, strata, by_time = problem.train.whole, problem.task, problem.strata, problem.by_time
    groups = np.arange(len(table)) if table.groups is None else table.groups
    if (distinct := len(np.unique(groups))) < (count + 1 if by_time else 2 * count):
        raise DataError(message("run-too-few-rows-for-folds", source=table.source, distinct=distinct, count=count))
    if by_time:  # The earlier half is never scored: a model of so few rows would say little about the final one.
        starts = np.linspace(min(distinct // 2, distinct - count), distinct, count + 1).astype(int)
        masks = [(groups < start, (groups >= start) & (groups < end)) for start, end in pairwise(starts)]
    else:
        folds = problem.folds(np.arange(len(table)), count, problem.settings.seed)
        masks = [(folds != fold, folds == fold) for fold in range(count)]
    if task.metric in ("pr_auc", "roc_auc") and any(np.ptp(strata[test]) == 0 for _, test in masks):
        raise DataError(message("run-class-too-rare-for-folds", source=table.source, count=count, metric=task.metric))
    return [(np.flatnonzero(train), np.flatnonzero(test)) for train, test in masks]


def cross_validate(posed: Problem, run: Callable[[Request], Model | None]) -> dict[str, Any]:
    """Return the fact `cross_validation`, if it is asked for. The folds keep groups and times as the split does."""
    if not ((settings := posed.settings).folds and "folds" in posed.reads()):
        return {}
    problem = cast(LabelledProblem, posed)  # No other kind reads that setting.
    task, columns = problem.task, problem.columns
    if current_context().size > 1 or problem.earlier:
        raise ConfigError(message("run-folds-unavailable"))
    table, count, group = problem.train.whole, settings.folds, settings.split_by_group or task.schema.group
    folds = _folds(problem, count)
    given = {**settings.given(), "folds": None, "task": task.name, "target": task.target, "metric": settings.metric}
    if not task.names_its_inputs:
        unused = [name for name in table.columns if name not in (*columns, task.target, settings.weight, group)]
        given |= {"types": dict(columns), "ignore": unused}
    given["time"], each = settings.time and settings.time / (count + 1), []
    for fold, (train, test) in enumerate(folds):
        with collect(muted=True):
            model = run(Request(table.take(train), given, verbose=False))
            assert model and model.rows
            held_out, own = table.take(test), model.rows.predictor.task
            each.append(own.score(model.rows.predictor.predictions(held_out), own.encode(held_out)))
        name = task.main_metric(each[-1])
        inform(translate("fold-scored", fold=fold + 1, count=count, metric=name, score=number(each[-1][name])))
    names = [name for name in each[0] if all(name in one for one in each)]
    means = {name: float(np.mean([one[name] for one in each])) for name in names}
    name = task.main_metric(means)
    scores = [one[name] for one in each]
    found = {"folds": count, "metric": name, "metrics": means, "scores": scores, "std": float(np.std(scores, ddof=1))}
    return {"cross_validation": found}
