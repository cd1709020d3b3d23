"""All that the loop knows of a task."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from addnorm.io.table import Rows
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


class TrainingModule(Protocol):
    """A task together with its data."""

    @property
    def hardware(self) -> Hardware: ...

    @property
    def train_work(self) -> NDArray[np.int64]:
        """The work in each training row."""

    @property
    def valid_work(self) -> NDArray[np.int64]: ...

    def batches(self, rows: Rows, step_context: StepContext) -> list[Batch]:
        """`step_context.shard` of these training rows, in as many passes as memory asks for."""

    def loss(self, outputs: Any, batch: Batch) -> dict[str, Tensor]:
        """Sums, in fp32, under the names of `batch.counts`."""

    def validate(self, network: nn.Module, rows: int, tick: Callable[[int], None]) -> Validation:
        """Score the first `rows` validation rows, calling `tick` with the number done after each pass."""


class Callback(Protocol):
    """Told how training goes."""

    def stepped(self, step: int, loss: float, work: int) -> None: ...

    def validating(self, rows_done: int) -> None: ...

    def validated(self, entry: Mapping[str, Any], samples: Samples) -> None: ...
