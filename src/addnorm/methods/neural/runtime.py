"""Running a PyTorch network on encoded rows."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from addnorm.core.arrays import Array
from addnorm.core.progress import Tick
from addnorm.data.io.table import Rows
from addnorm.methods.neural.passes import in_passes, require_finite
from addnorm.methods.neural.spec import ForwardFn, RowSpec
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


def forward_fn(network: nn.Module, spec: RowSpec) -> ForwardFn:
    """Return a function that runs a trained network, and refuses outputs that are not finite."""

    def run(encoded: Any, rows: Rows, tick: Tick) -> Array:
        return require_finite(run_network(network, spec, encoded, rows, next(network.parameters()).device, tick))

    return run
