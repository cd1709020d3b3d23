"""Measuring an export against the model that it came from, on held-out rows, and refusing one that is worse."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from addnorm.core.arrays import Array
from addnorm.core.errors import ConfigError, ModelError
from addnorm.core.messages import Message, message, using_language
from addnorm.core.notices import notify
from addnorm.data.io.read import Data
from addnorm.data.io.table import Table
from addnorm.methods.neural.embedding import unit_vectors
from addnorm.methods.predictor import LabelledPredictor, Predictor
from addnorm.model.inference import Inference
from addnorm.report.pages import export_lines
from addnorm.tasks.base.labelled import LabelledTask

TOLERANCE = 0.01
_MAX_ROWS, _FEW_ROWS = 3000, 200


def require_data(data: Data, reason: Message) -> None:
    if data is None:
        raise ConfigError(message("export-needs-data", reason=reason))


def held_out_rows(inference: Inference, data: Data, reading: Mapping[str, Any]) -> Table:
    table = inference.rows_to_check(data, reading)
    if len(table) > _MAX_ROWS:
        notify(message("int8-sampled", source=table.source, count=_MAX_ROWS, total=len(table)))
    elif len(table) < _FEW_ROWS:
        notify(message("int8-few-rows", source=table.source, count=len(table), enough=_FEW_ROWS))
    return table.take(np.random.default_rng(0).permutation(len(table))[:_MAX_ROWS])


def _agreement(tasks: Sequence[LabelledTask], results: Sequence[Array]) -> float:
    """Return the share of rows whose predictions agree. Numbers agree within 0.1 standard deviations of the first."""
    if tasks[0].target_type == "number":
        return float((np.abs(results[0] - results[1]) <= 0.1 * results[0].std()).mean())
    ours, theirs = (task.decode(predictions)[0] for task, predictions in zip(tasks, results, strict=True))
    if isinstance(ours.dtype, pl.List) and ours.dtype.inner == pl.Struct:
        ours, theirs = (spans.list.eval(pl.element().struct.drop(["confidence"])) for spans in (ours, theirs))
    return float((ours == theirs).to_numpy().mean())


def _timed(side: Predictor, table: Table) -> tuple[Array, float]:
    start = time.perf_counter()
    results = side.predictions(table)
    return results, len(table) / (time.perf_counter() - start)


def compare(table: Table, sides: Mapping[str, Predictor], sizes: Sequence[int] = ()) -> dict[str, Any]:
    """Score the original and then the export, under their names, with their agreement and the `drop` between them.

    `drop` is the loss in the main metric: relative for an error such as RMSE, and 1 minus the mean cosine for the
    embeddings of an encoder. With `sizes` in bytes, each side also gets its size and its speed.
    """
    results, speeds = zip(*(_timed(side, table) for side in sides.values()), strict=True)
    rows: list[dict[str, float]] = [{}, {}]
    if tasks := [side.task for side in sides.values() if isinstance(side, LabelledPredictor)]:
        task, truth = tasks[0], tasks[0].encode(table)
        scores = [own.score(predictions, truth) for own, predictions in zip(tasks, results, strict=True)]
        before, after = map(task.error, scores)
        metric = task.main_metric(scores[0])
        drop = (after - before) / ((before or 1) if task.is_error_metric(metric) else 1)
        agreement, rows = _agreement(tasks, results), [{metric: score[metric]} for score in scores]
    else:
        first, second = map(unit_vectors, results)
        agreement = float((first * second).sum(axis=1).mean())
        drop = 1 - agreement
    for row, size, speed in zip(rows, sizes, speeds, strict=False):
        row |= {"megabytes": size / 1e6, "rows_per_second": speed}
    facts = {"rows": len(table), "agreement": agreement, "drop": drop, "tolerance": TOLERANCE}
    return facts | dict(zip(sides, rows, strict=True))


def _measurements(facts: Mapping[str, Any]) -> Message:
    """Return the table of an export's scores as a message. Each language needs its own layout."""
    tables = {}
    for code in ("en", "zh"):
        with using_language(code):
            tables[code] = "\n".join(export_lines(facts))
    return message("stored-sentence", english=tables["en"], chinese=tables["zh"])


def check_drop(facts: Mapping[str, Any], force: bool, advice: Message) -> None:
    """Refuse an export that is worse than the tolerance allows. `advice` names the way to a faithful one."""
    if facts["drop"] <= TOLERANCE:
        return
    finding = message("export-drop", drop=facts["drop"], tolerance=TOLERANCE)
    if not force:
        raise ModelError(message("export-refused", finding=finding, advice=advice, scores=_measurements(facts)))
    notify(message("int8-forced", finding=finding))
