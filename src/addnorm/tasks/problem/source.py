"""`Source`: everything that the user gave to one run."""

from dataclasses import dataclass, field

from addnorm.core.config import Settings
from addnorm.data.io.read import Data
from addnorm.data.io.table import Table
from addnorm.store.bases import Base, open_base
from addnorm.tasks.base.task import DataFormat
from addnorm.tasks.problem.earlier import EarlierModel
from addnorm.train.budget import Clock
from addnorm.train.hardware import choose_device


@dataclass(frozen=True, kw_only=True)
class Source:
    """The user's data as it was read, with the settings and the clock of the run."""

    data: Data
    table: Table | None  # None for a corpus, which is streamed from `data`.
    valid: Data  # The validation data, unread until the task's columns are known.
    settings: Settings
    on_cpu: bool | None  # Whether to plan for a CPU. With None, `plans_for_cpu` asks torch.
    clock: Clock = field(default_factory=Clock)
    base_model: EarlierModel | None = None  # The model `--base`, if it is one of addnorm's.

    @property
    def rows(self) -> Table:
        assert self.table is not None
        return self.table

    @property
    def plans_for_cpu(self) -> bool:
        return choose_device(self.settings.device).type == "cpu" if self.on_cpu is None else self.on_cpu

    @property
    def earlier(self) -> EarlierModel | None:
        """The model `--base`, if `fit` trained it and its weights are used. A pre-trained one is only an encoder."""
        model = self.base_model
        is_used = model and model.task.data_format != DataFormat.CORPUS and self.settings.pretrained is not False
        return model if is_used else None

    def open_base(self, name: str, *, with_weights: bool = False) -> Base:
        """Open a base model. Downloading does not count against the time budget."""
        with self.clock.paused():
            base = open_base(name)
            if with_weights:
                base.fetch_weights()
        return base
