"""The training module of each kind of task: its batches, its loss, its validation and its summary."""

from addnorm.inputs.base import NetworkSpec
from addnorm.inputs.ensemble import EnsembleSpec
from addnorm.inputs.probe import ProbeSpec
from addnorm.tasks.base.row import RowTask
from addnorm.tasks.base.span import SpanTask
from addnorm.tasks.base.task import Task
from addnorm.tasks.modules.base import TaskModule
from addnorm.tasks.modules.cascade import CascadeModule
from addnorm.tasks.modules.ensemble import EnsembleModule
from addnorm.tasks.modules.labelled import RowModule
from addnorm.tasks.modules.pretrain import PretrainModule
from addnorm.tasks.modules.probe import ProbeModule
from addnorm.tasks.modules.spans import SpanModule
from addnorm.tasks.modules.translate import TranslateModule
from addnorm.tasks.pretrain import Pretrain
from addnorm.tasks.translate import Translate

_MODULES: list[tuple[type, type, type[TaskModule]]] = [  # (task, spec, module). The first match wins.
    (RowTask, EnsembleSpec, EnsembleModule),
    (RowTask, NetworkSpec, RowModule),
    (SpanTask, NetworkSpec, SpanModule),
    (Translate, NetworkSpec, TranslateModule),
    (Pretrain, NetworkSpec, PretrainModule),
]


def module_class(task: Task, spec: NetworkSpec) -> type[TaskModule]:
    """Return the class that trains this task on this network."""
    if isinstance(spec, ProbeSpec):
        return ProbeModule
    if spec.cascade:
        return CascadeModule
    return next(module for tasks, specs, module in _MODULES if isinstance(task, tasks) and isinstance(spec, specs))
