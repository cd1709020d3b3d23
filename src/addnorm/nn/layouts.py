"""Layouts: which rows of a batch attend to which.

Attention is the only operation that needs padding. In a packed batch, sequences of similar length are gathered into a
few padded groups, attended to, and scattered back; the rest of the network sees real tokens only.
"""

# T packed tokens, D width, H heads, E head width, B sequences in a group, Q and K its padded query and key lengths

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import ClassVar, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from addnorm.nn.masks import causal_mask

_SHORTEST_SHARE = 0.7  # The least ratio of lengths in a group: lower wastes work on padding, higher makes more groups.


def _group_by_length(lengths: NDArray[np.int64]) -> list[list[int]]:
    groups: list[list[int]] = []
    for index in np.argsort(-lengths, kind="stable").tolist():
        if not groups or lengths[index] < _SHORTEST_SHARE * lengths[groups[-1][0]]:
            groups.append([])
        groups[-1].append(index)
    return groups


def _padded_group(lengths: NDArray[np.int64], members: list[int]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Return the packed row at each position of a padded group, and a mask of the positions that are not padding."""
    starts = (np.cumsum(lengths) - lengths)[members, None]
    steps = np.arange(lengths[members].max())
    real = steps < lengths[members, None]
    return starts + steps * real, real


Kernel = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]  # Attends within one padded group: `attend_padded`.


class Sequences(ABC):
    """How packed rows form sequences, with the operations that need to know that."""

    picks_queries: ClassVar[bool] = False  # Whether `attend` takes every row's query, even if few rows attend.

    @abstractmethod
    def attend(self, q_TD: Tensor, k_TD: Tensor, v_TD: Tensor, heads: int, kernel: Kernel) -> Tensor:
        """Return the attention output for each packed query."""

    @abstractmethod
    def firsts(self) -> tuple[Tensor, "Sequences"]:
        """Return the packed row of each sequence's first token, and the layout in which only those rows attend."""

    @abstractmethod
    def mean(self, x_TD: Tensor) -> Tensor:
        """Return (B, D): the mean of each sequence's rows."""


@dataclass(frozen=True)
class Layout(Sequences):
    """The indices and masks that say which packed rows attend to which. Built once per batch, for all layers."""

    lengths: list[int]
    query_rows: Tensor  # The packed row at each padded position, group after group.
    key_rows: Tensor
    query_cells: Tensor  # The padded position of each packed query row.
    query_counts: list[int]  # B * Q for each group.
    masks: list[Tensor]  # (B, 1, 1, K) for each group, true on real keys.
    causal: bool = False  # Whether a token sees only itself and the tokens before it.

    @classmethod
    def of(
        cls,
        lengths: Sequence[int],
        query_lengths: Sequence[int] | None = None,
        *,
        causal: bool = False,
        device: torch.device | str = "cpu",
    ) -> Self:
        """Build a layout in which sequence b attends to itself, or `query_lengths[b]` queries attend to it."""
        keys = np.asarray(lengths, dtype=np.int64)
        queries = keys if query_lengths is None else np.asarray(query_lengths, dtype=np.int64)
        groups = _group_by_length(keys)
        key_groups = [_padded_group(keys, members) for members in groups]
        query_groups = [_padded_group(queries, members) for members in groups]
        query_rows = np.concatenate([rows.ravel() for rows, _ in query_groups])
        real_cells = np.flatnonzero(np.concatenate([real.ravel() for _, real in query_groups]))
        return cls(
            lengths=keys.tolist(),
            query_rows=torch.as_tensor(query_rows, device=device),
            key_rows=torch.as_tensor(np.concatenate([rows.ravel() for rows, _ in key_groups]), device=device),
            query_cells=torch.as_tensor(real_cells[np.argsort(query_rows[real_cells])], device=device),
            query_counts=[rows.size for rows, _ in query_groups],
            masks=[torch.as_tensor(real, device=device)[:, None, None] for _, real in key_groups],
            causal=causal,
        )

    def attend(self, q_TD: Tensor, k_TD: Tensor, v_TD: Tensor, heads: int, kernel: Kernel) -> Tensor:
        """Return the attention output for each packed query. Filler rows after the last sequence get zeros."""
        if q_TD.device.type == "cpu" and torch.is_autocast_enabled("cpu"):
            with torch.autocast("cpu", enabled=False):  # bf16 would compile a kernel for each group's shape.
                return self.attend(q_TD.float(), k_TD.float(), v_TD.float(), heads, kernel)
        width = q_TD.shape[1]
        key_counts = [mask.numel() for mask in self.masks]
        queries = q_TD.index_select(0, self.query_rows).split(self.query_counts)
        keys = k_TD.index_select(0, self.key_rows).split(key_counts)
        values = v_TD.index_select(0, self.key_rows).split(key_counts)
        results = []
        for mask_B11K, *group in zip(self.masks, queries, keys, values, strict=True):
            q_BHQE, k_BHKE, v_BHKE = (x.view(len(mask_B11K), -1, heads, width // heads).transpose(1, 2) for x in group)
            # Padding comes last, so a causal mask hides it too.
            mask = causal_mask(mask_B11K.shape[-1], mask_B11K.device) if self.causal else mask_B11K
            results.append(kernel(q_BHQE, k_BHKE, v_BHKE, mask).transpose(1, 2).reshape(-1, width))
        out_TD = torch.cat(results).index_select(0, self.query_cells)
        filler = len(q_TD) - len(out_TD)
        return F.pad(out_TD, (0, 0, 0, filler)) if filler else out_TD

    def firsts(self) -> tuple[Tensor, Sequences]:
        device = self.key_rows.device
        starts_B = torch.tensor([0, *accumulate(self.lengths[:-1])], device=device)
        return starts_B, self.of(self.lengths, [1] * len(self.lengths), device=device)

    def mean(self, x_TD: Tensor) -> Tensor:
        return torch.stack([part.mean(dim=0) for part in x_TD[: sum(self.lengths)].split(self.lengths)])
