"""Prediction and evaluation on raw rows, for PyTorch models and ONNX bundles alike. Nothing here imports torch."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from addnorm.core.arrays import Array
from addnorm.core.config import Settings
from addnorm.core.errors import ConfigError
from addnorm.core.files import user_path
from addnorm.core.notices import collect
from addnorm.core.progress import Tick, progress_bar
from addnorm.data.io.compression import inner_suffix
from addnorm.data.io.lines import is_lines, read_line_table
from addnorm.data.io.read import Data, as_records, read_each, read_table
from addnorm.data.io.table import Rows, Table, match_name, name_number
from addnorm.data.tabular.filling import filled_down
from addnorm.data.text.text_tables import text_column
from addnorm.methods.cascade.predictor import Cascade
from addnorm.methods.neural.spec import ForwardFn, RowPreprocessor, RowSpec
from addnorm.methods.neural.text import TextSpec
from addnorm.methods.neural.tokens import TextPreprocessor
from addnorm.tasks.base.classes import ClassTask
from addnorm.tasks.base.labelled import LabelledTask, labelled_rows
from addnorm.tasks.base.row import RowTask

_PAIR = ["text", "text_pair"]
_CHUNK_ROWS = 10_000  # A cascade holds the tokens of this many rows at a time.


class Prepared(NamedTuple):
    predictor: "Predictor"  # Adjusted to the settings and to the rows.
    table: Table  # The rows as they were read.
    inputs: Table  # The same, with each input also under the model's name for it.
    settings: Settings


@dataclass(frozen=True)
class Predictor:
    """The steps from raw rows to predictions: `preprocessor` encodes, `run` is the forward pass, `task` decodes."""

    task: LabelledTask
    preprocessor: RowPreprocessor
    run: ForwardFn

    @property
    def columns(self) -> list[str]:
        return list(self.preprocessor.columns)

    @property
    def optional_columns(self) -> list[str]:
        return []

    def at_effort(self, effort: str | None) -> "Predictor":
        """Return the predictor for an `--effort`. A model with no n-gram model always runs its network."""
        if effort == "low":
            raise ConfigError(
                "--effort low predicts with n-grams alone, and this model has no n-gram model. Leave it out."
            )
        return self

    def as_for_row(self, row: Table) -> "Predictor":
        """Return a predictor that gives every row the effort that this row gets, for comparing variants of the row."""
        return self

    def prepared(self, data: Data, reading: Mapping[str, Any], *more: str) -> Prepared:
        """Read rows to predict. `more` names the settings that the caller takes beside those of prediction."""
        settings = self._settings(reading, *more)
        predictor = self.at_effort(settings.effort)
        records, needed = as_records(data, self._record_columns(data)), [settings.column or self.columns[0]]
        table = read_each(records, partial(self._read, settings=settings), [*needed, *self.columns[1:]])
        inputs = self._with_input_alias(filled_down(table, settings, self.task.schema.targets), settings)
        task, preprocessor = self.task.adapted(table, settings), self._preprocessor_for(inputs)
        return Prepared(replace(predictor, task=task, preprocessor=preprocessor), table, inputs, settings)

    def prepared_labelled(self, data: Data, reading: Mapping[str, Any]) -> tuple["Predictor", Table]:
        """Read rows to score. Return them, and the predictor as the settings adjust it."""
        settings, table = self._settings(reading, "target"), self.labelled(data, reading)
        task = self.task.adapted(table, replace(settings, target=None))
        return replace(self.at_effort(settings.effort), task=task), table

    def labelled(self, data: Data, reading: Mapping[str, Any]) -> Table:
        task, settings = self.task, self._settings(reading, "target")
        expected = [*task.schema.targets, *self.columns, *filter(None, [settings.column, settings.target])]
        table = self._with_input_alias(read_table(data, settings, expected, find_tags=task.reads_token_tags), settings)
        with collect(muted=True):
            task = task.adapted(table, settings)
        if len(task.schema.targets) == 1:
            table = table.aliased(task.target, settings.target)
        return labelled_rows(table, task, self.columns, settings)

    def encode(self, table: Table) -> Any:
        preprocessor = self._preprocessor_for(table)
        return preprocessor.encode(self.task.schema.select(table, list(preprocessor.columns)))

    def predictions(self, table: Table) -> Array:
        encoded = self.encode(table)
        with progress_bar("predicting", len(table), "rows") as tick:
            return self.task.predict(self.run, encoded, np.arange(len(table)), tick)

    def _settings(self, given: Mapping[str, Any], *more: str) -> Settings:
        if wrong := [
            name for name in ClassTask.settings if given.get(name) is not None and name not in self.task.settings
        ]:
            raise ConfigError(f"--{wrong[0]} suits classes and labels, not the task {self.task.name}. Leave it out.")
        column = ["column"] * (len(self.columns) == 1)
        return Settings.for_inference({**self.task.reading, **given}, *self.task.settings, "effort", *more, *column)

    def _record_columns(self, data: Data) -> list[str]:
        return self.columns

    def _read(self, data: Data, settings: Settings) -> Table:
        wanted = settings.column or self.columns[0]
        if self._reads_lines(data, wanted) and is_lines(data, wanted, settings):
            return read_line_table(user_path(data), wanted, settings)
        expected = [*self.columns, *self.optional_columns, wanted]
        return read_table(data, settings, expected, find_tags=self.task.reads_token_tags)

    def _reads_lines(self, data: Data, column: str) -> bool:
        """Return whether `data` may be a file with no header and one input per line."""
        is_txt = isinstance(data, str | os.PathLike) and inner_suffix(user_path(data)) == ".txt"
        has_one_text = list(self.preprocessor.columns.values()) == ["text"] and not name_number(column)
        return len(self.task.schema.inputs) == 1 or (is_txt and has_one_text)

    def _with_input_alias(self, table: Table, settings: Settings) -> Table:
        return table.aliased(self.columns[0], settings.column)

    def _preprocessor_for(self, table: Table) -> RowPreprocessor:
        return self.preprocessor


@dataclass(frozen=True)
class ImportedPredictor(Predictor):
    """The predictor of a Hugging Face checkpoint, which stores no column names.

    A model with one input reads the table's text column. A classifier or regressor also takes a `text_pair` column.
    """

    @property
    def optional_columns(self) -> list[str]:
        return [] if self.task.names_its_inputs else _PAIR[1:]

    def _record_columns(self, data: Data) -> list[str]:
        first = data[0] if isinstance(data, list | tuple) and data else None
        return _PAIR if isinstance(first, list | tuple) and len(first) == 2 and self.optional_columns else self.columns

    def _reads_lines(self, data: Data, column: str) -> bool:
        return len(self.columns) == 1

    def _with_input_alias(self, table: Table, settings: Settings) -> Table:
        if len(self.columns) > 1:
            return table
        return table.aliased("text", text_column(table, settings.column or match_name("text", table.columns)))

    def _preprocessor_for(self, table: Table) -> RowPreprocessor:
        is_pair = self.optional_columns and match_name(_PAIR[1], table.columns)
        return replace(self.preprocessor, columns=dict.fromkeys(_PAIR, "text")) if is_pair else self.preprocessor


@dataclass(frozen=True)
class CascadePredictor(Predictor):
    """The predictor of a text model with an n-gram model. Only the rows that go to BERT are tokenised."""

    task: RowTask
    preprocessor: TextPreprocessor
    cascade: Cascade
    effort: str = "auto"

    def at_effort(self, effort: str | None) -> Predictor:
        return replace(self, effort=effort or self.effort)

    def as_for_row(self, row: Table) -> Predictor:
        return self.at_effort("full" if len(self.asked_rows(row)) else "low")

    def asked_rows(self, table: Table) -> Rows:
        """Return the rows that go to BERT."""
        return self._ngrams_first(table)[1]

    def _ngrams_first(self, table: Table) -> tuple[Array, Rows]:
        """Return the n-gram model's outputs for all rows, and the rows that go to BERT."""
        outputs = self.cascade.ngrams.outputs(table)
        return outputs, np.flatnonzero(self.cascade.asks_network(self.task.uncertainty(outputs), self.effort))

    def encode(self, table: Table) -> Any:
        """Encode only the rows that go to BERT, with the same notices as `predictions` gives."""
        table = self.task.schema.select(table, self.columns)
        (encoded,) = self.preprocessor.encode_chunks(table, [self.asked_rows(table)])
        return encoded

    def predictions(self, table: Table) -> Array:
        table = self.task.schema.select(table, self.columns)
        outputs, asked = self._ngrams_first(table)
        starts = range(0, len(asked), _CHUNK_ROWS)
        chunks = [asked[start : start + _CHUNK_ROWS] for start in starts]
        encodings = self.preprocessor.encode_chunks(table, chunks)
        with progress_bar("predicting", len(asked), "rows") as tick:
            for encoded, rows, start in zip(encodings, chunks, starts, strict=True):
                network_outputs = self.run(encoded, np.arange(len(rows)), partial(_tick_from, start, tick))
                outputs[rows] = self.cascade.combine(network_outputs, outputs[rows])
        return self.task.activate(outputs)


def _tick_from(start: int, tick: Tick, done: int) -> None:
    tick(start + done)


def predictor_for(task: LabelledTask, spec: RowSpec, run: ForwardFn, summary: Mapping[str, Any]) -> Predictor:
    task = replace(task, metric=task.metric or summary.get("headline"))  # Up to format 5, only the summary had it.
    if spec.cascade and isinstance(task, RowTask) and isinstance(spec, TextSpec):
        return CascadePredictor(task, spec.preprocessor, run, spec.cascade)
    return (ImportedPredictor if "imported" in summary else Predictor)(task, spec.preprocessor, run)
