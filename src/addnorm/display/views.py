"""Which module draws the plan and the scores of a task."""

from types import ModuleType

from addnorm.display import corpus_pages, pages
from addnorm.tasks import TASKS
from addnorm.tasks.base.task import DataFormat


def pages_for(task: str | None) -> ModuleType:
    """Both modules offer `plan`, `plan_rows`, `summary`, `shortfall`, `scored_rows`, `evaluation` and `inspection`."""
    return corpus_pages if task in TASKS and TASKS[task].data_format == DataFormat.CORPUS else pages
