"""Running a PyTorch network on encoded rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from addnorm.core.arrays import Array
from addnorm.core.messages import message
from addnorm.core.progress import Tick
from addnorm.core.stored import DamagedFile, entry
from addnorm.data.io.table import Rows
from addnorm.methods.neural.passes import in_passes, require_finite
from addnorm.methods.neural.spec import NetworkSpec, RowSpec
from addnorm.methods.runtime import Forward
from addnorm.nn.int8 import Quantised, in_int8, quantised_modules, set_quantised
from addnorm.store.int8 import PARTS, PREFIX, quantised_parts
from addnorm.store.weights import build_with_weights
from addnorm.tasks.base.task import Head
from addnorm.train.hardware import Hardware


@torch.inference_mode()
def run_network(
    network: Callable[..., Tensor], spec: RowSpec, encoded: Any, rows: Rows, device: torch.device, tick: Tick
) -> Array:
    """Return the network's outputs for `rows`, in that order, computed in fp32."""
    hardware = Hardware(device)

    def one_pass(part: Rows) -> Array:
        with hardware.kernels():
            return network(*spec.preprocessor.collate(encoded, part, hardware)).cpu().numpy()

    return in_passes(one_pass, spec.preprocessor, encoded, rows, spec.pass_limit(hardware, training=False), tick)


@dataclass(frozen=True)
class TorchForward(Forward):
    """The forward pass of a trained network, which refuses outputs that are not finite."""

    network: nn.Module
    spec: Any  # A `RowSpec`, unless only `module` is used.
    uses_int8: bool = field(default=True, kw_only=True)  # Whether the layers that are quantised run in int8.

    def __call__(self, encoded: Any, rows: Rows, tick: Tick) -> Array:
        return require_finite(run_network(self.predicting, self.spec, encoded, rows, device_of(self.network), tick))

    @property
    def module(self) -> nn.Module:
        return self.network

    @cached_property
    def predicting(self) -> nn.Module:
        return in_int8(self.network) if self.uses_int8 else self.network

    def in_float(self) -> Forward:
        return replace(self, uses_int8=False)

    def weights(self) -> dict[str, Array]:
        tensors = self.network.state_dict()
        for name, quantised in quantised_modules(self.network).items():
            tensors |= {f"{PREFIX}{name}.{part}": getattr(quantised, part) for part in PARTS}
        return {name: value.numpy(force=True) for name, value in tensors.items()}


def device_of(network: nn.Module) -> torch.device:
    return next(network.parameters()).device


def build_stored(spec: NetworkSpec, head: Head, weights: Mapping[str, Any], device: torch.device | str) -> TorchForward:
    floats = {name: torch.as_tensor(value).to(device) for name, value in weights.items() if not name.startswith(PREFIX)}
    network = build_with_weights(lambda: spec.build(head), floats)
    for name, parts in quantised_parts(weights).items():
        if entry(floats, f"{name}.weight").shape != parts["values"].shape:
            raise DamagedFile(message("stored-int8-misfit", name=name))
        tensors = {part: torch.as_tensor(value) for part, value in parts.items()}
        set_quantised(network.get_submodule(name), Quantised(**tensors))
    return TorchForward(network, spec)
