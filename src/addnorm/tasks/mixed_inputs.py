"""Text beside ordinary columns, into one network: BERT, a table ensemble, and an MLP that joins them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from addnorm.errors import plural
from addnorm.tasks.ensemble_inputs import EnsembleInputs
from addnorm.tasks.text_inputs import TextInputs

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor, nn

    from addnorm.config import Settings
    from addnorm.io.table import Rows, Table
    from addnorm.metrics import Floats
    from addnorm.nn import Bert
    from addnorm.tasks.base import Array, Feeds, Task
    from addnorm.text.tokenizer import Encoded
    from addnorm.train.hardware import Hardware


class TextsAndArrays(NamedTuple):
    texts: Encoded
    arrays: tuple[NDArray[Any], ...]  # The ensemble's inputs.
    folds: Rows  # The fold that each row was in when the ensemble trained; -1 for a row that it never saw.


@dataclass(kw_only=True)
class MixedInputs(TextInputs):
    kind = "mixed"

    table: EnsembleInputs
    joining: dict[str, int] = field(default_factory=lambda: {"hidden": 128, "category_width": 8})
    table_weights: Mapping[str, Tensor] | None = None  # The trained ensemble. Needed to start training.

    def describe(self) -> str:
        members = plural(self.table.shape["members"], "MLP")
        return f"{super().describe()}; joined in an MLP with the other columns and an ensemble of {members} on them"

    def encode(self, table: Table) -> Any:
        return TextsAndArrays(super().encode(table), self.table.encode(table), np.full(len(table), -1))

    def work(self, encoded: Any) -> NDArray[np.int64]:
        return super().work(encoded.texts)

    def collate(self, encoded: Any, rows: Rows, hardware: Hardware) -> tuple[Any, ...]:
        arrays = self.table.collate((*encoded.arrays, encoded.folds), rows, hardware)
        return *super().collate(encoded.texts, rows, hardware), *arrays

    def feeds(self, encoded: Any, rows: Rows) -> Feeds:
        return super().feeds(encoded.texts, rows) | self.table.feeds(encoded.arrays, rows)

    def random_rows(self, rows: int, longest: int, rng: np.random.Generator) -> Any:
        halves = super().random_rows(rows, longest, rng), self.table.random_rows(rows, longest, rng)
        return TextsAndArrays(*halves, np.full(rows, -1))

    def _on(self, bert: Bert, task: Task) -> nn.Module:
        from addnorm.nn.mixed import Joiner, TextAndTable

        features = self.table.features
        columns = features.width, len(features.categories)
        head = Joiner(bert.config.width, columns, features.slots, task.outputs, **self.joining)
        return TextAndTable(bert, self.table.build(task), head)

    def start(self, task: Task, settings: Settings) -> nn.Module:
        assert self.table_weights
        network = super().start(task, settings)
        network.get_submodule("table").load_state_dict(self.table_weights)
        return network

    def initial_bias(self, task: Task, truth: Array) -> Floats:
        return np.zeros(task.outputs)  # It starts out as the table's model.

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "table": self.table.to_json(), "joining": self.joining}

    @classmethod
    def beside(cls, text: TextInputs, table: EnsembleInputs) -> Self:
        return cls(**vars(text), table=table)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], tokenizer: str | None) -> Self:
        halves = TextInputs.from_json(saved, tokenizer), EnsembleInputs.from_json(saved["table"], None)
        return replace(cls.beside(*halves), joining=saved["joining"])
