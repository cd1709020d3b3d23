"""Muon (Jordan et al. 2024): momentum, with each weight matrix's update made nearly orthogonal.

`torch.optim.Muon` always works in bf16, which is slow on a CPU without bf16 hardware. This implementation follows
the run's precision, and orthogonalises all matrices of one shape in one batch.
"""

# N matrices, R rows, C columns

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.9
ROUNDS, _LINEAR, _CUBIC, _QUINTIC = 5, 3.4445, -4.775, 2.0315  # Newton-Schulz iterations and coefficients.
_ADAMW_SIZE = 0.2  # The usual root mean square of AdamW's update. Matching it lets both share a learning rate.
_OUTPUTS = ("head", "nsp", "pooler")  # These layers see one row per sequence: too few for a full-rank update.


def hidden_matrices(network: nn.Module) -> dict[Tensor, int]:
    """Return the trainable weights of the hidden linear layers, each with the number of matrices stacked in it."""
    return {
        module.weight: 3 if name.endswith("qkv") else getattr(module, "stacked", 1)
        for name, module in network.named_modules()
        if isinstance(module, nn.Linear) and module.weight.requires_grad and name.rpartition(".")[2] not in _OUTPUTS
    }


def orthogonalised(x_NRC: Tensor, rounds: int = ROUNDS) -> Tensor:
    """Move every singular value close to 1, by Newton-Schulz iteration."""
    if x_NRC.shape[1] > x_NRC.shape[2]:
        return orthogonalised(x_NRC.mT, rounds).mT
    x_NRC = x_NRC / x_NRC.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(rounds):
        gram_NRR = x_NRC @ x_NRC.mT
        factor_NRR = torch.baddbmm(gram_NRR, gram_NRR, gram_NRR, beta=_CUBIC, alpha=_QUINTIC)
        x_NRC = torch.baddbmm(x_NRC, factor_NRR, x_NRC, beta=_LINEAR)
    return x_NRC


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Mapping[Tensor, int], lr: float, weight_decay: float, rounds: int = ROUNDS) -> None:
        self.rounds = rounds
        by_shape: dict[tuple[int, int], list[Tensor]] = defaultdict(list)
        for weight, stacked in matrices.items():
            by_shape[len(weight) // stacked, weight.shape[1]].append(weight)
        groups = [{"params": weights, "shape": shape} for shape, weights in by_shape.items()]
        super().__init__(groups, {"lr": lr, "peak_lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            if not (weights := [weight for weight in group["params"] if weight.grad is not None]):
                continue
            directions = []
            for weight in weights:
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
                momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
                directions.append(weight.grad.lerp(momentum, _MOMENTUM))  # Nesterov momentum.
            updates = orthogonalised(torch.cat(directions).view(-1, *group["shape"]), self.rounds).flatten(0, 1)
            size = group["lr"] * _ADAMW_SIZE * max(group["shape"]) ** 0.5
            for weight, update in zip(weights, updates.split([len(weight) for weight in weights]), strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=size)
