"""Measuring an export against the model that it came from, on held-out rows, and refusing one that is worse."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from addnorm.core.arrays import Array
from addnorm.core.errors import ConfigError, DataError, ModelError
from addnorm.core.messages import Message, message, using_language
from addnorm.core.notices import notify
from addnorm.data.io.read import Data
from addnorm.data.io.table import Table
from addnorm.methods.neural.embedding import unit_vectors
from addnorm.methods.predictor import Predictor
from addnorm.model.inference import Inference
from addnorm.report.pages import export_lines
from addnorm.tasks.base.labelled import LabelledTask
from addnorm.tasks.base.task import DataFormat
from addnorm.tasks.bleu import translation_scores
from addnorm.tasks.translate import Translate

TOLERANCE = 0.01
_MAX_ROWS, _FEW_ROWS, _MAX_LEARNING_ROWS = 3000, 200, 10_000

_Outcome = tuple[float, float, list[dict[str, float]]]  # The agreement, the drop, and each side's score.


def require_data(data: Data, reason: Message) -> None:
    if data is None:
        raise ConfigError(message("export-needs-data", reason=reason))


def _note_count(table: Table, count: int) -> None:
    if count < _FEW_ROWS:
        notify(message("int8-few-rows", source=table.source, count=count, enough=_FEW_ROWS))
    elif count < len(table):
        notify(message("int8-sampled", source=table.source, count=count, total=len(table)))


def held_out_rows(inference: Inference, data: Data, reading: Mapping[str, Any]) -> Table:
    _note_count(table := inference.rows_to_check(data, reading), min(len(table), _MAX_ROWS))
    return table.take(np.random.default_rng(0).permutation(len(table))[:_MAX_ROWS])


def split_rows(inference: Inference, data: Data, reading: Mapping[str, Any]) -> tuple[Table, Table, bool]:
    """Return up to half of the rows to measure on, others to learn from, and whether the first were trained on."""
    table, record = inference.rows_to_check(data, reading), inference.reference
    if len(table) < 2:
        raise DataError(message("export-one-row", source=table.source))
    new = record.new_rows(record.checksums(table, inference.predictor.columns)) if record else None
    order, are_seen = np.random.default_rng(0).permutation(len(table)), new is not None and len(new) < _FEW_ROWS
    measured = (order if new is None or are_seen else order[np.isin(order, new)])[: min(_MAX_ROWS, len(table) // 2)]
    _note_count(table, len(measured))
    return table.take(measured), table.take(order[~np.isin(order, measured)][:_MAX_LEARNING_ROWS]), are_seen


class Run(NamedTuple):
    """A predictor's results for the rows to measure on."""

    predictor: Predictor
    results: Array
    facts: dict[str, float]

    @classmethod
    def of(cls, predictor: Predictor, table: Table, size: int | None = None) -> "Run":
        """With a `size` in bytes, that and the speed are among the facts."""
        start, results = time.perf_counter(), predictor.predictions(table)
        speed = len(table) / (time.perf_counter() - start)
        return cls(predictor, results, {"megabytes": size / 1e6, "rows_per_second": speed} if size else {})

    def loss(self, table: Table, original: "Run | None") -> float:
        """Return the task's loss, which is less noisy than its score, or else the distance from `original`."""
        if original:
            return float(np.square(self.results - original.results).mean())
        task: Any = self.predictor.task
        return float(task.calibration_losses(self.results, task.encode(table)).mean())


def _agreement(tasks: Sequence[LabelledTask], results: Sequence[Array]) -> float:
    """Return the share of rows whose predictions agree. Numbers agree within 0.1 standard deviations of the first."""
    if tasks[0].target_type == "number":
        return float((np.abs(results[0] - results[1]) <= 0.1 * results[0].std()).mean())
    ours, theirs = (task.decode(predictions)[0] for task, predictions in zip(tasks, results, strict=True))
    if isinstance(ours.dtype, pl.List) and ours.dtype.inner == pl.Struct:
        ours, theirs = (spans.list.eval(pl.element().struct.drop(["confidence"])) for spans in (ours, theirs))
    return float((ours == theirs).to_numpy().mean())


def _of_labels(table: Table, runs: Sequence[Run]) -> _Outcome:
    tasks, results = [cast(LabelledTask, run.predictor.task) for run in runs], [run.results for run in runs]
    task, truth = tasks[0], tasks[0].encode(table)
    scores = [own.score(predictions, truth) for own, predictions in zip(tasks, results, strict=True)]
    (before, after), metric = map(task.error, scores), task.main_metric(scores[0])
    drop = (after - before) / ((before or 1) if task.is_error_metric(metric) else 1)
    return _agreement(tasks, results), drop, [{metric: score[metric]} for score in scores]


def _of_translations(table: Table, runs: Sequence[Run]) -> _Outcome:
    task, texts = cast(Translate, runs[0].predictor.task), [[best[0][0] for best in run.results] for run in runs]
    before, after = (
        translation_scores(own, table.strings(task.target).to_list(), task.bleu_tokenizer)["metrics"][task.headline]
        for own in texts
    )
    agreement = float(np.mean([first == second for first, second in zip(*texts, strict=True)]))
    return agreement, (before - after) / 100, [{task.headline: before}, {task.headline: after}]


def _of_embeddings(table: Table, runs: Sequence[Run]) -> _Outcome:
    first, second = (unit_vectors(run.results) for run in runs)
    return (cosine := float((first * second).sum(axis=1).mean())), 1 - cosine, [{}, {}]


def compare(table: Table, sides: Mapping[str, Run], tolerance: float | None = None) -> dict[str, Any]:
    """Score the original and then the export, under their names, with their agreement and the `drop` between them.

    `drop` is the loss in the main metric: relative for an error such as RMSE, in hundreds of points for chrF, and 1
    minus the mean cosine for the embeddings of an encoder.
    """
    runs = list(sides.values())
    measures = {DataFormat.LABELLED: _of_labels, DataFormat.PAIRS: _of_translations}
    agreement, drop, scores = measures.get(runs[0].predictor.task.data_format, _of_embeddings)(table, runs)
    facts = {"rows": len(table), "agreement": agreement, "drop": drop, "tolerance": tolerance or TOLERANCE}
    return facts | {name: score | run.facts for name, score, run in zip(sides, scores, runs, strict=True)}


def _measurements(facts: Mapping[str, Any]) -> Message:
    """Return the table of an export's scores as a message. Each language needs its own layout."""
    tables = {}
    for code in ("en", "zh"):
        with using_language(code):
            tables[code] = "\n".join(export_lines(facts))
    return message("stored-sentence", english=tables["en"], chinese=tables["zh"])


def check_drop(facts: Mapping[str, Any], force: bool, advice: Message) -> None:
    """Refuse an export that is worse than the tolerance allows. `advice` names the way to a faithful one."""
    if facts["drop"] <= facts["tolerance"]:
        return
    finding = message("export-drop", drop=facts["drop"], tolerance=facts["tolerance"])
    if not force:
        raise ModelError(message("export-refused", finding=finding, advice=advice, scores=_measurements(facts)))
    notify(message("int8-forced", finding=finding))
