"""The columns that `--explain` adds: the inputs that moved each prediction, with signed amounts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from addnorm.analysis.shapley import shapley_values
from addnorm.analysis.word_effects import Saliency, word_effects
from addnorm.core.arrays import Array, Floats
from addnorm.core.errors import ModelError
from addnorm.core.notices import collect
from addnorm.core.progress import progress_bar, verbosity
from addnorm.data.io.table import Rows, Table
from addnorm.methods.mixed.spec import MixedPreprocessor
from addnorm.methods.neural.tabular import Arrays, TabularPreprocessor
from addnorm.methods.neural.tokens import text_columns
from addnorm.methods.predictor import CascadePredictor, Predictor
from addnorm.tasks.base.classes import ClassTask
from addnorm.tasks.base.row import RowTask

_BLOCK_ROWS = 200
_ENTRY = {"input": pl.String, "amount": pl.Float64}
_WORD_ENTRY = {**_ENTRY, "column": pl.String, "start": pl.Int64, "end": pl.Int64}
Entries = list[list[dict[str, Any]]]


@dataclass(frozen=True)
class NetworkAccess:
    """What explaining a text needs from a PyTorch network, and an ONNX graph cannot give."""

    saliency: Saliency
    # For text beside other columns: takes rows, and returns the network's outputs for variants of their other columns.
    with_fixed_text: Callable[[Table], Callable[[Arrays, Rows], Floats]]


def require_explainable(predictor: Predictor, access: NetworkAccess | None) -> RowTask:
    if not isinstance(task := predictor.task, RowTask):
        raise ModelError(f"--explain suits classes, labels and numbers, not the task {task.name}. Leave it out.")
    if access is None and text_columns(predictor.preprocessor.columns):
        raise ModelError("An ONNX bundle cannot explain text, which needs gradients. Give the model folder instead.")
    return task


def _block_entries(
    predictor: Predictor, table: Table, predictions: Array, access: NetworkAccess | None, about: int | None
) -> tuple[Entries, Floats | None]:
    task, inputs = require_explainable(predictor, access), predictor.preprocessor
    entries: Entries = [[] for _ in range(len(table))]

    def explained(variants: Array, rows: Rows) -> Floats:
        """Return the predicted number, or the probability of the class that is explained."""
        if not isinstance(task, ClassTask):
            return variants
        return variants[np.arange(len(rows)), task.explained(predictions)[rows] if about is None else about]

    if access and (names := text_columns(inputs.columns)):
        texts = [table.texts(name) for name in names]
        for row, found in enumerate(word_effects(predictor, table, predictions, explained, access.saliency)):
            entries[row] += [
                {
                    "input": texts[side][row][start:end],
                    "amount": amount,
                    "column": names[side],
                    "start": start,
                    "end": end,
                }
                for (side, start, end), amount in found
            ]
    columns = inputs.table if isinstance(inputs, MixedPreprocessor) else inputs
    if not isinstance(columns, TabularPreprocessor):
        return entries, None
    fixed_text = access.with_fixed_text(table) if access and columns is not inputs else None
    ngrams = predictor.cascade.ngrams.outputs(table) if isinstance(predictor, CascadePredictor) else None

    def score(variants: Arrays, rows: Rows) -> Floats:
        outputs = (
            fixed_text(variants, rows) if fixed_text else predictor.run(variants, np.arange(len(rows)), lambda _: None)
        )
        if isinstance(predictor, CascadePredictor) and ngrams is not None:
            is_asked = predictor.cascade.asks_network(task.uncertainty(ngrams[rows]), predictor.effort)
            outputs = np.where(is_asked[:, None], predictor.cascade.combine(outputs, ngrams[rows]), ngrams[rows])
        return explained(task.activate(outputs), rows)

    names, bases, amounts = shapley_values(columns, columns.encode(table), score)
    for own, row in zip(entries, amounts.tolist(), strict=True):
        own += [{"input": name, "amount": amount} for name, amount in zip(names, row, strict=True)]
    return entries, bases


def explanation_columns(
    predictor: Predictor, table: Table, predictions: Array, access: NetworkAccess | None, about: int | None = None
) -> list[pl.Series]:
    """Return `explanation`, and for a model that reads other columns than text, `base_value`.

    The class `about` is explained in every row, and by default each row's predicted class.
    """
    dtype = pl.List(pl.Struct(_WORD_ENTRY if text_columns(predictor.preprocessor.columns) else _ENTRY))
    parts, bases = [], []
    with progress_bar("explaining", len(table), "rows") as tick:
        for start in range(0, len(table), _BLOCK_ROWS):
            rows = np.arange(start, min(start + _BLOCK_ROWS, len(table)))
            with collect(muted=True), verbosity(False):  # Predicting these rows has given their notices.
                entries, own = _block_entries(predictor, table.take(rows), predictions[rows], access, about)
            parts.append(pl.Series([sorted(row, key=lambda one: -abs(one["amount"])) for row in entries], dtype=dtype))
            bases += [] if own is None else [own]
            tick(start + len(rows))
    return [pl.concat(parts).alias("explanation"), *([pl.Series("base_value", np.concatenate(bases))] if bases else [])]
