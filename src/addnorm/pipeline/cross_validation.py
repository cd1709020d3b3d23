"""`fit --folds`: a cross-validated score, from one whole run on the other rows of each fold."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from addnorm.errors import ConfigError, DataError
from addnorm.inputs.datasets import Dataset, LabelledDataset
from addnorm.messages import translate
from addnorm.model import Model
from addnorm.notices import collect
from addnorm.pipeline.plan import Plan
from addnorm.pipeline.run import Request
from addnorm.pipeline.training import hardware_for
from addnorm.progress import inform
from addnorm.tabular.split import group_numbers, stratified_folds
from addnorm.tasks.base.labelled import LabelledTask
from addnorm.terminal import number
from addnorm.text.checksums import text_checksums
from addnorm.train.distributed import current_context


def with_cross_validation(plan: Plan, dataset: Dataset, run: Callable[[Request], Model | None]) -> Plan:
    """Return the plan with `cross_validation` among its facts. Equal rows, or those of one group, share a fold."""
    task, settings, columns = plan.task, plan.settings, plan.spec.preprocessor.columns
    if not (isinstance(task, LabelledTask) and isinstance(dataset, LabelledDataset) and settings.folds):
        return plan
    if current_context().size > 1 or plan.spec.continues:
        raise ConfigError("--folds cannot be used with several processes, or to go on from a model. Leave it out.")
    table, count, group = dataset.train.whole, settings.folds, settings.split_by_group or task.schema.group
    groups = group_numbers(table, group) if group else text_checksums(table, list(columns))
    if (distinct := len(np.unique(groups))) < 2 * count:
        raise DataError(
            f"{table.source} has {distinct} different rows or groups, too few for {count} folds. Lower --folds."
        )
    folds = stratified_folds(strata := task.strata(table), groups, count, settings.seed)
    if task.metric in ("pr_auc", "roc_auc") and any(np.ptp(strata[folds == fold]) == 0 for fold in range(count)):
        raise DataError(
            f"{table.source} has too few rows of the rarer class for each of {count} folds to get one, which "
            f"{task.metric} needs. Lower --folds."
        )
    given = {**settings.given(), "folds": None, "task": task.name, "target": task.target, "metric": settings.metric}
    if not task.names_its_inputs:
        unused = [name for name in table.columns if name not in (*columns, task.target, settings.weight, group)]
        given |= {"types": dict(columns), "ignore": unused}
    if budget := settings.budget(on_cpu=hardware_for(plan).device.type == "cpu"):
        given["time"] = budget / (count + 1) if settings.time or "text" in columns.values() else None
    each = []
    for fold in range(count):
        with collect(muted=True):
            model = run(Request(table.take(np.flatnonzero(folds != fold)), given, verbose=False))
            assert model and model.predictor
            held_out, own = table.take(np.flatnonzero(folds == fold)), model.predictor.task
            each.append(own.score(model.predictor.predictions(held_out), own.encode(held_out)))
        name = task.main_metric(each[-1])
        inform(translate("fold-scored", fold=fold + 1, count=count, metric=name, score=number(each[-1][name])))
    names = [name for name in each[0] if all(name in one for one in each)]
    means = {name: float(np.mean([one[name] for one in each])) for name in names}
    name = task.main_metric(means)
    scores = [one[name] for one in each]
    found = {"folds": count, "metric": name, "metrics": means, "scores": scores, "std": float(np.std(scores, ddof=1))}
    return replace(plan, facts=plan.facts | {"cross_validation": found})
