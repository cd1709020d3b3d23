"""Permutation importance of columns and leave-one-out importance of words, each within a time budget."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np
import polars as pl

from addnorm.core.arrays import Array
from addnorm.core.libraries import special
from addnorm.data.io.table import Table
from addnorm.data.text.ngram_features import text_columns, text_lengths
from addnorm.data.text.words import word_spans
from addnorm.methods.predictor import LabelledPredictor
from addnorm.tasks.base.row import RowTask

_FIRST_ROWS, _FEWEST_ROWS, _SAMPLE_ROWS, _MOST_ROWS, _MOST_CELLS = 16, 8, 50, 2000, 10_000_000
_MOST_PIECES, _LONGEST_TEXT = 40, 400


def _affordable_rows(predictor: LabelledPredictor, table: Table, wanted: int, seconds: float) -> int:
    """Estimate how many rows, up to `wanted`, can be predicted in `seconds`. Trials grow to outweigh fixed costs."""
    count = _FIRST_ROWS
    while True:
        start = time.monotonic()
        predictor.predictions(table.take(np.arange(count) % len(table)))
        affordable = int(count * seconds / max(time.monotonic() - start, 1e-6))
        if affordable >= wanted or affordable < 6 * count:
            return min(affordable, wanted)
        count = affordable // 3


def column_importance(
    predictor: LabelledPredictor, task: RowTask, table: Table, seconds: float
) -> dict[str, Any] | None:
    """Return the relative rise in loss when each column is shuffled, or None for a table of too many columns.

    The sample has as many rows as fit in `seconds`, but `_SAMPLE_ROWS` however slow the machine is.
    """
    rng, names, runs = np.random.default_rng(0), list(predictor.columns), len(predictor.columns) + 1
    if (count := min(len(table), _MOST_ROWS, _MOST_CELLS // runs**2)) < min(_FEWEST_ROWS, len(table)):
        return None
    table = table.take(rng.permutation(len(table))[:count])
    if count > _SAMPLE_ROWS:
        count = max(_SAMPLE_ROWS, _affordable_rows(predictor, table, runs * count, seconds) // runs)
    rows, order, truth = np.arange(count), rng.permutation(count), task.encode(table)[:count]
    copies = {  # One copy of the rows per column, with that column shuffled, and then an unshuffled copy.
        name: table.raw(name)[np.concatenate([order if run == place else rows for run in range(runs)])]
        for place, name in enumerate(names)
    }
    stacked = replace(table, frame=pl.DataFrame(copies), places=np.tile(table.places[:count], runs), files=None)
    *losses, unshuffled = (
        task.mean_loss(task.score(part, truth)) for part in np.split(predictor.predictions(stacked), runs)
    )
    rises = [[name, loss / max(unshuffled, 1e-12) - 1] for name, loss in zip(names, losses, strict=True)]
    return {"rows": count, "rises": sorted(rises, key=itemgetter(1), reverse=True)}


def _pieces(text: str) -> list[str]:
    """Split a text into words with their trailing spaces, joining neighbours to keep to `_MOST_PIECES`."""
    starts = [start for start, _ in word_spans(text, _MOST_PIECES)]
    return [text[start:end] for start, end in pairwise([0, *starts[1:], len(text)])]


def _explained_score(predictions: Array) -> Array:
    """Return regression predictions unchanged, or else each row's log odds of the first row's likeliest class."""
    if predictions.ndim == 1:
        return predictions
    return special.logit(predictions[:, predictions[0].argmax()].clip(1e-9, 1 - 1e-9))


def word_importance(
    predictor: LabelledPredictor, table: Table, rows: Sequence[int], seconds: float
) -> Iterator[tuple[int, list[str], list[Any]]]:
    """Yield (row, its other text columns, the pieces of its longest text with their effects from -1 to 1)."""
    names = [table.find(name, "to explain") for name, kind in predictor.columns.items() if kind == "text"]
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
            alike = predictor.at_effort("full" if len(predictor.asked_rows(one)) else "low")  # As for the row itself.
            whole, *rest = _explained_score(alike.predictions(varied))
            effects = whole - np.array(rest)
            scaled = (effects / (np.abs(effects).max() or 1)).round(2).tolist()
            yield row, [other for other in names if other != name], list(zip(pieces, scaled, strict=True))


def short_enough(predictor: LabelledPredictor, table: Table) -> Array:
    """Return a mask of rows that are quick to explain: not empty, and within the median length (clipped to 60-400)."""
    lengths = text_lengths(table, text_columns(predictor.columns))
    return (lengths > 0) & (lengths <= min(_LONGEST_TEXT, max(60, np.median(lengths))))
