"""A trained model: predict, evaluate, save and load."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl
from torch import nn

from addnorm.config import Settings
from addnorm.data.grid import without_footer
from addnorm.data.read import Data, is_pandas, read_table
from addnorm.data.table import Table, plain_name
from addnorm.display.progress import counting
from addnorm.errors import DataError, ModelError, listing
from addnorm.files import PathLike, user_path
from addnorm.notices import collect, notify
from addnorm.store import folder
from addnorm.store.weights import built_with, read_weights, write_weights
from addnorm.tasks import INPUTS, TASKS
from addnorm.tasks.base import Inputs, Task
from addnorm.tasks.classify import Classify
from addnorm.tasks.lesson import run_network
from addnorm.tasks.target import labelled_rows
from addnorm.train.hardware import choose_device


class Model:
    """What `fit` and `load` return. It takes raw rows, and answers in the target's own labels or units."""

    def __init__(
        self,
        task: Task,
        inputs: Inputs,
        network: nn.Module,
        summary: Mapping[str, Any],
        history: Sequence[Mapping[str, Any]],
    ) -> None:
        self._task = task
        self._inputs = inputs
        self._network = network
        self.task = task.name
        self.target = task.target
        self.columns = dict(inputs.columns)
        self.classes = task.labels.to_list() if isinstance(task, Classify) else None
        self.summary = dict(summary)
        self.history = list(history)

    def __repr__(self) -> str:
        return f"<addnorm.Model: {self.task} {self.target!r} from {listing(self.columns)}>"

    def predict(self, data: Data, **reading: Any) -> Any:
        """Return the input's rows, in order, with `prediction` added, and for classes their probabilities.

        `data` is a path, a frame, a list of dicts, or a list of inputs: texts, or tuples with a value per input
        column. A pandas frame gives a pandas frame with the same index; all else gives a Polars frame.
        `reading` takes the settings for reading a file, such as `encoding` and `sheet`.
        """
        with collect():
            table = self._read(self._as_records(data), list(self.columns), reading)
            added = self._task.decode(self._predictions(table))
            renamed = _out_of_the_way(table.columns, [column.name for column in added])
        if is_pandas(data):
            return data.rename(columns=renamed).assign(**{column.name: column.to_numpy() for column in added})
        return table.frame.rename(renamed).with_columns(added)

    def evaluate(self, data: Data, **reading: Any) -> dict[str, Any]:
        """Score on labelled rows. Returns `task`, `rows`, `metrics`, `warnings`, and for classes `classes`."""
        with collect() as warnings:
            table = self._read(data, [self.target, *self.columns], reading)
            table = labelled_rows(self._task, without_footer(table), self.target)
            truth = self._task.encode(table)
            predictions = self._predictions(table)
            metrics, details = self._task.score(predictions, truth), self._task.details(predictions, truth)
        return {"task": self.task, "rows": len(table), "metrics": metrics, **details, "warnings": list(warnings)}

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a model folder, which needs neither the network nor the base model to load."""
        manifest = {
            "task": {"name": self.task, **asdict(self._task)},
            "inputs": self._inputs.to_json(),
            "summary": self.summary,
        }
        tokenizer = self._inputs.tokenizer_text()
        with folder.writing_model(user_path(path), manifest, tokenizer, self.history, overwrite) as weights:
            write_weights(self._network, weights)

    def _as_records(self, data: Data) -> Data:
        is_column = getattr(data, "ndim", None) == 1 or isinstance(data, pl.Series)
        if not (is_column or isinstance(data, list | tuple)) or any(isinstance(item, Mapping) for item in data):
            return data
        rows = [item if isinstance(item, list | tuple) else [item] for item in data]
        for row in rows:
            if len(row) != len(self.columns):
                raise DataError(
                    f"This model needs {len(self.columns)} value(s) per input, for {listing(self.columns, 40)} in "
                    f"that order, but got {len(row)}."
                )
        return [dict(zip(self.columns, row, strict=True)) for row in rows]

    def _read(self, data: Data, needed: list[str], reading: Mapping[str, Any]) -> Table:
        table = read_table(data, Settings.for_reading(reading), needed)
        table.require(needed)
        return table

    def _predictions(self, table: Table) -> Any:
        encoded, device = self._inputs.encode(table), next(self._network.parameters()).device
        with counting(len(table)) as tick:
            outputs = run_network(self._network, self._inputs, encoded, np.arange(len(table)), device, tick)
        if not np.isfinite(outputs).all():
            raise ModelError("The model's weights give NaN or infinite outputs. Restore it from a whole copy.")
        return self._task.activate(outputs)


def _out_of_the_way(columns: list[str], added: list[str]) -> dict[str, str]:
    """New names for input columns that share a name with an added one."""
    taken, renamed = {plain_name(name) for name in columns + added}, {}
    for name in (name for name in columns if name in added):
        new = f"{name}_input"
        while plain_name(new) in taken:
            new += "_input"
        renamed[name] = new
    if renamed:
        notify(f"The input already has {listing(renamed)}, now named {listing(renamed.values())}.")
    return renamed


def load(path: PathLike, *, device: str = "auto") -> Model:
    """Open a model folder. Nothing is downloaded, and nothing in the folder is executed."""
    path, place = user_path(path), choose_device(Settings.of({"device": device}).device)
    manifest = folder.read_manifest(path)
    with folder.reading(path):
        fields = dict(manifest["task"])
        task = TASKS[fields.pop("name")](**fields)
        inputs = INPUTS[manifest["inputs"]["kind"]].from_json(manifest["inputs"], folder.read_tokenizer(path))
        network = built_with(lambda: inputs.build(task), read_weights(path / folder.WEIGHTS))
        summary, history = manifest["summary"], folder.read_history(path)
    return Model(task, inputs, network.to(place), summary, history)
