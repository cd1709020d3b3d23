"""Inverted dropout that is cheap on a CPU."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_LEVELS = 2**16


def dropout(x: Tensor, p: float) -> Tensor:
    """Zero each value with probability p and scale the rest by 1 / (1 - p), which keeps the mean.

    On a CPU, dropout spends most of its time drawing random numbers, so each 64-bit draw here decides four values.
    """
    dropped = round(p * _LEVELS)
    if x.device.type != "cpu" or not 0 < dropped < _LEVELS:
        return F.dropout(x, p)
    draws = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    keep = draws.view(torch.int16)[: x.numel()].view(x.shape) >= dropped - _LEVELS // 2
    return x * keep.view(torch.uint8).to(x.dtype).mul_(1 / (1 - p))


class Dropout(nn.Dropout):
    """A module that applies `dropout` in training mode only."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p) if self.training else x
