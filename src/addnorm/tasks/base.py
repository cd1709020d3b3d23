"""The two halves of a model. Each is fitted on training rows, and saved as JSON beside the weights."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

if TYPE_CHECKING:
    import numpy as np
    import polars as pl
    from numpy.typing import NDArray
    from torch import Tensor, nn

    from addnorm.config import Settings
    from addnorm.data.table import Rows, Table
    from addnorm.metrics import Floats, Metrics
    from addnorm.train.hardware import Hardware


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """The output side. Its fields are what the model folder stores.

    Outputs are the network's own. Predictions are what is scored: probabilities, or numbers in the target's units.
    """

    name: ClassVar[str]
    headline: ClassVar[str]  # The metric to quote.
    constant_name: ClassVar[str]

    target: str
    output_activation: str = "none"

    @classmethod
    @abstractmethod
    def labelled(cls, table: Table, target: str) -> NDArray[np.bool_]:
        """Which rows have a target value."""

    @classmethod
    @abstractmethod
    def strata(cls, table: Table, target: str) -> NDArray[np.int64]:
        """Groups of rows to keep in proportion when splitting. Refuses a target that cannot be learnt."""

    @classmethod
    @abstractmethod
    def fit(cls, table: Table, target: str, train_rows: Rows, settings: Settings) -> Self: ...

    @property
    @abstractmethod
    def outputs(self) -> int: ...

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def encode(self, table: Table) -> NDArray[Any]:
        """The true value of each row."""

    @abstractmethod
    def start_bias(self, truth: NDArray[Any]) -> Floats:
        """The outputs of a network that knows nothing but the training targets."""

    @abstractmethod
    def losses(self, outputs: Tensor, truth: NDArray[Any]) -> Tensor:
        """One for each row."""

    @abstractmethod
    def activate(self, outputs: Floats) -> Floats:
        """Outputs to predictions."""

    @abstractmethod
    def decode(self, predictions: Floats) -> list[pl.Series]:
        """The columns that `predict` adds."""

    @abstractmethod
    def score(self, predictions: Floats, truth: NDArray[Any]) -> Metrics: ...

    @abstractmethod
    def error(self, metrics: Metrics) -> float:
        """The headline metric, turned so that lower is better."""

    @abstractmethod
    def row_errors(self, predictions: Floats, truth: NDArray[Any]) -> Floats:
        """Each row's part in `error`: the mean of these is the error, and their spread gives its uncertainty."""

    @abstractmethod
    def mean_loss(self, metrics: Metrics) -> float:
        """The training loss, from the scores of the same rows."""

    @abstractmethod
    def linear(self, features: Any, truth: NDArray[Any], new_features: Any, *, ngrams: bool) -> Floats:
        """Fit a linear baseline, and return its predictions for `new_features`."""

    @abstractmethod
    def hf_head(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor, dict[str, Any]]:
        """The last layer as `transformers` expects it, and the entries of config.json that describe it."""

    def details(self, predictions: Floats, truth: NDArray[Any]) -> dict[str, Any]:
        """What to report beside the metrics."""
        return {}


@dataclass(frozen=True, kw_only=True)
class Defaults:
    """How a kind of network trains unless the user says otherwise."""

    epochs: float
    batch_size: int
    lr: float
    head_lr_factor: float = 1.0
    weight_decay: float
    warmup: float
    patience: int
    precision: str
    optimizer: str = "adamw"
    validations: int | None = None  # In all; otherwise there is one per epoch.


class Inputs(ABC):
    """The input side: columns to arrays, and the network that takes them."""

    kind: ClassVar[str]
    work_unit: ClassVar[str]
    best_by_score: ClassVar[bool]  # Whether the headline metric, or else the loss, picks the weights to keep.

    columns: dict[str, str]  # Names and types, in the order of the training file.

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def encode(self, table: Table) -> Any: ...

    @abstractmethod
    def work(self, encoded: Any) -> NDArray[np.int64]:
        """What the time of each row grows with."""

    @abstractmethod
    def pass_limit(self, hardware: Hardware, training: bool) -> int:
        """The most work to put in one forward pass."""

    @abstractmethod
    def collate(self, encoded: Any, rows: Rows, hardware: Hardware) -> tuple[Any, ...]:
        """The network's arguments for these rows."""

    @abstractmethod
    def build(self, task: Task) -> nn.Module:
        """The network, with random weights."""

    def start(self, task: Task, settings: Settings) -> nn.Module:
        """The network as training finds it."""
        return self.build(task)

    @abstractmethod
    def defaults(self, rows: int) -> Defaults: ...

    @abstractmethod
    def to_json(self) -> dict[str, Any]: ...

    @classmethod
    @abstractmethod
    def from_json(cls, saved: Mapping[str, Any], tokenizer: str | None) -> Self: ...

    def tokenizer_text(self) -> str | None:
        return None
