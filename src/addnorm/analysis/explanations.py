"""The columns that `--explain` adds: the inputs that moved each prediction, with signed amounts."""

from typing import Any, cast

import numpy as np
import polars as pl

from addnorm.analysis.shapley import shapley_values
from addnorm.analysis.word_effects import word_effects
from addnorm.core.arrays import Array, Floats
from addnorm.core.config import Settings
from addnorm.core.errors import ModelError
from addnorm.core.messages import message
from addnorm.core.notices import collect
from addnorm.core.progress import progress_bar, verbosity
from addnorm.data.io.table import Rows, Table
from addnorm.data.text.ngram_features import text_columns
from addnorm.data.text.passages import Ranges, place_in_text
from addnorm.methods.predictor import Explainer, LabelledPredictor
from addnorm.tasks.base.row import RowTask

_BLOCK_ROWS = 200
_ENTRY = {"input": pl.String, "amount": pl.Float64}
_WORD_ENTRY = {**_ENTRY, "column": pl.String, "start": pl.Int64, "end": pl.Int64}
Entries = list[list[dict[str, Any]]]


def require_explainable(predictor: LabelledPredictor) -> Explainer:
    if predictor.task.names_its_inputs:
        raise ModelError(message("flag-unsuited-task", flag="--explain", task=predictor.task.name))
    return predictor.explainer()


def _block_entries(
    predictor: LabelledPredictor, table: Table, predictions: Array, settings: Settings
) -> tuple[Entries, Floats | None]:
    task, (saliency, variants_of) = cast(RowTask, predictor.task), require_explainable(predictor)
    entries: Entries = [[] for _ in range(len(table))]
    classes = task.explained(predictions, settings)

    def explained(variants: Array, rows: Rows) -> Floats:
        """Return the predicted number, or the probability of the class that is explained."""
        return variants if classes is None else variants[np.arange(len(rows)), classes[rows]]

    if saliency:
        names = text_columns(predictor.columns)
        texts = list(map(table.texts, names))
        for row, found in enumerate(word_effects(predictor, table, predictions, explained, saliency)):
            for (side, start, end), amount in found:
                place = {"column": names[side], "start": start, "end": end}
                entries[row].append({"input": texts[side][row][start:end], "amount": amount, **place})
    if variants_of is None:
        return entries, None

    variants = variants_of(table)
    names, bases, amounts = shapley_values(
        variants, lambda encoded, rows: explained(task.activate(variants.outputs(encoded, rows)), rows)
    )
    for own, row_amounts in zip(entries, amounts.tolist(), strict=True):
        own += [{"input": name, "amount": amount} for name, amount in zip(names, row_amounts, strict=True)]
    return entries, bases


def _in_whole_text(entries: list[dict[str, Any]], column: str, passages: Ranges) -> list[dict[str, Any]]:
    """Return the entries with their offsets in a text's joined passages turned into those in the text."""
    found = []
    for one in entries:
        if one.get("column") != column:
            found.append(one)
        elif place := place_in_text(passages, one["start"], one["end"]):
            found.append(one | {"start": place[0], "end": place[1]})
    return found


def explanation_columns(
    predictor: LabelledPredictor, table: Table, predictions: Array, settings: Settings
) -> list[pl.Series]:
    """Return `explanation`, and for a model that reads other columns than text, `base_value`.

    A model of long documents also gives the `passage` that it has read.
    With `top` or `positive` in the settings, the positive class is explained, and otherwise each row's predicted one.
    """
    dtype = pl.List(pl.Struct(_WORD_ENTRY if text_columns(predictor.columns) else _ENTRY))
    parts, bases, passages, added = [], [], [], []
    if selector := predictor.selector:
        passages = selector.passages(table.texts(selector.column))
        predictor, table = predictor.of_passages, selector.shortened(table, passages)
        added.append(pl.Series("passage", table.texts(selector.column), pl.String))
    with progress_bar("explaining", len(table), "rows") as tick:
        for start in range(0, len(table), _BLOCK_ROWS):
            rows = np.arange(start, min(start + _BLOCK_ROWS, len(table)))
            with collect(muted=True), verbosity(False):  # Predicting these rows has given their notices.
                entries, own = _block_entries(predictor, table.take(rows), predictions[rows], settings)
            if selector:
                entries = [_in_whole_text(one, selector.column, passages[start + at]) for at, one in enumerate(entries)]
            parts.append(pl.Series([sorted(row, key=lambda one: -abs(one["amount"])) for row in entries], dtype=dtype))
            bases += [] if own is None else [own]
            tick(start + len(rows))
    added.append(pl.concat(parts).alias("explanation"))
    return added + ([pl.Series("base_value", np.concatenate(bases))] if bases else [])
