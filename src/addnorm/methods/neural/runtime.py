"""Running a PyTorch network on encoded rows."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from addnorm.core.arrays import Array
from addnorm.core.messages import message
from addnorm.core.progress import Tick
from addnorm.core.stored import DamagedFile
from addnorm.data.io.table import Rows
from addnorm.methods.neural.passes import in_passes, require_finite
from addnorm.methods.neural.spec import NetworkSpec, RowSpec
from addnorm.methods.runtime import Forward
from addnorm.nn.int8 import Int8Embedding, Quantised, in_int8, quantised_modules, set_quantised
from addnorm.store.int8 import PARTS, PREFIX, quantised_parts, with_float_weights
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

    is_torch = True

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
        return TorchForward(self.module, self.spec, uses_int8=False)

    def weights(self) -> dict[str, Array]:
        tensors = self.module.state_dict()
        for name, quantised in quantised_modules(self.network).items():
            tensors |= {f"{PREFIX}{name}.{part}": getattr(quantised, part) for part in PARTS}
        return {name: value.numpy(force=True) for name, value in tensors.items()}


@dataclass(frozen=True)
class _StoredForward(TorchForward):
    """The pass of a stored network. What is stored in int8 alone gets its fp32 weights once `module` is asked for."""

    unwritten: dict[str, Quantised]  # By the module's name. Such a module's `weight` is memory that was never touched.
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def module(self) -> nn.Module:
        with self.lock:
            for name, quantised in self.unwritten.items():
                quantised.write_weight(self.network.get_parameter(f"{name}.weight").detach())
            self.unwritten.clear()
        return self.network

    @cached_property
    def predicting(self) -> nn.Module:
        if (fast := in_int8(self.network)) is self.network:
            return self.module
        with self.lock:
            for name, quantised in self.unwritten.items():
                if isinstance(self.network.get_submodule(name), nn.Embedding):
                    fast.set_submodule(name, Int8Embedding(quantised))
        return fast


def device_of(network: nn.Module) -> torch.device:
    return next(network.parameters()).device


@torch.inference_mode(False)  # A caller's inference mode would make weights that can give no gradient.
def build_stored(spec: NetworkSpec, head: Head, weights: Mapping[str, Any], device: torch.device | str) -> TorchForward:
    """Build a network around stored weights. On the CPU, it shares their memory."""
    weights = weights if torch.device(device).type == "cpu" else with_float_weights(weights)
    floats = {name: torch.as_tensor(value).to(device) for name, value in weights.items() if not name.startswith(PREFIX)}
    quantised = {
        name: Quantised(**{part: torch.as_tensor(value) for part, value in parts.items()})
        for name, parts in quantised_parts(weights).items()
    }
    implied = {name: one for name, one in quantised.items() if f"{name}.weight" not in floats}
    floats |= {f"{name}.weight": torch.empty(one.values.shape, dtype=torch.float32) for name, one in implied.items()}
    network = build_with_weights(lambda: spec.build(head), floats)
    for name, one in quantised.items():
        if floats[f"{name}.weight"].shape != one.values.shape:
            raise DamagedFile(message("stored-int8-misfit", name=name))
        set_quantised(network.get_submodule(name), one)
    return _StoredForward(network, spec, implied)
