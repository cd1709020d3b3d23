"""`TaskModule`, the base class that binds a task to a network and a dataset for training."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import nn

from addnorm.core.arrays import Array
from addnorm.core.config import Settings
from addnorm.core.files import user_path
from addnorm.data.io.table import Table
from addnorm.methods.neural.examples import Dataset
from addnorm.methods.neural.spec import NetworkSpec
from addnorm.methods.neural.warm_start import load_earlier
from addnorm.tasks.base.task import Baseline, Task
from addnorm.train.protocol import TrainingModule, Validation
from addnorm.train.recipe import Recipe
from addnorm.train.schedule import DataSize
from addnorm.train.state import State


class Outcome(NamedTuple):
    """The parts of a finished run that its model and its report are built from."""

    task: Task  # Tuned on the validation predictions.
    network: nn.Module
    scores: dict[str, Any]  # The entries that the task adds to the summary.
    rows: Table | None = None  # The validation rows that were scored.
    predictions: Array | None = None  # The predictions for those rows.
    spec: NetworkSpec | None = None  # The plan's spec, if the validation rows have changed it.


class TrainingResult(NamedTuple):
    state: State
    initial: Validation | None  # The validation before the first step, for a task that makes one.
    outcome: Outcome | None = None  # Only `TaskModule.solve` sets this.


@dataclass(frozen=True)
class TaskModule(TrainingModule, ABC):
    """A `TrainingModule` that also initialises the network, computes the baselines and summarises the result."""

    task: Task
    spec: NetworkSpec
    dataset: Dataset
    settings: Settings

    @property
    def size(self) -> DataSize:
        return DataSize(len(self.train_work), float(self.train_work.mean()), len(self.valid_work))

    @property
    @abstractmethod
    def shown_metrics(self) -> Sequence[str]:
        """The metrics to print after each validation."""

    @abstractmethod
    def initial_bias(self) -> Array:
        """Return the output layer's initial bias."""

    def start_network(self) -> nn.Module:
        """Return the network that training starts from. The seed alone decides its random weights."""
        head = self.task.head._replace(bias=self.initial_bias())
        self.hardware.seed(self.settings.seed)
        network = self.spec.initialise(head, self.settings)
        if self.spec.continues:
            load_earlier(network, self.task, self.spec, user_path(str(self.settings.base)))
        return network.to(self.hardware.device)

    def solve(self, network: nn.Module) -> Outcome | None:
        """Fit the network directly, if its weights have a closed form. Return None if it needs the training loop."""
        return None

    def baselines(self) -> list[Baseline]:
        return []

    def validate_initial(self, network: nn.Module, rows: int) -> Validation | None:
        """Score the network before its first step, if the task's summary shows that."""
        return None

    @abstractmethod
    def summarise(self, result: TrainingResult, recipe: Recipe, baselines: Sequence[Baseline]) -> Outcome: ...

    def plan_facts(self) -> dict[str, Any]:
        return self.spec.plan_facts(self.settings)

    def repeat_settings(self, recipe: Recipe) -> dict[str, Any]:
        """Return the settings that repeat this run on any machine, with no time budget."""
        return {**self.settings.given(), "steps": recipe.steps}
