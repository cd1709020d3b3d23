"""`fit --folds`: a cross-validated score, from one whole run on the other rows of each fold."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from addnorm.core.errors import ConfigError, DataError
from addnorm.core.messages import translate
from addnorm.core.notices import collect
from addnorm.core.progress import inform
from addnorm.core.terminal import number
from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular.split import stratified_folds
from addnorm.methods.neural.examples import Dataset, LabelledDataset
from addnorm.model import Model
from addnorm.pipeline.plan import Plan
from addnorm.pipeline.run import Request
from addnorm.tasks.base.labelled import LabelledTask
from addnorm.train.distributed import current_context


def _folds(table: Table, task: LabelledTask, count: int, seed: int, by_time: bool) -> list[tuple[Rows, Rows]]:
    """Return each fold's training and test rows. By time, a fold trains only on the rows before its own."""
    strata, groups = task.strata(table), np.arange(len(table)) if table.groups is None else table.groups
    if (distinct := len(np.unique(groups))) < (count + 1 if by_time else 2 * count):
        raise DataError(
            f"{table.source} has {distinct} different rows, groups or times, too few for {count} folds. Lower --folds."
        )
    if by_time:  # The earlier half is never scored: a model of so few rows would say little about the final one.
        starts = np.linspace(min(distinct // 2, distinct - count), distinct, count + 1).astype(int)
        masks = [(groups < start, (groups >= start) & (groups < end)) for start, end in pairwise(starts)]
    else:
        folds = stratified_folds(strata, groups, count, seed)
        masks = [(folds != fold, folds == fold) for fold in range(count)]
    if task.metric in ("pr_auc", "roc_auc") and any(np.ptp(strata[test]) == 0 for _, test in masks):
        raise DataError(
            f"{table.source} has too few rows of the rarer class for each of {count} folds to get one, which "
            f"{task.metric} needs. Lower --folds."
        )
    return [(np.flatnonzero(train), np.flatnonzero(test)) for train, test in masks]


def with_cross_validation(plan: Plan, dataset: Dataset, run: Callable[[Request], Model | None]) -> Plan:
    """Return the plan with `cross_validation` among its facts. The folds keep groups and times as the split does."""
    task, settings, columns = plan.task, plan.settings, plan.spec.preprocessor.columns
    if not (isinstance(task, LabelledTask) and isinstance(dataset, LabelledDataset) and settings.folds):
        return plan
    if current_context().size > 1 or plan.spec.continues:
        raise ConfigError("--folds cannot be used with several processes, or to go on from a model. Leave it out.")
    table, count, group = dataset.train.whole, settings.folds, settings.split_by_group or task.schema.group
    folds = _folds(table, task, count, settings.seed, "by_time" in plan.facts)
    given = {**settings.given(), "folds": None, "task": task.name, "target": task.target, "metric": settings.metric}
    if not task.names_its_inputs:
        unused = [name for name in table.columns if name not in (*columns, task.target, settings.weight, group)]
        given |= {"types": dict(columns), "ignore": unused}
    given["time"], each = settings.time and settings.time / (count + 1), []
    for fold, (train, test) in enumerate(folds):
        with collect(muted=True):
            model = run(Request(table.take(train), given, verbose=False))
            assert model and model.predictor
            held_out, own = table.take(test), model.predictor.task
            each.append(own.score(model.predictor.predictions(held_out), own.encode(held_out)))
        name = task.main_metric(each[-1])
        inform(translate("fold-scored", fold=fold + 1, count=count, metric=name, score=number(each[-1][name])))
    names = [name for name in each[0] if all(name in one for one in each)]
    means = {name: float(np.mean([one[name] for one in each])) for name in names}
    name = task.main_metric(means)
    scores = [one[name] for one in each]
    found = {"folds": count, "metric": name, "metrics": means, "scores": scores, "std": float(np.std(scores, ddof=1))}
    return replace(plan, facts=plan.facts | {"cross_validation": found})
