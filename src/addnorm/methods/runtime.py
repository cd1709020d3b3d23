"""`Runtime`: what runs a stored network. PyTorch and ONNX Runtime each supply one."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from addnorm.core.arrays import Array
from addnorm.core.progress import Tick
from addnorm.data.io.table import Rows
from addnorm.tasks.base.task import Head

if TYPE_CHECKING:
    from torch import nn


class Forward:
    """A network's forward pass. This base class stands for a network whose weights have not been read."""

    is_torch: ClassVar[bool] = False  # Whether it has a `module`. Asking for that may load it.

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

    def preload(self) -> None:
        """Do now whatever loading the first call would do."""


class LazyForward(Forward):
    """The PyTorch pass that `build` makes from the weights when it is first needed. Threads may share it."""

    is_torch = True

    def __init__(self, build: Callable[[Mapping[str, Array]], Forward], weights: Mapping[str, Array]) -> None:
        self._build, self._weights, self._lock = build, dict(weights), threading.Lock()
        self._built: Forward | None = None

    @property
    def _forward(self) -> Forward:
        with self._lock:
            if self._built is None:
                self._built, self._weights = self._build(self._weights), {}
            return self._built

    def __call__(self, encoded: Any, rows: Rows, tick: Tick) -> Array:
        return self._forward(encoded, rows, tick)

    @property
    def module(self) -> nn.Module | None:
        return self._forward.module

    @property
    def predicting(self) -> nn.Module | None:
        return self._forward.predicting

    def in_float(self) -> Forward:
        return self._forward.in_float()

    def weights(self) -> dict[str, Array]:
        with self._lock:
            return self._built.weights() if self._built else dict(self._weights)

    def preload(self) -> None:
        self._forward.preload()


# Takes a `NetworkSpec`, the task's head and the weights.
Runtime = Callable[[Any, Head, Mapping[str, Any]], Forward]


def no_runtime(spec: Any, head: Head, weights: Mapping[str, Array]) -> Forward:
    """Build no network, so that a model folder can be checked without torch."""
    return Forward()
