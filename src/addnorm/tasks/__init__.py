"""The tasks, which define what a model predicts. Each has one file here and one entry in `TASKS`.

`choice` picks the task for a table, `base/` has the base classes, and `problem/` joins a task with its data.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

from addnorm.core.errors import ModelError, listing
from addnorm.core.messages import message
from addnorm.core.stored import entry, parse
from addnorm.tasks.answer import Answer
from addnorm.tasks.base.task import Task
from addnorm.tasks.classify import Classify
from addnorm.tasks.embed import Embed
from addnorm.tasks.forecast import Forecast
from addnorm.tasks.match import Match
from addnorm.tasks.multilabel import Multilabel
from addnorm.tasks.pretrain import Pretrain
from addnorm.tasks.regress import Regress
from addnorm.tasks.tag import Tag
from addnorm.tasks.translate import Translate

# When several tasks recognise a table, the first in this order is chosen.
TASKS: dict[str, type[Task]] = {
    task.name: task for task in (Classify, Regress, Tag, Answer, Multilabel, Translate, Forecast, Match, Pretrain)
}

TaskClass = TypeVar("TaskClass", bound=type[Task])


def register(task: TaskClass) -> TaskClass:
    """Add a task that is defined outside this package to `TASKS`. Use it as a class decorator."""
    TASKS[task.name] = task
    return task


def stored_task(saved: Mapping[str, Any]) -> Task:
    """Rebuild a task from the `task` entry of a manifest or a plan."""
    if (name := entry(entry(saved, "task"), "name", str)) == Embed.name:
        return Embed()
    if name not in TASKS:
        raise ModelError(message("task-from-later-release", task=name, tasks=listing(TASKS)))
    return parse(saved["task"], TASKS[name])
