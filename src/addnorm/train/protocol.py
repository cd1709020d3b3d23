"""The interfaces between the training loop and a task: `TrainingModule` and `Callback`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from addnorm.core.progress import Tick
from addnorm.data.io.table import Rows
from addnorm.train.hardware import Hardware

if TYPE_CHECKING:
    from torch import Tensor, nn

    from addnorm.train.state import State


Samples = tuple[tuple[str, str, str], ...]  # (source, output, reference) texts, which are shown but never saved.


@dataclass(frozen=True)
class StepContext:
    """What a training module needs to know about a step in order to build its batches."""

    rng: np.random.Generator  # Derived from the seed and the step alone.
    done: float  # The fraction of the run's steps that are complete.
    shard: slice = field(default_factory=lambda: slice(None))  # This process's part of a batch's examples.


@dataclass(frozen=True)
class Batch:
    """The data for one forward and backward pass."""

    inputs: tuple[Any, ...]  # The network's arguments.
    targets: Any
    counts: Mapping[str, float]  # The number of terms in each loss. Known up front, so passes can share one divisor.
    work: int  # The number of tokens or table rows, with which the time of a pass grows.


@dataclass(frozen=True)
class Validation:
    loss: float
    error: float  # The weights with the lowest error are kept; the loss breaks ties.
    metrics: dict[str, float]
    predictions: NDArray[np.float64]
    samples: Samples = ()


@dataclass(frozen=True)
class TrainingModule(ABC):
    """The batches, the loss and the validation of one task on one dataset."""

    work_unit: ClassVar[str] = "tokens"  # The unit of `Batch.work`, as the progress line names it.

    hardware: Hardware

    @property
    def shown_metrics(self) -> Sequence[str]:
        """The metrics to print after each validation."""
        return ()

    @property
    @abstractmethod
    def train_work(self) -> NDArray[np.int64]:
        """The size of each training row, in the units of `Batch.work`."""

    @property
    @abstractmethod
    def valid_work(self) -> NDArray[np.int64]: ...

    def frozen_cost(self, epochs: float) -> float:
        """Return the share of a pass in fp32 that the frozen layers take in each of so many epochs."""
        return 1.0

    @abstractmethod
    def batches(self, rows: Rows, step_context: StepContext) -> list[Batch]:
        """Return the `step_context.shard` part of these training rows, in as many batches as memory requires."""

    @abstractmethod
    def loss(self, outputs: Any, batch: Batch) -> dict[str, Tensor]:
        """Return each loss as an fp32 sum, under the same keys as `batch.counts`."""

    @abstractmethod
    def validate(self, network: nn.Module, rows: int, tick: Tick) -> Validation:
        """Score the first `rows` validation rows, calling `tick` with the number done after each pass."""


class Callback:
    """A receiver of training events. Subclasses override the methods that they need."""

    def started(self, step: int, steps: int) -> None:
        """Handle the start of training, at `step` of `steps`. The step is above 0 if a checkpoint was loaded."""

    def stepped(self, step: int, loss: float, work: int) -> None:
        """Handle the end of an optimiser step."""

    def validating(self, rows_done: int) -> None:
        """Handle the progress of a validation, which has scored `rows_done` rows so far."""

    def validated(self, entry: Mapping[str, Any], validation: Validation) -> None:
        """Handle the end of a validation, which added `entry` to the history."""

    def finished(self, state: State) -> None:
        """Handle the end of training, when the network has its best weights."""
