"""Persistent bf16 copies of a network's large matrices.

Autocast gives the same numbers, but casts every matrix and its gradient into fresh memory on every pass. On a CPU that
takes a quarter of BERT's step.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

_LARGE = 100_000  # The fewest elements for which a matrix gets a copy.


class HalfWeights:
    """A wrapper that runs the network on the bf16 copies, and accumulates their gradients in the fp32 weights."""

    def __init__(self, network: nn.Module) -> None:
        self._network = network
        self._weights = {
            f"{name}.weight": module.weight
            for name, module in network.named_modules()
            if isinstance(module, nn.Linear) and module.weight.numel() >= _LARGE
        }
        self._copies: dict[str, Tensor] = {}
        for name, weight in self._weights.items():
            self._copies[name] = copy = torch.empty_like(weight, dtype=torch.bfloat16)
            if weight.requires_grad:
                copy.requires_grad_().register_post_accumulate_grad_hook(
                    partial(_accumulate_gradient, weight, torch.empty_like(weight))
                )
        self._stale = list(self._copies)

    def __call__(self, *inputs: Any) -> Any:
        with torch.no_grad():
            while self._stale:
                name = self._stale.pop()
                self._copies[name].copy_(self._weights[name])
        return torch.func.functional_call(self._network, self._copies, inputs, tie_weights=False)

    def updated(self) -> None:
        """Mark the copies of the trainable weights as stale. Call this after each optimiser step."""
        self._stale = list({*self._stale, *(name for name, weight in self._weights.items() if weight.requires_grad)})


def _accumulate_gradient(weight: Tensor, gradient: Tensor, copy: Tensor) -> None:
    assert copy.grad is not None
    weight.grad = gradient.copy_(copy.grad) if weight.grad is None else weight.grad.add_(copy.grad)
    copy.grad = None
