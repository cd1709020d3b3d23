"""Attention with no padding at all, so that a sequence's result cannot depend on the lengths of its neighbours."""

# T packed tokens, D width, B sequences of one length L, H heads, E head width

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from typing import Self

import torch
from torch import Tensor

from addnorm.nn.layouts import Kernel, Sequences


@dataclass(frozen=True)
class Unpadded(Sequences):
    """Adjacent sequences of equal length attend together, as views of the packed rows. Sorted batches are quickest."""

    picks_queries = True  # An int8 projection cannot be cut in parts.

    lengths: list[int]
    groups: list[tuple[int, int]]  # L and B.
    first_only: bool = False

    @classmethod
    def of(cls, lengths: Sequence[int]) -> Self:
        return cls(list(lengths), [(length, len(list(equal))) for length, equal in groupby(lengths)])

    def attend(self, q_TD: Tensor, k_TD: Tensor, v_TD: Tensor, heads: int, kernel: Kernel) -> Tensor:
        results, end = [], 0
        for length, count in self.groups:
            rows = slice(end, end := end + length * count)
            q_BHLE, k_BHLE, v_BHLE = (
                x[rows].view(count, length, heads, -1).transpose(1, 2) for x in (q_TD, k_TD, v_TD)
            )
            mask = torch.ones(1, 1, 1, length, dtype=torch.bool)
            mixed_BHLE = kernel(q_BHLE[:, :, :1] if self.first_only else q_BHLE, k_BHLE, v_BHLE, mask)
            results.append(mixed_BHLE.transpose(1, 2).reshape(-1, q_TD.shape[1]))
        return torch.cat(results if self.first_only else [*results, torch.zeros_like(q_TD[end:])])

    def firsts(self) -> tuple[Tensor, Sequences]:
        return torch.tensor([0, *accumulate(self.lengths[:-1])]), replace(self, first_only=True)

    def mean(self, x_TD: Tensor) -> Tensor:
        return torch.stack([part.mean(dim=0) for part in x_TD[: sum(self.lengths)].split(self.lengths)])
