"""The base class of tasks that choose among named classes: one for each row, or any number."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Self

from addnorm.inputs.base import Array
from addnorm.io.table import Table
from addnorm.metrics import Floats
from addnorm.tasks.base.row import RowTask


@dataclass(frozen=True, kw_only=True)
class ClassTask(RowTask):
    classes: list[str] = field(default_factory=list)

    @abstractmethod
    def with_classes(self, table: Table, classes: list[str]) -> Self:
        """Return a copy with these classes, of which some may be in no row of the table."""

    @abstractmethod
    def indicators(self, truth: Array) -> Floats:
        """Return a 0 or a 1 for each row and class."""

    @abstractmethod
    def has_unknown(self, truth: Array) -> Array:
        """Return a mask of the rows that have a class which is not among `classes`."""

    @abstractmethod
    def margins(self, predictions: Floats) -> Floats:
        """Return how far each row's probabilities are from giving another prediction, from 0 to 1."""
