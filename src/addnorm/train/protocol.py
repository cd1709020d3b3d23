"""All that the loop knows of a task."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from addnorm.io.table import Rows
from addnorm.progress import Tick
from addnorm.train.hardware import Hardware

Samples = tuple[tuple[str, str, str], ...]  # A source, the output and the reference. They are shown, and never saved.


@dataclass(frozen=True)
class StepContext:
    """The step that batches are wanted for."""

    rng: np.random.Generator  # Derived from the seed and the step alone.
    done: float  # The share of the run that is over.
    shard: slice = field(default_factory=lambda: slice(None))  # This process's part of a batch's examples.


@dataclass(frozen=True)
class Batch:
    """One forward and backward pass."""

    inputs: tuple[Any, ...]  # The network's arguments.
    targets: Any
    counts: Mapping[str, float]  # What each loss is summed over. Known up front, so passes can share one divisor.
    work: int  # Tokens, or rows of a table: what the time of a pass grows with.


@dataclass(frozen=True)
class Validation:
    loss: float
    error: float  # The weights with the lowest are kept; the loss settles a tie.
    metrics: dict[str, float]
    predictions: NDArray[np.float64]
    samples: Samples = ()


@dataclass(frozen=True)
class TrainingModule(ABC):
    """The batches, the loss and the validation of one task on one dataset."""

    hardware: Hardware

    @property
    @abstractmethod
    def train_work(self) -> NDArray[np.int64]:
        """The work in each training row."""

    @property
    @abstractmethod
    def valid_work(self) -> NDArray[np.int64]: ...

    @abstractmethod
    def batches(self, rows: Rows, step_context: StepContext) -> list[Batch]:
        """`step_context.shard` of these training rows, in as many passes as memory asks for."""

    @abstractmethod
    def loss(self, outputs: Any, batch: Batch) -> dict[str, Tensor]:
        """Sums, in fp32, under the names of `batch.counts`."""

    @abstractmethod
    def validate(self, network: nn.Module, rows: int, tick: Tick) -> Validation:
        """Score the first `rows` validation rows, calling `tick` with the number done after each pass."""


class Callback:
    """Receives the events of a training run. A subclass overrides those that it needs."""

    def started(self, step: int, steps: int) -> None:
        """Training begins at `step` of `steps`. The step is above 0 if a checkpoint was loaded."""

    def stepped(self, step: int, loss: float, work: int) -> None:
        """An optimiser step has ended."""

    def validating(self, rows_done: int) -> None:
        """A validation has scored this many rows so far."""

    def validated(self, entry: Mapping[str, Any], validation: Validation) -> None:
        """A validation has ended, and `entry` was added to the history."""
