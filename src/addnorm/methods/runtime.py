"""`Runtime`: what runs a stored network. PyTorch and ONNX Runtime each supply one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from addnorm.core.arrays import Array
from addnorm.core.progress import Tick
from addnorm.data.io.table import Rows
from addnorm.tasks.base.task import Head

if TYPE_CHECKING:
    from torch import nn


class Forward:
    """A network's forward pass. This base class stands for a network whose weights have not been read."""

    def __call__(self, encoded: Any, rows: Rows, tick: Tick) -> Array:
        """Return the network's outputs for these rows of the encoded data."""
        raise NotImplementedError

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        """Return all the outputs of an ONNX graph for these inputs."""
        raise NotImplementedError

    @property
    def module(self) -> nn.Module | None:
        """The PyTorch network, which an ONNX graph does not have."""
        return None

    @property
    def predicting(self) -> nn.Module | None:
        """The PyTorch network as it predicts: `module`, or a copy that runs some layers in int8 and has no gradient."""
        return None

    def in_float(self) -> Forward:
        """Return the pass with no int8 layers, unless it is a graph's."""
        return self

    def weights(self) -> dict[str, Array]:
        return {}


# Takes a `NetworkSpec`, the task's head and the weights.
Runtime = Callable[[Any, Head, Mapping[str, Any]], Forward]


def no_runtime(spec: Any, head: Head, weights: Mapping[str, Array]) -> Forward:
    """Build no network, so that a model folder can be checked without torch."""
    return Forward()
