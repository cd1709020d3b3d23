"""Two further ways to run a table's network: in double precision, and with only an ensemble's first members."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from addnorm.core.arrays import Array
from addnorm.core.progress import Tick
from addnorm.data.io.table import Rows
from addnorm.methods.neural.runtime import TorchForward, device_of, run_network
from addnorm.nn.ensemble import Ensemble


@dataclass(frozen=True)
class DoublePrecision(TorchForward):
    """The forward pass of a network whose weights are float64."""

    def __call__(self, encoded: Any, rows: Rows, tick: Tick) -> Array:
        return super().__call__((encoded[0].astype(np.float64), *encoded[1:]), rows, tick)


@dataclass(frozen=True)
class FirstMembers(TorchForward):
    network: Ensemble
    count: int

    def __call__(self, encoded: Any, rows: Rows, tick: Tick) -> Array:
        def mean(*inputs: Tensor) -> Tensor:
            return self.network.blend(self.network.each(*inputs)[: self.count], *inputs[:2])

        return run_network(mean, self.spec, encoded, rows, device_of(self.network), tick)
