"""Choosing the module that formats a task's plan and scores."""

from types import ModuleType

from addnorm.report import corpus_pages, pages
from addnorm.tasks import TASKS
from addnorm.tasks.base.task import DataFormat


def pages_for(task: str | None) -> ModuleType:
    """Return `corpus_pages` for a task that trains on a corpus, and `pages` for any other.

    Both modules define `plan`, `plan_rows`, `summary`, `shortfall`, `scored_rows`, `evaluation` and `inspection`.
    """
    return corpus_pages if task in TASKS and TASKS[task].data_format == DataFormat.CORPUS else pages
