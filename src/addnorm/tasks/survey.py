"""All that can be decided from the data alone, with no download and no torch. `inspect` shows it; `fit` acts on it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from addnorm.config import NEW_BERT, PRETRAINING, TRANSLATING, Settings
from addnorm.errors import DataError, listing, plural
from addnorm.io.categories import category_keys
from addnorm.io.grid import without_footer
from addnorm.io.read import Data
from addnorm.io.table import Table
from addnorm.metrics import Floats
from addnorm.notices import collect, notify
from addnorm.store.folder import FIRST_WITH_ENSEMBLES, FIRST_WITH_MIXED, FORMAT
from addnorm.tabular.duplicates import count_duplicates, row_hashes, warn_of_repeats
from addnorm.tabular.leaks import find_leaks
from addnorm.tabular.schema import IGNORED, Column
from addnorm.tasks import table_inputs, text_inputs
from addnorm.tasks.base import Task
from addnorm.tasks.choice import choose_task
from addnorm.tasks.class_weights import class_weights
from addnorm.tasks.columns import UNREAD_TEXT, choose_inputs, columns_in_roles, type_columns
from addnorm.tasks.holdout import Part, hold_out
from addnorm.tasks.older_columns import choose_one_side
from addnorm.tasks.row_task import RowTask
from addnorm.text.language import detect_language

_FEWEST_ROWS = 4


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
    held_out: str  # How the validation rows were chosen.
    class_weights: Floats | None
    checks: dict[str, Any]
    language: str | None  # None for a table.
    base: str | None  # None for a table, and for a new BERT.

    @property
    def is_text(self) -> bool:
        return self.language is not None

    @property
    def is_mixed(self) -> bool:
        return self.is_text and set(self.inputs.values()) != {"text"}

    @property
    def inputs(self) -> dict[str, str]:
        return _used(self.columns)

    def to_json(self) -> dict[str, Any]:
        table, task = self.train.whole, self.task
        target = Column(task.target_type, f"the target, {task.describe()}")
        return {
            "task": task.name,
            "task_reason": self.task_reason,
            "target": task.target,
            "rows": len(table),
            "read_as": dict(table.read_as),
            "columns": describe_columns(table, {**self.columns, task.target: target}),
            "split": {"train": len(self.train.rows), "valid": len(self.valid.rows)},
            "held_out": self.held_out,
            **self.checks,
            "network": "BERT and MLP" if self.is_mixed else "BERT" if self.is_text else "MLP",
            "language": self.language,
            "base": self.base,
        }


def _used(columns: dict[str, Column]) -> dict[str, str]:
    return {name: column.type for name, column in columns.items() if column.type != IGNORED}


def _checks(train: Part, valid: Part, columns: dict[str, Column], task: Task) -> dict[str, Any]:
    """What could make the scores mislead."""
    table, inputs = train.whole, _used(columns)
    unread = {name: "text" for name, column in columns.items() if column.reason == UNREAD_TEXT}
    leaks = find_leaks(table, inputs, unread, task.target)
    hashes = row_hashes(table, inputs)
    held = hashes if valid.whole is table else row_hashes(valid.whole, inputs)
    warn_of_repeats(hashes[train.rows], held[valid.rows], inputs)
    duplicates = count_duplicates(hashes, category_keys(table.strings(task.target)))
    return {"balance": task.balance(table), "duplicates": duplicates, "leaks": leaks}


def idle_settings(task: Task, is_text: bool, base: str | None) -> list[str]:
    """The settings that have no effect on such a model."""
    others = [name for name in (*PRETRAINING, *TRANSLATING, "span_ends") if name not in task.settings]
    others += ["truncate"] * bool(task.roles)
    if not is_text:
        return [*others, *text_inputs.SETTINGS]
    if base:
        return [*others, *table_inputs.SETTINGS, *NEW_BERT]
    return [*others, "pretrained", "quality", *(name for name in table_inputs.SETTINGS if name != "activation")]


def _columns(table: Table, task: Task, settings: Settings, began_in: int) -> dict[str, Column]:
    if not isinstance(task, RowTask):
        return columns_in_roles(table, task)
    columns = type_columns(table, task.target, settings, began_in < FIRST_WITH_ENSEMBLES)
    return (choose_inputs if began_in >= FIRST_WITH_MIXED else choose_one_side)(table, task, columns, settings)


def survey(
    table: Table, settings: Settings, valid: Data = None, began_in: int = FORMAT, quality: str = "balanced"
) -> Survey:
    """`began_in` is the format of the run, and `quality` the one that it will have."""
    table = without_footer(table)
    found, reason = choose_task(table, settings, began_in < FIRST_WITH_ENSEMBLES, began_in >= FIRST_WITH_MIXED)
    table = found.labelled(table, settings)
    if len(table) < _FEWEST_ROWS:
        raise DataError(
            f"{table.source} has {plural(len(table), 'labelled row')}. Training and validation need at least "
            f"{_FEWEST_ROWS}, and a useful model needs dozens or more."
        )
    strata = found.strata(table)
    with collect(muted=True):  # Choosing the inputs needs a task, and the final one needs the split.
        draft = found.fitted(table, np.arange(len(table)), settings)
    columns = _columns(table, draft, settings, began_in)
    inputs = _used(columns)
    train, held, how = hold_out(table, strata, draft, inputs, valid, settings)
    task = found.fitted(table, train.rows, settings)
    checks, weights = _checks(train, held, columns, task), None
    if settings.class_weight:
        weights = class_weights(task, task.encode(table)[train.rows], settings.class_weight)

    language = base = None
    if texts := [name for name, kind in inputs.items() if kind == "text"]:
        language = detect_language(pl.concat([table.strings(name) for name in texts]))
        usual = text_inputs.default_base(language, full_size=quality == "best", cased=task.needs_case)
        base = None if settings.size or settings.width else settings.base or usual
    if given := settings.among(idle_settings(task, language is not None, base)):
        notify(f"This is a {'text' if language else 'table'} model, on which {listing(given)} has no effect.")
    return Survey(task, reason, columns, train, held, how, weights, checks, language, base)
