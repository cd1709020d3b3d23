"""Which task a table calls for."""

from addnorm.config import Settings
from addnorm.errors import ConfigError
from addnorm.io.table import Table
from addnorm.tabular.target import guess_task, named_column, require_target
from addnorm.tasks import TASKS
from addnorm.tasks.base import Task


def recognised(table: Table, settings: Settings) -> tuple[type[Task], str] | None:
    """A task that the table's form gives away, and the reason."""
    return next(((kind, why) for kind in TASKS.values() if (why := kind.recognise(table, settings))), None)


def choose_task(table: Table, settings: Settings, older_rules: bool, by_form: bool) -> tuple[Task, str]:
    """The task with its columns, and the reason for it. Without `by_form`, it is classes or a number."""
    if settings.task:
        parts = [] if named_column(table, settings.target) else settings.target_parts
        if settings.task != "multilabel" and parts and all(named_column(table, part) for part in parts):
            raise ConfigError(f"--task {settings.task} takes one target. Give one, or use --task multilabel.")
        kind, reason = TASKS[settings.task], "set with --task"
    elif by_form and (found := recognised(table, settings)):
        kind, reason = found
    else:
        name, reason = guess_task(table, require_target(table, settings.target), older_rules)
        kind = TASKS[name]
    return kind.find(table, settings), reason
