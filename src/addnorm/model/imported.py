"""A BERT from the hub that is already fine-tuned. It knows its labels, but not the columns it was trained on."""

from dataclasses import replace

import torch

from addnorm.config import Settings
from addnorm.data.read import Data
from addnorm.data.table import Table, match_name
from addnorm.data.text_tables import text_column
from addnorm.model.labelled import LabelledModel
from addnorm.store import folder
from addnorm.store.bases import Base
from addnorm.store.pretrained import load_fine_tuned
from addnorm.store.weights import built_with
from addnorm.tasks.base import Inputs, Task
from addnorm.tasks.imported import describe_imported, imported_inputs
from addnorm.tasks.new_rows import read_rows, renamed
from addnorm.tasks.text_inputs import TextInputs

_PAIR = ["text", "text_pair"]


class ImportedModel(LabelledModel):
    """It takes a table's only text; and a model of classes or scores takes a pair too."""

    _inputs: TextInputs

    def _record_columns(self, data: Data) -> list[str]:
        first = data[0] if isinstance(data, list | tuple) and data else None
        is_pair = isinstance(first, list | tuple) and len(first) == 2 and not self._task.roles
        return _PAIR if is_pair else list(self.columns)

    def _read(self, data: Data, settings: Settings) -> Table:
        return read_rows(data, list(self.columns), settings, lines=len(self.columns) == 1)

    def _named(self, table: Table, settings: Settings) -> Table:
        if len(self.columns) > 1:
            return table
        return renamed(table, "text", text_column(table, settings.column or match_name("text", table.columns)))

    def _inputs_for(self, table: Table) -> Inputs:
        is_pair = match_name(_PAIR[1], table.columns) and not self._task.roles
        return replace(self._inputs, columns=dict.fromkeys(_PAIR, "text")) if is_pair else self._inputs


def open_imported(base: Base, task: Task, device: torch.device) -> ImportedModel:
    with folder.reading(base.name):
        inputs = imported_inputs(base, task)
        weights, weight, bias = load_fine_tuned(base, task.hf_head_name, pooled=not inputs.per_token)
        if (len(bias), task.outputs) == (2, 1):  # Two classes share one logit.
            weight, bias = weight.diff(dim=0), bias.diff()
        network = built_with(lambda: inputs.build(task), weights | {"head.weight": weight, "head.bias": bias})
    return ImportedModel(task, inputs, network.to(device), describe_imported(base, task), [])
