"""A model that `fit` trained on labelled rows."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from addnorm.config import Settings
from addnorm.data.read import Data, as_records
from addnorm.data.table import Rows, Table
from addnorm.display.progress import counting
from addnorm.errors import ModelError, listing
from addnorm.metrics import Floats
from addnorm.model.base import Model, with_added
from addnorm.nn import Bert
from addnorm.notices import collect, notify
from addnorm.store import folder
from addnorm.store.weights import built_with, read_weights
from addnorm.tasks import INPUTS, TASKS
from addnorm.tasks.base import Array, Inputs, Task, Tick
from addnorm.tasks.lesson import run_network
from addnorm.tasks.new_rows import labelled_rows, read_rows, renamed, under_own_names
from addnorm.tasks.passes import require_finite
from addnorm.tasks.text_inputs import TextInputs
from addnorm.tasks.text_uses import TextSide


class LabelledModel(Model):
    """It takes raw rows, and answers in the target's own labels or units."""

    def __init__(
        self,
        task: Task,
        inputs: Inputs,
        network: nn.Module,
        summary: Mapping[str, Any],
        history: Sequence[Mapping[str, Any]],
    ) -> None:
        super().__init__(network, summary, history)
        self._task = task
        self._inputs = inputs
        self.task = task.name
        self.target = task.target
        self.columns = dict(inputs.columns)
        self.classes = task.label_names

    def __repr__(self) -> str:
        return f"<addnorm.Model: {self.task} {self.target!r} from {listing(self.columns)}>"

    def predict(self, data: Data, **reading: Any) -> Any:
        settings = self._reading(reading)
        with collect():
            table = self._read(as_records(data, self._record_columns(data)), settings)
            task = self._task.following(settings)
            return with_added(data, table, task.decode(self._predictions(self._named(table, settings), task)))

    def precise_predictions(self, data: Data) -> Floats:
        """Probabilities or numbers. A table's are computed in float64, so that a row's do not vary with its batch."""
        network = self._network if isinstance(self._inputs, TextInputs) else copy.deepcopy(self._network).cpu().double()
        with collect():
            return self._predictions(self._read(data, Settings()), self._task, network)

    def evaluate(self, data: Data, **reading: Any) -> dict[str, Any]:
        task, settings = self._task, self._reading(reading, "target")
        with collect() as warnings:
            table = read_rows(data, [*task.target_columns, *self.columns], settings)
            table = renamed(self._named(table, settings), task.target, settings.target)
            table = labelled_rows(table, task, list(self.columns), settings)
            truth = task.encode(table)
            predictions = self._predictions(table, task)
            metrics, details = task.score(predictions, truth), task.details(predictions, truth)
        return {"task": self.task, "rows": len(table), "metrics": metrics, **details, "warnings": list(warnings)}

    def _stored(self) -> tuple[dict[str, Any], dict[str, str]]:
        manifest = {"task": {"name": self.task, **asdict(self._task)}, "inputs": self._inputs.to_json()}
        tokenizer = self._inputs.tokenizer_text()
        return manifest, {} if tokenizer is None else {folder.TOKENIZER: tokenizer}

    def _text_side(self) -> TextSide:
        if not (
            isinstance(self._inputs, TextInputs) and isinstance(bert := getattr(self._network, "bert", None), Bert)
        ):
            raise ModelError("This is a table model and holds no BERT, which this needs. Give a text model.")
        return TextSide(bert, self._inputs.tokenizer, self._inputs.max_length, self._inputs.truncate)

    def _for_transformers(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        weights, side, task = self._network.state_dict(), self._text_side(), self._task
        if "head.weight" not in weights:
            raise ModelError("transformers has no model for text beside other columns. Train on the text alone for it.")
        if self._inputs.per_token:
            weights = {name: value for name, value in weights.items() if not name.startswith("bert.pooler.")}
        elif side.truncate == "head_tail":
            notify(f"Of a text past {side.max_length} tokens, transformers keeps the start; addnorm keeps both ends.")
        weight, bias, extras = task.hf_head(weights.pop("head.weight"), weights.pop("head.bias"))
        head = {f"{task.hf_head_name}.weight": weight, f"{task.hf_head_name}.bias": bias}
        return weights | head, {**extras, "architectures": [task.hf_architecture]}

    def _reading(self, given: Mapping[str, Any], *more: str) -> Settings:
        return Settings.for_reading(given, *self._task.settings, *more, *["column"] * (len(self.columns) == 1))

    def _record_columns(self, data: Data) -> list[str]:
        return list(self.columns)

    def _read(self, data: Data, settings: Settings) -> Table:
        return read_rows(data, list(self.columns), settings, lines=len(self._task.roles) == 1)

    def _named(self, table: Table, settings: Settings) -> Table:
        return renamed(table, next(iter(self.columns)), settings.column)

    def _inputs_for(self, table: Table) -> Inputs:
        return self._inputs

    def _predictions(self, table: Table, task: Task, network: nn.Module | None = None) -> Array:
        inputs, network = self._inputs_for(table), network or self._network
        encoded, weights = inputs.encode(under_own_names(table, task, list(inputs.columns))), next(network.parameters())
        if weights.dtype == torch.float64:
            encoded = (encoded[0].astype(np.float64), *encoded[1:])

        def run(encoded: Any, rows: Rows, tick: Tick) -> Array:
            return require_finite(run_network(network, inputs, encoded, rows, weights.device, tick))

        with counting("predicting", len(table), "rows") as tick:
            return task.predict(run, encoded, np.arange(len(table)), tick)


def open_labelled(
    path: Path, manifest: Mapping[str, Any], device: torch.device, kind: type[LabelledModel]
) -> LabelledModel:
    with folder.reading(path):
        fields = dict(manifest["task"])
        task = TASKS[fields.pop("name")](**fields)
        inputs = INPUTS[manifest["inputs"]["kind"]].from_json(manifest["inputs"], folder.read_tokenizer(path))
        network = built_with(lambda: inputs.build(task), read_weights(path / folder.WEIGHTS))
        summary, history = manifest["summary"], folder.read_history(path)
    return kind(task, inputs, network.to(device), summary, history)
