"""Reading the user's data for one run."""

from collections.abc import Callable
from dataclasses import dataclass, field

from addnorm.config import Settings
from addnorm.errors import DataError
from addnorm.io.lines import is_lines, read_aligned
from addnorm.io.read import Data, read_table
from addnorm.io.table import Table
from addnorm.store.bases import Base, open_base
from addnorm.tabular.totals import without_totals
from addnorm.tasks.choice import named_task
from addnorm.tasks.translate import translation_flag
from addnorm.train.budget import Clock


@dataclass(frozen=True, kw_only=True)
class Source:
    """The user's data as it was read, with the settings and the clock of the run."""

    data: Data
    table: Table | None  # None for a corpus, which is streamed from `data`.
    valid: Data  # The validation data, unread until the task's columns are known.
    settings: Settings
    on_cpu: bool
    clock: Clock = field(default_factory=Clock)
    base_opener: Callable[[str], Base] = open_base

    def open_base(self, name: str) -> Base:
        """Open a base model. Downloading does not count against the time budget."""
        with self.clock.paused():
            return self.base_opener(name)


def read_training_table(data: Data, settings: Settings) -> Table:
    """Read the table for any task of `fit`. Two aligned text files become one table."""
    is_translation = translation_flag(settings)
    if settings.target_file is not None:
        return read_aligned(data, settings.target_file, settings)
    if is_translation and not (settings.target or settings.source) and is_lines(data, None, settings):
        raise DataError(
            f"{data} is not a table with a header. Give the other side's lines as --target-file, or add a row of "
            "column names and name one with --target."
        )
    named = [name for name in (settings.target, settings.source) if name]
    find_tags = not is_translation and ((task := named_task(settings)) is None or task.reads_token_tags)
    return without_totals(read_table(data, settings, named + settings.target_parts, find_tags=find_tags), settings)
