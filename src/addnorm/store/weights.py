"""Saving and loading network weights as safetensors files."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from addnorm.train.state import require_shapes

Network = TypeVar("Network", bound=nn.Module)


def write_weights(network: nn.Module, path: Path) -> None:
    save_file({name: value.contiguous() for name, value in network.state_dict().items()}, path)


def read_weights(path: Path) -> dict[str, Tensor]:
    return load_file(path, backend="pread")  # Not memory-mapped, so the file can be replaced.


def build_with_weights(build: Callable[[], Network], weights: Mapping[str, Tensor]) -> Network:
    """Build a network around existing weights, without drawing random ones first."""
    with torch.device("meta"):
        network = build()
    require_shapes(network, weights)
    network.load_state_dict(weights, assign=True)
    return network.eval()
