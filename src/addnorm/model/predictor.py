"""Raw rows to predictions and scores, through any network. Nothing here imports torch."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from addnorm.config import Settings
from addnorm.io.read import Data, as_records
from addnorm.io.table import Table, match_name
from addnorm.model.base import with_added
from addnorm.notices import collect
from addnorm.progress import counting
from addnorm.store import folder
from addnorm.tasks import INPUTS, TASKS
from addnorm.tasks.base import Array, ForwardFn, Inputs, Task
from addnorm.tasks.new_rows import labelled_rows, read_rows, renamed, under_own_names
from addnorm.tasks.text_inputs import TextInputs
from addnorm.text.text_tables import text_column

_PAIR = ["text", "text_pair"]


@dataclass(frozen=True)
class Predictor:
    task: Task
    inputs: Inputs
    run: ForwardFn

    @property
    def columns(self) -> list[str]:
        return list(self.inputs.columns)

    @property
    def optional_columns(self) -> list[str]:
        return []

    def predict(self, data: Data, reading: Mapping[str, Any]) -> Any:
        settings = self._reading(reading)
        with collect():
            table = self._read(as_records(data, self._record_columns(data)), settings)
            predictor = replace(self, task=self.task.following(settings))
            return with_added(data, table, predictor.task.decode(predictor.predictions(self._named(table, settings))))

    def evaluate(self, data: Data, reading: Mapping[str, Any]) -> dict[str, Any]:
        task = self.task
        with collect() as warnings:
            table = self.labelled(data, reading)
            truth, predictions = task.encode(table), self.predictions(table)
            metrics, details = task.score(predictions, truth), task.details(predictions, truth)
        return {"task": task.name, "rows": len(table), "metrics": metrics, **details, "warnings": list(warnings)}

    def labelled(self, data: Data, reading: Mapping[str, Any]) -> Table:
        task, settings = self.task, self._reading(reading, "target")
        table = self._named(read_rows(data, [*task.target_columns, *self.columns], settings), settings)
        if len((task := task.retargeted(table, settings)).target_columns) == 1:
            table = renamed(table, task.target, settings.target)
        return labelled_rows(table, task, self.columns, settings)

    def encode(self, table: Table) -> Any:
        inputs = self._inputs_for(table)
        return inputs.encode(under_own_names(table, self.task, list(inputs.columns)))

    def predictions(self, table: Table) -> Array:
        encoded = self.encode(table)
        with counting("predicting", len(table), "rows") as tick:
            return self.task.predict(self.run, encoded, np.arange(len(table)), tick)

    def to_json(self) -> dict[str, Any]:
        return {"task": {"name": self.task.name, **asdict(self.task)}, "inputs": self.inputs.to_json()}

    def _reading(self, given: Mapping[str, Any], *more: str) -> Settings:
        return Settings.for_reading(given, *self.task.settings, *more, *["column"] * (len(self.columns) == 1))

    def _record_columns(self, data: Data) -> list[str]:
        return self.columns

    def _read(self, data: Data, settings: Settings) -> Table:
        return read_rows(data, self.columns, settings, lines=len(self.task.roles) == 1)

    def _named(self, table: Table, settings: Settings) -> Table:
        return renamed(table, self.columns[0], settings.column)

    def _inputs_for(self, table: Table) -> Inputs:
        return self.inputs


@dataclass(frozen=True)
class ImportedPredictor(Predictor):
    """A model from the hub knows no columns. It takes a table's only text; and for classes or scores, a pair too."""

    inputs: TextInputs

    @property
    def optional_columns(self) -> list[str]:
        return [] if self.task.roles else _PAIR[1:]

    def _record_columns(self, data: Data) -> list[str]:
        first = data[0] if isinstance(data, list | tuple) and data else None
        return _PAIR if isinstance(first, list | tuple) and len(first) == 2 and self.optional_columns else self.columns

    def _read(self, data: Data, settings: Settings) -> Table:
        return read_rows(data, self.columns, settings, lines=len(self.columns) == 1)

    def _named(self, table: Table, settings: Settings) -> Table:
        if len(self.columns) > 1:
            return table
        return renamed(table, "text", text_column(table, settings.column or match_name("text", table.columns)))

    def _inputs_for(self, table: Table) -> Inputs:
        is_pair = self.optional_columns and match_name(_PAIR[1], table.columns)
        return replace(self.inputs, columns=dict.fromkeys(_PAIR, "text")) if is_pair else self.inputs


def predictor_for(task: Task, inputs: Inputs, run: ForwardFn, summary: Mapping[str, Any]) -> Predictor:
    if "imported" in summary and isinstance(inputs, TextInputs):
        return ImportedPredictor(task, inputs, run)
    return Predictor(task, inputs, run)


def stored_task(manifest: Mapping[str, Any]) -> Task:
    fields = dict(manifest["task"])
    return TASKS[fields.pop("name")](**fields)


def stored_inputs(path: Path, manifest: Mapping[str, Any]) -> Inputs:
    return INPUTS[manifest["inputs"]["kind"]].from_json(manifest["inputs"], folder.read_tokenizer(path))
