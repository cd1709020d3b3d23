"""Running a PyTorch network on encoded rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from addnorm.core.arrays import Array
from addnorm.core.progress import Tick
from addnorm.data.io.table import Rows
from addnorm.methods.neural.passes import in_passes, require_finite
from addnorm.methods.neural.spec import NetworkSpec, RowSpec
from addnorm.methods.runtime import Forward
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

    def __call__(self, encoded: Any, rows: Rows, tick: Tick) -> Array:
        return require_finite(run_network(self.network, self.spec, encoded, rows, device_of(self.network), tick))

    @property
    def module(self) -> nn.Module:
        return self.network


def device_of(network: nn.Module) -> torch.device:
    return next(network.parameters()).device


def build_stored(spec: NetworkSpec, head: Head, weights: Mapping[str, Any], device: torch.device | str) -> TorchForward:
    tensors = {name: torch.as_tensor(value).to(device) for name, value in weights.items()}
    return TorchForward(build_with_weights(lambda: spec.build(head), tensors), spec)
