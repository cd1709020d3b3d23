"""Comparing an int8 bundle with its float original, on the user's held-out rows."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from addnorm.config import Settings
from addnorm.display.pages import int8_lines
from addnorm.errors import ModelError
from addnorm.inputs.base import Array
from addnorm.inputs.embedding import unit_vectors
from addnorm.io.read import Data
from addnorm.io.table import Table
from addnorm.messages import message
from addnorm.model.bundle import Bundle
from addnorm.notices import notify
from addnorm.tasks.base.labelled import LabelledTask
from addnorm.text.texts import read_texts

TOLERANCE = 0.01
_MAX_ROWS, _FEW_ROWS = 3000, 200


def _agreement(task: LabelledTask, first: Array, second: Array) -> float:
    """Return the share of rows whose predictions agree. Numbers agree within 0.1 standard deviations of `first`."""
    ours, theirs = (task.decode(predictions)[0] for predictions in (first, second))
    if task.target_type == "number":
        return float((np.abs(first - second) <= 0.1 * first.std()).mean())
    if isinstance(ours.dtype, pl.List) and ours.dtype.inner == pl.Struct:
        ours, theirs = (spans.list.eval(pl.element().struct.drop(["confidence"])) for spans in (ours, theirs))
    return float((ours == theirs).to_numpy().mean())


@dataclass(frozen=True)
class Int8Check:
    table: Table

    @classmethod
    def on(cls, model: Bundle, data: Data, reading: Mapping[str, Any]) -> Self:
        if model.predictor:
            table = model.predictor.labelled(data, reading)
        else:
            table, texts = read_texts(data, Settings.for_inference(reading, "column"), ["text"])
            table = table.with_column("text", pl.Series(texts), without=table.columns)
        if len(table) > _MAX_ROWS:
            notify(message("int8-sampled", source=table.source, count=_MAX_ROWS, total=len(table)))
        elif len(table) < _FEW_ROWS:
            notify(message("int8-few-rows", source=table.source, count=len(table), enough=_FEW_ROWS))
        return cls(table.take(np.random.default_rng(0).permutation(len(table))[:_MAX_ROWS]))

    def _timed(self, model: Bundle) -> tuple[Array, float]:
        start = time.perf_counter()
        predictor = model.predictor and model.predictor.at_effort("full")  # Every row then tests the graph.
        results = predictor.predictions(self.table) if predictor else model.embed(self.table.texts("text"))
        return results, len(self.table) / (time.perf_counter() - start)

    def compare(self, full: Bundle, small: Bundle, sizes: Sequence[int]) -> dict[str, Any]:
        """Return both bundles' scores, sizes and speeds, their agreement, and the `drop` from float to int8.

        `drop` is the loss in the main metric: relative for an RMSE, and 1 minus the mean cosine for embeddings.
        """
        results, speeds = zip(*map(self._timed, (full, small)), strict=True)
        sides = [{"megabytes": size / 1e6, "rows_per_second": speed} for size, speed in zip(sizes, speeds, strict=True)]
        if full.predictor:
            task, truth = full.predictor.task, full.predictor.task.encode(self.table)
            scores = [task.score(predictions, truth) for predictions in results]
            before, after = map(task.error, scores)
            metric = task.main_metric(scores[0])
            drop = (after - before) / ((before or 1) if task.is_error_metric(metric) else 1)
            agreement = _agreement(task, *results)
            sides = [{metric: score[metric], **side} for score, side in zip(scores, sides, strict=True)]
        else:
            first, second = map(unit_vectors, results)
            agreement = float((first * second).sum(axis=1).mean())
            drop = 1 - agreement
        facts = {"rows": len(self.table), "agreement": agreement, "drop": drop, "tolerance": TOLERANCE}
        return {**facts, "float": sides[0], "int8": sides[1]}


def check_drop(facts: Mapping[str, Any], force: bool) -> None:
    if facts["drop"] <= TOLERANCE:
        return
    finding = message("int8-drop", drop=facts["drop"], tolerance=TOLERANCE)
    if not force:
        advice = "Export without --int8, or add --force."
        raise ModelError("\n".join([f"{finding}, so nothing was written. {advice}", *int8_lines(facts)]))
    notify(message("int8-forced", finding=finding))
