"""`Problem`: a task with its data, as far as that can be decided without a method and without torch."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, TypeVar

from addnorm.core.config import Settings
from addnorm.core.errors import DataError
from addnorm.core.messages import message
from addnorm.data.io.table import Rows, Subset, Table
from addnorm.data.text.seen import TrainingRecord
from addnorm.tasks.base.task import Task
from addnorm.tasks.problem.earlier import EarlierModel
from addnorm.tasks.problem.source import Source

T = TypeVar("T")


class DataChanged(DataError):
    """The data given to a resumed run differs from the data that the run started with."""

    def __init__(self) -> None:
        super().__init__(message("resume-data-changed"))


@dataclass(frozen=True, kw_only=True)
class Problem(ABC):
    settings_read: ClassVar[tuple[str, ...]]  # The settings that this kind of problem reads, beside those of reading.

    source: Source
    task: Task  # Fitted to the data.
    columns: dict[str, str]  # The name and the type of each input column.
    facts: dict[str, Any]  # The description of the data, which goes into the plan and the model's summary.
    earlier: EarlierModel | None = None  # The model whose head, or whole network, goes on training.
    _results: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @classmethod
    @abstractmethod
    def of(cls, source: Source, task: Any, reason: str) -> Self:
        """Pose the problem for the `Task` subclass `task`. `reason` tells the user why that task was chosen."""

    @classmethod
    @abstractmethod
    def restore(cls, source: Source, task: Any, plan: Mapping[str, Any]) -> Self:
        """Read the data of a resumed run, with the columns and the split of its saved plan."""

    @abstractmethod
    def split(self) -> dict[str, Any]:
        """Return the training and validation split, in the form that a plan stores."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Return a hash of the user's data, by which a resumed run notices a change."""

    @abstractmethod
    def record(self) -> TrainingRecord:
        """Return the checksums of the training data, and of the data of the model that this one goes on from."""

    @property
    def settings(self) -> Settings:
        return self.source.settings

    @property
    def language(self) -> str | None:
        """The language of the text columns, or None if there are none."""
        return self.facts["language"]

    def reads(self) -> set[str]:
        """Return the names of the settings that have an effect on this problem."""
        return set(self.settings_read)

    def repeat_settings(self) -> dict[str, Any]:
        """Return what was inferred from the data, and must be given to repeat the run on it."""
        return {}

    def once(self, compute: Callable[..., T], *arguments: Any) -> T:
        """Return `compute(*arguments)`, which is run only once for the same objects. Methods keep encodings so."""
        if (key := (compute, *map(id, arguments))) not in self._results:
            self._results[key] = arguments, compute(*arguments)  # Keeping the arguments keeps their ids unique.
        return self._results[key][1]


def hash_cells(tables: Iterable[Table], columns: Sequence[str]) -> str:
    digest = hashlib.sha256()
    for table in map(Table.as_written, {id(table): table for table in tables}.values()):
        for name in columns:
            digest.update(table.strings(name).to_frame().write_csv().encode())
    return digest.hexdigest()


def saved_subset(table: Table, rows: Rows) -> Subset:
    if rows.max() >= len(table):
        raise DataChanged
    return Subset(table, rows)
