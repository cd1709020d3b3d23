"""The training module of each kind of task: its batches, its loss, its validation and its summary."""

from addnorm.methods.cascade.method import CascadeModule
from addnorm.methods.finetune.training import SpanModule
from addnorm.methods.mlp.ensemble import EnsembleSpec
from addnorm.methods.mlp.training import EnsembleModule
from addnorm.methods.neural.labelled import RowModule
from addnorm.methods.neural.spec import NetworkSpec
from addnorm.methods.neural.training import TaskModule
from addnorm.methods.pretraining.training import PretrainModule
from addnorm.methods.probe.method import ProbeModule
from addnorm.methods.probe.spec import ProbeSpec
from addnorm.methods.translation.training import TranslateModule
from addnorm.tasks.base.row import RowTask
from addnorm.tasks.base.span import SpanTask
from addnorm.tasks.base.task import Task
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
