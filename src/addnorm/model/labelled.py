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
from addnorm.data.grid import without_footer
from addnorm.data.read import Data, as_records, read_table
from addnorm.data.table import Table
from addnorm.display.progress import counting
from addnorm.errors import ModelError, listing
from addnorm.metrics import Floats
from addnorm.model.base import Model, with_added
from addnorm.nn import BertClassifier
from addnorm.notices import collect, notify
from addnorm.store import folder
from addnorm.store.weights import built_with, read_weights
from addnorm.tasks import INPUTS, TASKS
from addnorm.tasks.base import Inputs, Task
from addnorm.tasks.classify import Classify
from addnorm.tasks.lesson import require_finite, run_network
from addnorm.tasks.target import labelled_rows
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
        self.classes = task.labels.to_list() if isinstance(task, Classify) else None

    def __repr__(self) -> str:
        return f"<addnorm.Model: {self.task} {self.target!r} from {listing(self.columns)}>"

    def predict(self, data: Data, **reading: Any) -> Any:
        with collect():
            table = self._read(as_records(data, list(self.columns)), list(self.columns), reading)
            return with_added(data, table, self._task.decode(self._predictions(table, self._network)))

    def precise_predictions(self, data: Data) -> Floats:
        """Probabilities or numbers. A table's are computed in float64, so that a row's do not vary with its batch."""
        network = self._network if isinstance(self._inputs, TextInputs) else copy.deepcopy(self._network).cpu().double()
        with collect():
            return self._predictions(self._read(data, list(self.columns), {}), network)

    def evaluate(self, data: Data, **reading: Any) -> dict[str, Any]:
        with collect() as warnings:
            table = self._read(data, [self._task.target, *self.columns], reading)
            table = labelled_rows(self._task, without_footer(table), self._task.target)
            truth = self._task.encode(table)
            predictions = self._predictions(table, self._network)
            metrics, details = self._task.score(predictions, truth), self._task.details(predictions, truth)
        return {"task": self.task, "rows": len(table), "metrics": metrics, **details, "warnings": list(warnings)}

    def _stored(self) -> tuple[dict[str, Any], dict[str, str]]:
        manifest = {"task": {"name": self.task, **asdict(self._task)}, "inputs": self._inputs.to_json()}
        tokenizer = self._inputs.tokenizer_text()
        return manifest, {} if tokenizer is None else {folder.TOKENIZER: tokenizer}

    def _text_side(self) -> TextSide:
        if not (isinstance(self._inputs, TextInputs) and isinstance(self._network, BertClassifier)):
            raise ModelError("This is a table model and holds no BERT, which this needs. Give a text model.")
        return TextSide(self._network.bert, self._inputs.tokenizer, self._inputs.max_length, self._inputs.truncate)

    def _for_transformers(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        weights, side = self._network.state_dict(), self._text_side()
        if side.truncate == "head_tail":
            notify(f"Of a text past {side.max_length} tokens, transformers keeps the start; addnorm keeps both ends.")
        weight, bias, extras = self._task.hf_head(weights["head.weight"], weights["head.bias"])
        extras["architectures"] = ["BertForSequenceClassification"]
        return {**weights, "head.weight": weight, "head.bias": bias}, extras

    def _read(self, data: Data, needed: list[str], reading: Mapping[str, Any]) -> Table:
        table = read_table(data, Settings.for_reading(reading), needed)
        table.require(needed)
        return table

    def _predictions(self, table: Table, network: nn.Module) -> Floats:
        encoded, weights = self._inputs.encode(table), next(network.parameters())
        if weights.dtype == torch.float64:
            encoded = (encoded[0].astype(np.float64), *encoded[1:])
        with counting("predicting", len(table), "rows") as tick:
            outputs = run_network(network, self._inputs, encoded, np.arange(len(table)), weights.device, tick)
        require_finite(outputs)
        return self._task.activate(outputs)


def open_labelled(path: Path, manifest: Mapping[str, Any], device: torch.device) -> LabelledModel:
    with folder.reading(path):
        fields = dict(manifest["task"])
        task = TASKS[fields.pop("name")](**fields)
        inputs = INPUTS[manifest["inputs"]["kind"]].from_json(manifest["inputs"], folder.read_tokenizer(path))
        network = built_with(lambda: inputs.build(task), read_weights(path / folder.WEIGHTS))
        summary, history = manifest["summary"], folder.read_history(path)
    return LabelledModel(task, inputs, network.to(device), summary, history)
