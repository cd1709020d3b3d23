"""Saving and loading network weights. addnorm writes only safetensors, and reads a pickle only for a base model."""

import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from addnorm.core.errors import ModelError
from addnorm.core.messages import message
from addnorm.train.state import require_shapes

Network = TypeVar("Network", bound=nn.Module)
_DRAWING = (nn.init.normal_, nn.init.uniform_, nn.init.kaiming_uniform_)


def read_weights(path: Path) -> dict[str, Tensor]:
    return load_file(path, backend="pread")  # Not memory-mapped, so the file can be replaced.


def read_pickled_weights(path: Path) -> dict[str, Tensor]:
    """Read a pytorch_model.bin with PyTorch's restricted unpickler, which builds tensors and runs no code."""
    try:
        with warnings.catch_warnings(action="ignore"):
            weights = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, MemoryError):
        raise
    except Exception:  # A refused or broken pickle raises many types, some with advice to load it unsafely.
        weights = None
    if not (
        isinstance(weights, dict) and all(isinstance(k, str) and isinstance(v, Tensor) for k, v in weights.items())
    ):
        raise ModelError(message("base-unsafe-weights", path=path))
    return weights


class _SkipRandomWeights(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return kwargs["tensor"] if func in _DRAWING else func(*args, **(kwargs or {}))


def build_empty(build: Callable[[], Network]) -> Network:
    """Build a network whose weights have shapes and no values. Even drawing those would take a second of imports."""
    with torch.device("meta"), _SkipRandomWeights():
        return build()


def build_with_weights(build: Callable[[], Network], weights: Mapping[str, Tensor]) -> Network:
    """Build a network around existing weights, without drawing random ones first."""
    require_shapes(network := build_empty(build), weights)
    network.load_state_dict(weights, assign=True)
    return network.eval()
