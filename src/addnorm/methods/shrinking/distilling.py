"""Distilling an encoder into its lowest layers: a linear layer learns to give the whole encoder's output from theirs.

Ridge regression solves that layer in one pass over the rows, with no labels, and every head stays as it is.
"""

# N sequences, T tokens, D width

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from addnorm.nn.backbones.base import Backbone
from addnorm.nn.layouts import Sequences
from addnorm.nn.packed import Packed
from addnorm.nn.transformer import Encoder, Queries

_TOKEN_WEIGHTS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)  # A token's weight in the fit, beside a sequence's of 1.
_PENALTY = 0.02  # For each token, as a share of the variance of a hidden state's element.
_HELD_OUT_EVERY = 5


class Distilled(nn.Module):
    """A shortened encoder with its linear layer. It predicts the first token's state from the mean of all states."""

    centre: Tensor

    def __init__(self, encoder: Encoder, centre_D: Tensor, weight_DD: Tensor, bias_D: Tensor) -> None:
        super().__init__()
        self.encoder, self.linear = encoder, nn.Linear(len(centre_D), len(bias_D), device="meta")
        self.linear.load_state_dict({"weight": weight_DD.T.contiguous(), "bias": bias_D}, assign=True)
        self.register_buffer("centre", centre_D)

    def run(self, x_TD: Tensor, layout: Sequences, only: Queries | None = None) -> Tensor:
        states_TD = self.encoder.run(x_TD, layout)
        return self.linear((layout.mean(states_TD) if only else states_TD) - self.centre)


@torch.no_grad()
def distil(teacher: Backbone, student: Backbone, batches: Iterable[Packed], reads: str) -> tuple[Tensor, ...]:
    """Return the arguments of `Distilled` for a head that `reads` the `cls` state, the `mean`, or all `tokens`.

    A sequence's tokens outnumber it, and so they regularise the fit of its mean. Held-out sequences choose how much.
    """
    inputs, targets = [], []
    for batch in batches:
        inputs += batch.split(student(batch)[: sum(batch.lengths)])
        targets += batch.split(teacher(batch)[: sum(batch.lengths)])
    x_ND = torch.stack([one.mean(dim=0) for one in inputs])
    y_ND = torch.stack([one[0] if reads == "cls" else one.mean(dim=0) for one in targets])
    centre_D, bias_D = x_ND.mean(dim=0), y_ND.mean(dim=0)
    x_ND, y_ND, x_TD = (x_ND - centre_D).double(), (y_ND - bias_D).double(), torch.cat(inputs).sub_(centre_D)
    gram_DD = torch.eye(len(centre_D), dtype=torch.float64) * _PENALTY * x_TD.square().mean() * len(x_TD)
    cross_DD = torch.zeros_like(gram_DD)
    if reads != "cls":
        gram_DD, cross_DD = gram_DD + x_TD.T @ x_TD, cross_DD + x_TD.T @ torch.cat(targets).sub_(bias_D)

    def solve(rows_N: Tensor, weight: float) -> Tensor:
        x, y = x_ND[rows_N], y_ND[rows_N]
        return torch.linalg.solve(x.T @ x + weight * gram_DD, x.T @ y + weight * cross_DD)

    is_held_N = torch.arange(len(x_ND)) % _HELD_OUT_EVERY == 0

    def error(weight: float) -> float:
        return float((x_ND[is_held_N] @ solve(~is_held_N, weight) - y_ND[is_held_N]).square().sum())

    best = 1.0 if reads == "tokens" else min(_TOKEN_WEIGHTS, key=error)
    return centre_D, solve(torch.ones_like(is_held_N), best).float(), bias_D
