"""Loading an earlier model's weights into a network whose classes or categories may have grown."""

# K members (1 for a single network), C classes, O outputs

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from addnorm.data.tabular.features import Features
from addnorm.methods.mlp.ensemble import EnsembleSpec
from addnorm.methods.neural.spec import NetworkSpec
from addnorm.methods.neural.text import TextSpec
from addnorm.methods.specs import stored_spec
from addnorm.store import folder
from addnorm.store.weights import read_weights
from addnorm.tasks import stored_task
from addnorm.tasks.base.classes import ClassTask
from addnorm.tasks.base.task import Task
from addnorm.tasks.tag import Tag
from addnorm.train.state import require_shapes


def _output_names(task: Task) -> Sequence[str] | None:
    return task.classes if isinstance(task, ClassTask) else task.tags if isinstance(task, Tag) else None


def _known_outputs(old: Tensor, fresh: Tensor, members: int, before: Task, after: Task) -> Tensor:
    """Return an output layer's tensor with old rows for the classes that it knows, and fresh rows for others."""
    old_names, names = _output_names(before), _output_names(after)
    if old_names is None or names is None or old_names == names:
        return old

    def by_class(values: Tensor, task: Task, classes: int) -> Tensor:
        values_KO = values.reshape(members, task.head.outputs, -1)  # Two classes share one logit, the second's.
        return torch.cat([torch.zeros_like(values_KO)] * (classes - task.head.outputs) + [values_KO], dim=1)

    old_KC, new_KC = by_class(old, before, len(old_names)), by_class(fresh, after, len(names))
    for place, name in enumerate(names):
        if name in old_names:
            new_KC[:, place] = old_KC[:, old_names.index(name)]
    return (new_KC.diff(dim=1) if after.head.outputs < len(names) else new_KC).reshape(fresh.shape)


def _old_slots(before: Features, after: Features) -> list[int]:
    """Return the old slot that each slot starts from. A new category starts as its column's unknown one."""
    slots, start = list(range(len(after.categories))), len(before.categories)
    for place, (old, new) in enumerate(zip(before.categories, after.categories, strict=True)):
        slots += [*range(start, start := start + len(old.keys)), *[place] * (len(new.keys) - len(old.keys))]
    return slots


def load_earlier(network: nn.Module, task: Task, spec: NetworkSpec, path: Path) -> None:
    """Load the model at `path` into the network. A text network has its encoder already, and takes only the head."""
    manifest, fresh = folder.read_manifest(path), network.state_dict()
    with folder.reading(path):
        before, weights = stored_task(manifest), read_weights(path / folder.WEIGHTS)
        last = [name for name, module in network.named_modules() if isinstance(module, nn.Linear)][-1]
        members, outputs = 1, [f"{last}.weight", f"{last}.bias"]
        if isinstance(spec, EnsembleSpec):
            old_spec = stored_spec(manifest, {}, {})
            assert isinstance(old_spec, EnsembleSpec)
            slots = _old_slots(old_spec.preprocessor.features, spec.preprocessor.features)
            weights["categories.weight"] = weights["categories.weight"][slots]
            members, outputs = spec.config.members, outputs + ["skip"] * spec.config.scaled_skip
        known = {name: _known_outputs(weights[name], fresh[name], members, before, task) for name in outputs}
        weights = (fresh if isinstance(spec, TextSpec) else weights) | known
        require_shapes(network, weights)
    network.load_state_dict(weights)
