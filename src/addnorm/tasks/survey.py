"""All that can be decided from the data alone, with no download and no torch. `inspect` shows it; `fit` acts on it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from addnorm.config import NEW_BERT, PRETRAINING, TRANSLATING, Settings
from addnorm.data.grid import without_footer
from addnorm.data.language import detect_language
from addnorm.data.read import Data, read_table
from addnorm.data.schema import IGNORED, Column
from addnorm.data.split import split_rows
from addnorm.data.table import Rows, Table
from addnorm.errors import DataError, listing, plural
from addnorm.notices import collect, notify
from addnorm.tasks import TASKS, table_inputs, text_inputs
from addnorm.tasks.base import Task
from addnorm.tasks.columns import choose_inputs, type_columns
from addnorm.tasks.leaks import warn_of_copies, warn_of_repeats
from addnorm.tasks.target import find_target, guess_task, labelled_rows

_FEWEST_ROWS = 4


@dataclass(frozen=True)
class Part:
    """Some rows of a table."""

    whole: Table
    rows: Rows

    @property
    def table(self) -> Table:
        return self.whole.take(self.rows)


def describe_columns(table: Table, columns: dict[str, Column]) -> dict[str, Any]:
    return {
        name: {"type": columns[name].type, "reason": columns[name].reason, "empty": table.strings(name).null_count()}
        for name in table.columns
    }


@dataclass(frozen=True)
class Survey:
    task: Task
    task_reason: str
    columns: dict[str, Column]
    train: Part
    valid: Part
    language: str | None  # None for a table.
    base: str | None  # None for a table, and for a new BERT.

    @property
    def is_text(self) -> bool:
        return self.language is not None

    @property
    def inputs(self) -> dict[str, str]:
        return _used(self.columns)

    def to_json(self) -> dict[str, Any]:
        table, task = self.train.whole, self.task
        target = Column("category" if task.name == "classify" else "number", f"the target, {task.describe()}")
        return {
            "task": task.name,
            "task_reason": self.task_reason,
            "target": task.target,
            "rows": len(table),
            "read_as": dict(table.read_as),
            "columns": describe_columns(table, {**self.columns, task.target: target}),
            "split": {"train": len(self.train.rows), "valid": len(self.valid.rows)},
            "network": "BERT" if self.is_text else "MLP",
            "language": self.language,
            "base": self.base,
        }


def _used(columns: dict[str, Column]) -> dict[str, str]:
    return {name: column.type for name, column in columns.items() if column.type != IGNORED}


def _held_out(rows: int, is_text: bool, share: float | None) -> int:
    """A tenth; a fifth of a small file, whose score would be all noise; and no more than a steady score needs."""
    if share is not None:
        return min(max(1, round(share * rows)), rows - 2)
    return max(1, min(max(rows // 10, min(rows // 5, 200)), 1000 if is_text else 10_000))


def _split(
    table: Table, strata: Rows, task: Task, inputs: dict[str, str], valid: Data, settings: Settings
) -> tuple[Part, Part]:
    if valid is None:
        held_out = _held_out(len(table), "text" in inputs.values(), settings.valid_share)
        train_rows, valid_rows = split_rows(strata, held_out, settings.seed)
        return Part(table, train_rows), Part(table, valid_rows)
    other = read_table(valid, settings, [task.target, *inputs])
    other.require([task.target, *inputs])
    other = labelled_rows(task, without_footer(other), task.target)
    task.encode(other)  # Names any label that training lacks, before training begins.
    return Part(table, np.arange(len(table))), Part(other, np.random.default_rng(settings.seed).permutation(len(other)))


def idle_settings(is_text: bool, base: str | None) -> list[str]:
    """The settings that have no effect on such a model."""
    others = [*PRETRAINING, *TRANSLATING]
    if not is_text:
        return [*others, *text_inputs.SETTINGS]
    if base:
        return [*others, *table_inputs.SETTINGS, *NEW_BERT]
    return [*others, "pretrained", *(name for name in table_inputs.SETTINGS if name != "activation")]


def survey(table: Table, settings: Settings, valid: Data = None) -> Survey:
    table, target = without_footer(table), find_target(table, settings.target)
    if target is None:
        raise DataError(f"Say which column to predict with --target. {table.source} has {listing(table.columns, 40)}.")
    name, reason = (settings.task, "set with --task") if settings.task else guess_task(table, target)
    kind = TASKS[name]
    table = labelled_rows(kind, table, target)
    if len(table) < _FEWEST_ROWS:
        raise DataError(
            f"{table.source} has {plural(len(table), 'labelled row')}. Training and validation need at least "
            f"{_FEWEST_ROWS}, and a useful model needs dozens or more."
        )
    strata = kind.strata(table, target)
    with collect(muted=True):  # Choosing the inputs needs a task, and the final one needs the split.
        draft = kind.fit(table, target, np.arange(len(table)), settings)
    columns = choose_inputs(table, draft, type_columns(table, target, settings), settings)
    inputs = _used(columns)
    train, held = _split(table, strata, draft, inputs, valid, settings)
    task = kind.fit(table, target, train.rows, settings)
    warn_of_copies(table, inputs, target)
    warn_of_repeats(train.table, held.table, inputs)

    language = base = None
    if "text" in inputs.values():
        language = detect_language(pl.concat([table.strings(name).alias("text") for name in inputs]))
        base = None if settings.size or settings.width else settings.base or text_inputs.BASES[language]
    if given := settings.among(idle_settings(language is not None, base)):
        notify(f"This is a {'text' if language else 'table'} model, on which {listing(given)} has no effect.")
    return Survey(task, reason, columns, train, held, language, base)
