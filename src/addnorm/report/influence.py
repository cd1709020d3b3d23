"""What moved the predictions: columns by shuffling them, and words by leaving them out. Both keep to a time."""

import math
import time
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from scipy.special import logit

from addnorm.data.table import Table
from addnorm.model.predictor import Predictor
from addnorm.tasks.base import Array
from addnorm.tasks.row_task import RowTask

_FIRST_ROWS, _FEWEST_ROWS, _MOST_ROWS = 16, 40, 2000
_MOST_PIECES, _LONGEST_TEXT = 40, 400


def column_rises(predictor: Predictor, task: RowTask, table: Table, seconds: float) -> dict[str, Any] | None:
    """The share by which each column's shuffling raises the loss. None if too few rows fit in the time."""
    rng, runs = np.random.default_rng(0), len(predictor.columns) + 1
    table, count = table.take(rng.permutation(len(table))[:_MOST_ROWS]), _FIRST_ROWS
    truth = task.encode(table)
    while True:  # A table's time is mostly fixed, so the rows grow in steps.
        start = time.monotonic()
        predictor.predictions(table.head(count))
        affordable = int(count * seconds / runs / max(time.monotonic() - start, 1e-6))
        if count >= len(table) or affordable < 3 * count:
            break
        count = min(affordable, 8 * count)
    if affordable < min(_FEWEST_ROWS, len(table)):
        return None
    table = table.head(affordable)

    def loss(rows: Table) -> float:
        return task.mean_loss(task.score(predictor.predictions(rows), truth[: len(rows)]))

    usual, order = loss(table), rng.permutation(len(table))
    shuffled = {
        name: table.with_column(table.find(name, "to shuffle"), table.raw(name)[order]) for name in predictor.columns
    }
    rises = {name: loss(rows) / max(usual, 1e-12) - 1 for name, rows in shuffled.items()}
    return {"rows": len(table), "rises": sorted(rises.items(), key=lambda item: -item[1])}


def _pieces(text: str) -> list[str]:
    """Words, each with the space after it. In a long text, neighbours are joined."""
    from rjieba import cut

    words: list[str] = []
    for word in cut(text):
        words[-1:] = [words[-1] + word] if words and word.isspace() else [*words[-1:], word]
    size = math.ceil(len(words) / _MOST_PIECES) or 1
    return ["".join(words[start:end]) for start, end in pairwise(range(0, len(words) + size, size))]


def _strength(predictions: Array) -> Array:
    """A number itself, or the log odds of the first row's likeliest class."""
    return predictions if predictions.ndim == 1 else logit(predictions[:, predictions[0].argmax()].clip(1e-9, 1 - 1e-9))


def word_effects(
    predictor: Predictor, table: Table, rows: Sequence[int], seconds: float
) -> Iterator[tuple[int, list[str], list[Any]]]:
    """Each row, its other text columns, and the pieces of its longest text with their effects, from -1 to 1."""
    names = [table.find(name, "to explain") for name, kind in predictor.inputs.columns.items() if kind == "text"]
    deadline = time.monotonic() + seconds
    for row in rows:
        one = table.take(np.array([row]))
        name = max(names, key=lambda name: len(one.texts(name)[0]))
        pieces = _pieces(one.texts(name)[0])
        if len(pieces) > 1 and time.monotonic() < deadline:
            texts = ["".join(pieces[:place] + pieces[place + 1 :]) for place in range(len(pieces))]
            varied = one.take(np.zeros(len(texts) + 1, np.int64)).with_column(
                name, pl.Series(["".join(pieces), *texts])
            )
            whole, *rest = _strength(predictor.predictions(varied))
            effects = whole - np.array(rest)
            scaled = (effects / (np.abs(effects).max() or 1)).round(2).tolist()
            yield row, [other for other in names if other != name], list(zip(pieces, scaled, strict=True))


def short_enough(predictor: Predictor, table: Table) -> Array:
    """Which rows have a text that is quick to explain: the shorter half, of those that are not very long."""
    texts = [name for name, kind in predictor.inputs.columns.items() if kind == "text"]
    lengths = sum(table.strings(name).str.len_chars().fill_null(0).to_numpy() for name in texts) + np.zeros(len(table))
    return (lengths > 0) & (lengths <= min(_LONGEST_TEXT, max(60, np.median(lengths))))
