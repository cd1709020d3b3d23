"""The predictors that run a network. Nothing here imports torch at load."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from addnorm.core.arrays import Array
from addnorm.core.progress import Tick, progress_bar
from addnorm.data.io.table import Rows, Table
from addnorm.data.text.token_batch import TensorTokenizer
from addnorm.methods.neural.spec import NetworkSpec, RowSpec
from addnorm.methods.predictor import LabelledPredictor, Predictor
from addnorm.methods.runtime import Forward
from addnorm.store.saved import Saved

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, kw_only=True)
class NetworkPredictor(Predictor):
    spec: NetworkSpec
    forward: Forward

    @property
    def columns(self) -> dict[str, str]:
        return self.spec.preprocessor.columns

    @property
    def network(self) -> Any:
        """The PyTorch network. `Model` refuses whatever would ask a bundle for it."""
        network: nn.Module | None = self.forward.module
        assert network is not None
        return network

    def network_and_tokenizers(self) -> tuple[nn.Module | None, Sequence[TensorTokenizer]]:
        return self.forward.module, self.spec.preprocessor.tokenizers

    def for_onnx(self) -> NetworkPredictor:
        return replace(self, forward=self.forward.in_float())

    def preload(self) -> None:
        self.forward.preload()

    def saved(self) -> Saved:
        return Saved(self.spec.to_json(), self.forward.weights(), self.spec.preprocessor.tokenizer_files())


@dataclass(frozen=True, kw_only=True)
class RowNetwork(NetworkPredictor):
    """A predictor whose network reads rows, in PyTorch or from an ONNX graph."""

    spec: RowSpec


@dataclass(frozen=True, kw_only=True)
class RowPredictor(RowNetwork, LabelledPredictor):
    """A network that gives one output vector for each row of a labelled table."""

    task: Any

    def encode(self, table: Table) -> Any:
        inputs = self.for_table(table).spec.preprocessor
        return inputs.encode(self.task.schema.select(table, list(inputs.columns)))

    def check_cells(self, table: Table) -> None:
        self.encode(table)

    def predictions(self, table: Table) -> Array:
        encoded = self.encode(table)
        with progress_bar("predicting", len(table), "rows") as tick:
            return self.predict_encoded(encoded, np.arange(len(table)), tick)

    def predict_encoded(self, encoded: Any, rows: Rows, tick: Tick) -> Array:
        return self.task.activate(self.forward(encoded, rows, tick))
