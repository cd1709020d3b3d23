"""Choosing the module that formats a task's plan and scores."""

from types import ModuleType

from addnorm.report import corpus_pages, forecast_pages, pages
from addnorm.tasks import TASKS
from addnorm.tasks.base.task import DataFormat

_MODULES = {DataFormat.CORPUS: corpus_pages, DataFormat.SERIES: forecast_pages}


def pages_for(task: str | None) -> ModuleType:
    """Return the module for a task's format of data.

    Each defines `plan`, `plan_rows`, `summary`, `shortfall`, `scored_rows`, `evaluation` and `inspection`.
    """
    return _MODULES.get(TASKS[task].data_format, pages) if task in TASKS else pages
