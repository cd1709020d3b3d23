"""`audit`: ranking a table's rows by how likely their labels are wrong, from out-of-fold predictions."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from addnorm.analysis.doubts import greatest_doubt, with_probabilities
from addnorm.core.config import Settings, chosen_language
from addnorm.core.errors import ConfigError, DataError, listing
from addnorm.core.messages import message
from addnorm.core.notices import collect, notify, omitting
from addnorm.core.progress import verbosity
from addnorm.data.io.read import Data, read_table
from addnorm.data.io.results import Results
from addnorm.data.io.table import Table
from addnorm.data.tabular.totals import without_totals
from addnorm.data.text.spans import listed_spans
from addnorm.methods.auditing import audit_entities, audit_predictions
from addnorm.methods.baselines import constant_baseline
from addnorm.pipeline.choose import make_source
from addnorm.tasks.base.row import RowTask
from addnorm.tasks.base.span import by_row
from addnorm.tasks.choice import choose_task, named_task
from addnorm.tasks.metrics import Metrics
from addnorm.tasks.problem.labelled import LabelledProblem
from addnorm.tasks.tag import Tag
from addnorm.train.hardware import Hardware, training_scope
from addnorm.train.run import Run

_SETTINGS = (
    *("target", "task", "ignore", "types", "day_first", "base", "quality", "seed", "device", "lang"),
    *("split", "split_by_group", "split_by_time", "span_ends", "tag_names"),
)
_FEWEST_ROWS = 20
_LEAST_F1 = 0.5  # A weaker model doubts more right entities than wrong ones, in any usable file.
_ABOUT_VALIDATION = ("valid-few-rare-rows", "split-new-class")  # An audit reports no such score.


class _Verdicts(NamedTuple):
    """What the models say of each labelled row."""

    columns: list[pl.Series]  # `given`, `suggested`, `score` and any more.
    metrics: Metrics
    readable: Sequence[pl.Series] = ()  # What a spreadsheet shows in place of some of the columns.


def _given(task: RowTask, raw: Table, labelled: Table) -> pl.Series:
    """Return the labels as the user wrote them, or joined if each has a column of its own."""
    if len(task.schema.targets) == 1:
        return raw.raw(task.target).gather(raw.rows_of(labelled))
    return pl.Series(["|".join(labels) for labels in labelled.values(task.target)])


def _judge_labels(problem: LabelledProblem, run: Run, raw: Table) -> _Verdicts:
    task, table, truth = problem.row_task, problem.train.whole, problem.train.truth
    predictions = audit_predictions(problem, run)
    metrics = task.score(predictions, truth)
    constant = constant_baseline(task, task.initial_bias(truth), len(table)).predictions
    if task.mean_loss(metrics) > 0.95 * task.mean_loss(task.score(constant, truth)):
        notify(message("audit-weak-model", target=task.target))
    labels = [_given(task, raw, table).alias("given"), task.decode(predictions)[0].alias("suggested")]
    return _Verdicts([*labels, pl.Series("score", task.suspicion(predictions, truth))], metrics)


def _judge_entities(problem: LabelledProblem, run: Run) -> _Verdicts:
    (task, candidates), truth = audit_entities(problem, run), problem.train.truth
    spans = {
        "given": by_row(map(with_probabilities, truth, candidates)),
        "suggested": by_row(map(task.decided, candidates)),
    }
    metrics = task.score(spans["suggested"], truth)
    if metrics["f1"] < _LEAST_F1:
        notify(message("audit-weak-tagger", f1=metrics["f1"]))
    scores, doubts = zip(*map(greatest_doubt, truth, candidates), strict=True)
    columns = [task.decode(rows)[0].alias(name) for name, rows in spans.items()]
    columns += [pl.Series("score", scores, pl.Float64), pl.Series("doubt", doubts)]
    return _Verdicts(columns, metrics, [pl.Series(name, map(listed_spans, rows)) for name, rows in spans.items()])


def audit_rows(data: Data, given: Mapping[str, Any]) -> tuple[Results, dict[str, Any]]:
    """Return every labelled row, the likeliest wrong label first, and facts about the model that judged them."""
    settings = Settings.for_inference(given, *_SETTINGS)
    expected, named = [*filter(None, [settings.target]), *settings.target_parts], named_task(settings)
    raw = read_table(data, settings, expected, find_tags=named is None or named.reads_token_tags)
    kind, reason = choose_task(table := without_totals(raw, settings), settings)
    if not issubclass(kind, RowTask | Tag):
        raise ConfigError(message("run-audit-task", task=kind.name))
    run = Run(Hardware.choose(settings.device, "auto"))
    with omitting(*_ABOUT_VALIDATION):
        problem = LabelledProblem.of(make_source(data, table, None, settings, on_cpu=True), kind, reason)
    task, table = problem.task, problem.train.whole
    if settings.base and not (problem.text_columns or problem.earlier):
        notify(message("unused-settings-table", settings=listing(["base"])))
    if len(table) < _FEWEST_ROWS:
        raise DataError(message("run-audit-too-few-rows", source=table.source, rows=len(table), least=_FEWEST_ROWS))
    with training_scope(run.hardware.device):
        verdicts = _judge_entities(problem, run) if task.target_type == "entities" else _judge_labels(problem, run, raw)
    judged = pl.DataFrame(verdicts.columns)
    order = np.argsort(-judged["score"].to_numpy(), kind="stable")
    rows, readable = raw.rows_of(table)[order], [column.gather(order) for column in verdicts.readable]
    shown = raw.take(rows).without([raw.find(name, "to audit") for name in task.schema.targets])
    results = Results(shown, judged[order].get_columns(), [pl.Series("row", rows + 1)], readable=readable.copy)
    return results, {"task": task.name, "metrics": verdicts.metrics}


def audit(
    data: Data, target: str | Sequence[str] | None = None, *, verbose: bool = True, **settings: Any
) -> pl.DataFrame:
    """Return the labelled rows, the likeliest wrong label first, with `row`, `given`, `suggested` and `score`."""
    with chosen_language(settings.get("lang")), collect(), verbosity(verbose):
        return audit_rows(data, {"target": target, **settings})[0].frame
