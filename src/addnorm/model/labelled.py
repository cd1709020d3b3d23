"""A model that `fit` trained on labelled rows, or that was fine-tuned elsewhere."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from addnorm.config import Settings
from addnorm.errors import ModelError, listing
from addnorm.io.read import Data, read_table
from addnorm.metrics import Floats
from addnorm.model.exporting import Exportable
from addnorm.model.predictor import Predictor, predictor_for, stored_inputs, stored_task
from addnorm.model.trained import TrainedModel
from addnorm.nn import Bert
from addnorm.notices import collect, notify
from addnorm.store import folder
from addnorm.store.bases import Base
from addnorm.store.pretrained import load_fine_tuned
from addnorm.store.weights import build_with_weights, read_weights
from addnorm.tasks.base import Inputs, Task
from addnorm.tasks.imported import describe_imported, imported_inputs
from addnorm.tasks.lesson import runner
from addnorm.tasks.text_inputs import TextInputs
from addnorm.tasks.text_uses import TextSide


class LabelledModel(TrainedModel):
    """It takes raw rows, and answers in the target's own labels or units."""

    predictor: Predictor

    def __init__(
        self,
        task: Task,
        inputs: Inputs,
        network: nn.Module,
        summary: Mapping[str, Any],
        history: Sequence[Mapping[str, Any]],
    ) -> None:
        super().__init__(network, summary, history)
        self.predictor = predictor_for(task, inputs, runner(network, inputs), summary)
        self.task = task.name
        self.target = task.target
        self.columns = dict(inputs.columns)
        self.classes = task.label_names

    def __repr__(self) -> str:
        return f"<addnorm.Model: {self.task} {self.target!r} from {listing(self.columns)}>"

    def predict(self, data: Data, **reading: Any) -> Any:
        return self.predictor.predict(data, reading)

    def evaluate(self, data: Data, **reading: Any) -> dict[str, Any]:
        return self.predictor.evaluate(data, reading)

    def precise_predictions(self, data: Data) -> Floats:
        """Probabilities or numbers. A table's are computed in float64, so that a row's do not vary with its batch."""
        predictor = self.predictor
        if not isinstance(predictor.inputs, TextInputs):
            run = runner(copy.deepcopy(self._network).cpu().double(), predictor.inputs)
            predictor = replace(predictor, run=lambda x, *rest: run((x[0].astype(np.float64), *x[1:]), *rest))
        with collect():
            return predictor.predictions(read_table(data, Settings()))

    def _stored(self) -> tuple[dict[str, Any], dict[str, str]]:
        tokenizer = self.predictor.inputs.tokenizer_text()
        return self.predictor.to_json(), {} if tokenizer is None else {folder.TOKENIZER: tokenizer}

    def _text_side(self) -> TextSide:
        inputs = self.predictor.inputs
        if not (isinstance(inputs, TextInputs) and isinstance(bert := getattr(self._network, "bert", None), Bert)):
            raise ModelError("This is a table model and holds no BERT, which this needs. Give a text model.")
        return TextSide(bert, inputs.tokenizer, inputs.max_length, inputs.truncate)

    def _for_transformers(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        weights, side, task = self._network.state_dict(), self._text_side(), self.predictor.task
        if "head.weight" not in weights:
            raise ModelError("transformers has no model for text beside other columns. Export it with --format onnx.")
        if self.predictor.inputs.per_token:
            weights = {name: value for name, value in weights.items() if not name.startswith("bert.pooler.")}
        elif side.truncate == "head_tail":
            notify(f"Of a text past {side.max_length} tokens, transformers keeps the start; addnorm keeps both ends.")
        weight, bias, extras = task.hf_head(weights.pop("head.weight"), weights.pop("head.bias"))
        head = {f"{task.hf_head_name}.weight": weight, f"{task.hf_head_name}.bias": bias}
        return weights | head, {**extras, "architectures": [task.hf_architecture]}

    def _for_onnx(self) -> Exportable:
        imported = {name: self.summary[name] for name in ["imported"] if name in self.summary}
        return Exportable(self._network, self.predictor.inputs, self.predictor.to_json()["task"], imported)


def open_labelled(path: Path, manifest: Mapping[str, Any], device: torch.device) -> LabelledModel:
    task, inputs = stored_task(manifest), stored_inputs(path, manifest)
    network = build_with_weights(lambda: inputs.build(task), read_weights(path / folder.WEIGHTS))
    return LabelledModel(task, inputs, network.to(device), manifest["summary"], folder.read_history(path))


def open_imported(base: Base, task: Task, device: torch.device) -> LabelledModel:
    inputs = imported_inputs(base, task)
    weights, weight, bias = load_fine_tuned(base, task.hf_head_name, pooled=not inputs.per_token)
    if (len(bias), task.outputs) == (2, 1):  # Two classes share one logit.
        weight, bias = weight.diff(dim=0), bias.diff()
    network = build_with_weights(lambda: inputs.build(task), weights | {"head.weight": weight, "head.bias": bias})
    return LabelledModel(task, inputs, network.to(device), describe_imported(base, task), [])
