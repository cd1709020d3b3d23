"""`audit`: ranking a table's rows by how likely their labels are wrong, from out-of-fold predictions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from addnorm.core.config import Settings, chosen_language
from addnorm.core.errors import ConfigError, DataError, listing
from addnorm.core.messages import message
from addnorm.core.notices import collect, notify, omitting
from addnorm.core.progress import verbosity
from addnorm.data.io.read import Data, read_table
from addnorm.data.io.results import Results
from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular.totals import without_totals
from addnorm.methods.auditing import audit_predictions
from addnorm.methods.baselines import constant_baseline
from addnorm.pipeline.choose import make_source
from addnorm.tasks.base.row import RowTask
from addnorm.tasks.choice import choose_task
from addnorm.tasks.problem.labelled import LabelledProblem
from addnorm.train.hardware import Hardware, training_scope
from addnorm.train.run import Run

_SETTINGS = (
    *("target", "task", "ignore", "types", "day_first", "base", "quality", "seed", "device", "lang"),
    *("split", "split_by_group", "split_by_time"),
)
_FEWEST_ROWS = 20
_ABOUT_VALIDATION = ("valid-few-rare-rows", "split-new-class")  # An audit reports no such score.


def _given(task: RowTask, raw: Table, labelled: Table, rows: Rows) -> pl.Series:
    """Return the labels as the user wrote them, or joined if each has a column of its own."""
    if len(task.schema.targets) == 1:
        return raw.raw(task.target).gather(rows)
    return pl.Series(["|".join(labels) for labels in labelled.values(task.target)])


def audit_rows(data: Data, given: Mapping[str, Any]) -> tuple[Results, dict[str, Any]]:
    """Return every labelled row, the likeliest wrong label first, and facts about the model that judged them."""
    settings = Settings.for_inference(given, *_SETTINGS)
    raw = read_table(data, settings, [*filter(None, [settings.target]), *settings.target_parts])
    kind, reason = choose_task(table := without_totals(raw, settings), settings)
    if not issubclass(kind, RowTask):
        raise ConfigError(message("run-audit-task", task=kind.name))
    run = Run(Hardware.choose(settings.device, "auto"))
    with omitting(*_ABOUT_VALIDATION):
        problem = LabelledProblem.of(make_source(data, table, None, settings, on_cpu=True), kind, reason)
    task, table, truth = problem.row_task, problem.train.whole, problem.train.truth
    if settings.base and not (problem.text_columns or problem.earlier):
        notify(message("unused-settings-table", settings=listing(["base"])))
    if len(table) < _FEWEST_ROWS:
        raise DataError(message("run-audit-too-few-rows", source=table.source, rows=len(table), least=_FEWEST_ROWS))
    with training_scope(run.hardware.device):
        predictions = audit_predictions(problem, run)
    metrics = task.score(predictions, truth)
    constant = constant_baseline(task, task.initial_bias(truth), len(table)).predictions
    if task.mean_loss(metrics) > 0.95 * task.mean_loss(task.score(constant, truth)):
        notify(message("audit-weak-model", target=task.target))
    scores, rows = task.suspicion(predictions, truth), raw.rows_of(table)
    order = np.argsort(-scores, kind="stable")
    added = [_given(task, raw, table, rows).alias("given"), task.decode(predictions)[0].alias("suggested")]
    added = [column.gather(order) for column in [*added, pl.Series("score", scores)]]
    shown = raw.take(rows[order]).without([raw.find(name, "to audit") for name in task.schema.targets])
    return Results(shown, added, [pl.Series("row", rows[order] + 1)]), {"task": task.name, "metrics": metrics}


def audit(
    data: Data, target: str | Sequence[str] | None = None, *, verbose: bool = True, **settings: Any
) -> pl.DataFrame:
    """Return the labelled rows, the likeliest wrong label first, with `row`, `given`, `suggested` and `score`."""
    with chosen_language(settings.get("lang")), collect(), verbosity(verbose):
        return audit_rows(data, {"target": target, **settings})[0].frame
