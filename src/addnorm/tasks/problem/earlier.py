"""One of addnorm's own models, given as `--base`: what a new run keeps of its columns, classes and network."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeVar, cast

import numpy as np

from addnorm.core.arrays import Array
from addnorm.core.config import NEW_BERT, PLAIN_MLP, Settings
from addnorm.core.errors import ConfigError, listing
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.table import Rows, Table, match_name, plain_name
from addnorm.data.tabular.anonymity import owners_of
from addnorm.data.tabular.schema import IGNORED, Column
from addnorm.data.text.seen import TrainingRecord
from addnorm.store.saved import Saved
from addnorm.tasks.base.labelled import LabelledTask
from addnorm.tasks.base.task import Task

AnyTask = TypeVar("AnyTask", bound=Task)
_FEWEST_NEW_ROWS = 20
_SHAPING = (
    *(*PLAIN_MLP, "hidden", "members", *NEW_BERT),
    *("layers", "decoder_layers", "pre_norm", "shared_vocabulary", "ignore", "types"),
)


class WarmStart(Enum):
    """What a later run can take over from a model."""

    NETWORK = auto()  # All of it or nothing, with the model's own columns.
    HEAD = auto()  # Its encoder, and its head too if the task is the same.
    ENCODER = auto()


@dataclass(frozen=True, kw_only=True)
class EarlierModel:
    name: str
    task: Task
    saved: Saved  # Without its weights.
    read_weights: Callable[[], Mapping[str, Array]]
    columns: dict[str, str]
    record: TrainingRecord | None
    warm_start: WarmStart

    @property
    def kind(self) -> str:
        return self.saved.inputs["kind"]

    def task_like(self, task: AnyTask) -> AnyTask | None:
        """Return the earlier model's task, if it is of the same kind as `task`."""
        return cast(AnyTask, self.task) if self.task.name == task.name else None

    def require_same_network(self, task: Task | type[Task], settings: Settings) -> None:
        """Refuse another task, and settings of the shape, for a model whose whole network goes on training."""
        if self.task.name != task.name:
            raise ConfigError(message("earlier-other-task", name=self.name, theirs=self.task.name, ours=task.name))
        if given := settings.given_among(_SHAPING):
            raise ConfigError(message("earlier-fixes-shape", settings=listing(given)))

    def columns_in(self, table: Table, target: str) -> dict[str, Column]:
        """Return the types of a table model's own columns. Any other column is ignored."""
        table.require(own := self.columns)
        if match_name(target, own):
            raise ConfigError(message("earlier-reads-target", name=self.name, target=target))
        used = {
            table.find(name, "that the model needs"): Column(kind, message("column-of-base"))
            for name, kind in own.items()
        }
        return {
            name: used.get(name, Column(IGNORED, message("column-not-of-base")))
            for name in table.columns
            if name != target
        }

    def continued(self, task: LabelledTask, table: Table) -> LabelledTask | None:
        """Return the task with the earlier one's classes or scale, or None if the earlier head is of no use to it."""
        if (old := self.task_like(task)) is None or self.warm_start is WarmStart.ENCODER:
            return None
        return task.continued(old, table, is_head_optional=self.warm_start is WarmStart.HEAD, name=self.name)

    def note_changes(self, task: LabelledTask) -> None:
        if (old := self.task_like(task)) and plain_name(old.target) != plain_name(task.target):
            notify(message("other-target", name=self.name, theirs=old.target, ours=task.target))

    def new_rows(self, table: Table, columns: dict[str, str] | None = None) -> Rows | None:
        """Return the rows that can validate the earlier model, or None if all can. The result is empty if too few can.

        These are the rows that it never saw, from owners of whom it saw no row if there are enough of those.
        """
        record, columns = self.record, columns or self.columns
        if record is None or not all(match_name(name, table.columns) for name in columns):
            notify(message("base-rows-unknown", name=self.name))
            return None
        if (rows := record.new_rows(checksums := record.checksums(table, columns))) is None:
            return None
        owners = owners_of(table)
        unmet = rows[~np.isin(owners[rows], owners[np.isin(checksums, record.seen.checksums)])]
        return next((some for some in (unmet, rows) if len(some) >= _FEWEST_NEW_ROWS), rows[:0])
