"""Choosing the task for a table, from the settings or from the table's contents."""

from addnorm.core.config import Settings, normalise_name
from addnorm.core.errors import ConfigError, DataError, listing
from addnorm.core.messages import Message, message
from addnorm.data.io.table import Table
from addnorm.data.tabular.schema import refuse_merged_codes
from addnorm.data.tabular.target import find_target, holds_amounts, named_column, require_target
from addnorm.data.tabular.totals import without_footer
from addnorm.tasks import TASKS
from addnorm.tasks.base.class_codes import class_code_reason
from addnorm.tasks.base.task import DataFormat, Task
from addnorm.tasks.classify import MAX_CLASSES, Classify
from addnorm.tasks.forecast import Forecast
from addnorm.tasks.multilabel import Multilabel
from addnorm.tasks.pretrain import Pretrain
from addnorm.tasks.regress import Regress
from addnorm.tasks.tag import Tag
from addnorm.tasks.translate import Translate, holds_records, refuse_other_labels, translation_flag

Choice = tuple[type[Task], str]  # A task, and the reason for it.


def named_task(settings: Settings) -> type[Task] | None:
    """Return the task that `--task` names. Pre-training has a command of its own, and cannot be named."""
    offered = {normalise_name(name): task for name, task in TASKS.items() if task.data_format != DataFormat.CORPUS}
    if settings.task is not None and settings.task not in offered:
        names = ", ".join(task.name for task in offered.values())
        raise ConfigError(message("task-unknown", task=settings.task, tasks=names))
    return offered.get(settings.task or "")


def _recognised(table: Table, settings: Settings) -> Choice | None:
    labelled = (task for task in TASKS.values() if task.data_format == DataFormat.LABELLED)
    return next(((task, why) for task in labelled if (why := task.recognise(table, settings))), None)


def _has_labels(table: Table, settings: Settings) -> bool:
    return not (name := named_column(table, settings.target or "label")) or table.strings(name).count() > 0


def classify_or_regress(are_amounts: bool, reason: Message) -> Choice:
    return Regress if are_amounts else Classify, reason


def choose_task(table: Table | None, settings: Settings) -> Choice:
    """Return the task that the settings ask for; else one that recognises the table; else classify or regress.

    The reason for the choice is returned too. A `table` of None means a corpus to pre-train on.
    """
    if table is None:
        return Pretrain, message("reason-corpus")
    if given := settings.given_among(["horizon", "date", "series"]):
        if named_task(settings) not in (None, Forecast):
            raise ConfigError(message("forecast-with-other-task", flag=f"--{given[0]}", task=settings.task))
        return Forecast, message("set-with", flag=f"--{given[0]}")
    if settings.words:
        if (task := named_task(settings)) and not task.reads_token_tags:
            raise ConfigError(message("words-with-other-task", task=settings.task))
        return Tag, message("set-with", flag="--words")
    if flag := translation_flag(settings):
        return Translate, message("set-with", flag=flag)
    if task := named_task(settings):
        parts = [] if named_column(table, settings.target) else settings.target_parts
        if task is not Multilabel and parts and all(named_column(table, part) for part in parts):
            raise ConfigError(message("task-takes-one-target", task=task.name))
        return task, message("set-with", flag="--task")
    if settings.classes:
        reason = Multilabel.recognise(table, settings) if _has_labels(table, settings) else None
        return (Multilabel, reason) if reason else (Classify, message("set-with", flag="--classes"))
    if (reason := Translate.recognise(table, settings)) and not _recognised(table, settings):
        refuse_other_labels(table, settings)
        return Translate, reason
    table = without_footer(table, settings)
    if choice := _recognised(table, settings):
        return choice
    target = require_target(table, settings.target)
    if settings.check_cells and holds_records(table, target):
        raise DataError(
            message(
                "target-is-records",
                where=table.in_column(target),
                cell=listing(table.strings(target).drop_nulls()[:1]),
                columns=listing(table.columns, 20),
            )
        )
    refuse_merged_codes(table, target, "--task classify", "--task regress")
    are_amounts, reason = holds_amounts(table, target)
    if are_amounts and (why := class_code_reason(table, target, MAX_CLASSES, settings)):
        return Classify, why
    return classify_or_regress(are_amounts, reason)


def has_target(table: Table, settings: Settings) -> bool:
    """Return whether the settings or the table say what to predict."""
    task = named_task(settings)
    if (
        settings.horizon
        or settings.target
        or settings.classes
        or settings.words
        or translation_flag(settings)
        or (task and task.names_its_inputs)
    ):
        return True
    return any(one.recognise(table, settings) for one in TASKS.values()) or find_target(table, None) is not None
