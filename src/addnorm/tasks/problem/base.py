"""`DataProfile`: what can be decided from the data and the settings without torch, such as the task and the split."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

from addnorm.core.config import Settings
from addnorm.data.io.table import Rows, Subset, Table
from addnorm.methods.neural.examples import Dataset
from addnorm.methods.neural.spec import NetworkSpec
from addnorm.pipeline.plan import DataChanged, Plan
from addnorm.pipeline.source import Source
from addnorm.tasks.base.task import Task


@dataclass(frozen=True, kw_only=True)
class DataProfile(ABC):
    source: Source
    task: Task  # Fitted to the data.

    @classmethod
    @abstractmethod
    def of(cls, source: Source, task: Any, reason: str) -> Self:
        """Profile the data for the `Task` subclass `task`. `reason` tells the user why that task was chosen."""

    @abstractmethod
    def facts(self) -> dict[str, Any]:
        """Return the description of the data, which goes into `Plan.facts` and the model's summary."""

    def preview(self) -> dict[str, Any]:
        """Return what `inspect` shows."""
        return self.facts()

    @abstractmethod
    def prepare(self) -> tuple[NetworkSpec, Dataset]:
        """Fit the preprocessor, choose the network, encode the data, and download the base model's weights, if any."""

    @classmethod
    @abstractmethod
    def restore(cls, plan: Plan, source: Source) -> Dataset:
        """Encode the data for a resumed run, with the saved plan's preprocessor and split."""

    @property
    def settings(self) -> Settings:
        return self.source.settings

    def make_plan(self) -> tuple[Plan, Dataset]:
        """Return a plan that has no schedule yet, and its dataset."""
        spec, dataset = self.prepare()
        return Plan(
            task=self.task, spec=spec, settings=self.settings, split=dataset.split(), facts=self.facts()
        ), dataset


def saved_subset(table: Table, rows: Rows) -> Subset:
    if rows.max() >= len(table):
        raise DataChanged
    return Subset(table, rows)
