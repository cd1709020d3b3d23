"""The weights that a network starts from: its output bias, or an earlier model's, whose classes may have grown."""

# K members (1 for a single network), C classes, O outputs

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from addnorm.core.stored import entry
from addnorm.store import folder
from addnorm.tasks.base.task import Head, Task
from addnorm.tasks.problem.earlier import EarlierModel, WarmStart
from addnorm.train.state import require_shapes


def _known_outputs(old: Tensor, fresh: Tensor, members: int, before: Task, after: Task) -> Tensor:
    """Return an output layer's tensor with old rows for the classes that it knows, and fresh rows for others."""
    old_names, names = before.output_names, after.output_names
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


def output_layer(network: nn.Module) -> str:
    return [name for name, module in network.named_modules() if isinstance(module, nn.Linear)][-1]


def with_output_bias(network: nn.Module, head: Head) -> nn.Module:
    """Set the output bias to the target's mean or the class priors, so that a final ReLU stays alive."""
    assert head.bias is not None
    bias = network.get_parameter(f"{output_layer(network)}.bias")
    bias.detach().view(-1, len(head.bias)).copy_(torch.from_numpy(head.bias))
    return network


def load_earlier(
    network: nn.Module,
    earlier: EarlierModel,
    task: Task,
    *,
    members: int = 1,
    more_outputs: Sequence[str] = (),
    rows: Mapping[str, list[int]] | None = None,
) -> None:
    """Load an earlier model's weights. A network that has its encoder already takes only the output layer.

    `more_outputs` names further weights with a row for each output. `rows` names weights that have grown, each with the
    old row that every new row starts from.
    """
    fresh, last = network.state_dict(), output_layer(network)
    with folder.reading(earlier.name):
        old = {name: torch.from_numpy(value) for name, value in earlier.read_weights().items()}
        old = {
            name: value for name, value in old.items() if not name.startswith("trees.")
        }  # They do not train by steps.
        old |= {name: entry(old, name)[places] for name, places in (rows or {}).items()}
        outputs = [f"{last}.weight", f"{last}.bias", *more_outputs]
        known = {name: _known_outputs(entry(old, name), fresh[name], members, earlier.task, task) for name in outputs}
        weights = (old if earlier.warm_start is WarmStart.NETWORK else fresh) | known
        require_shapes(network, weights)
    network.load_state_dict(weights)
