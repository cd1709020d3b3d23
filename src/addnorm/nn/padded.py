"""A batch that can be traced for ONNX export. It is made from padded ids, as `transformers` takes them.

As in a packed batch, only attention sees padding. Here all sequences form one padded group, whose indices are computed
with tensor operations, so that one graph serves any batch size and length.
"""

# B sequences, L longest length, T real tokens, D width, H heads, E head width

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from addnorm.nn.layouts import Kernel, Layout, Sequences
from addnorm.nn.packed import Packed


@dataclass(frozen=True)
class PaddedLayout(Sequences):
    picks_queries = True  # The fused projection stays one matrix, which int8 export can find.

    mask_BL: Tensor  # 1 on real tokens. Padding comes last.
    rows_BL: Tensor  # The packed row at each padded position.
    cells_T: Tensor  # The flat (B, L) index of each real token.
    first_only: bool = False

    def attend(self, q_TD: Tensor, k_TD: Tensor, v_TD: Tensor, heads: int, kernel: Kernel) -> Tensor:
        def padded(x_TD: Tensor, rows: Tensor) -> Tensor:
            return torch.embedding(x_TD, rows).unflatten(2, (heads, -1)).transpose(1, 2)

        q_BHLE = padded(q_TD, self.rows_BL[:, :1] if self.first_only else self.rows_BL)
        k_BHLE, v_BHLE = padded(k_TD, self.rows_BL), padded(v_TD, self.rows_BL)
        mixed_BHLE = kernel(q_BHLE, k_BHLE, v_BHLE, self.mask_BL[:, None, None] > 0)
        if self.first_only:
            return mixed_BHLE.flatten(1)
        return mixed_BHLE.transpose(1, 2).flatten(2).flatten(0, 1).index_select(0, self.cells_T)

    def firsts(self) -> tuple[Tensor, Sequences]:
        return self.rows_BL[:, 0], replace(self, first_only=True)

    def mean(self, x_TD: Tensor) -> Tensor:
        weights_BL1 = self.mask_BL[..., None].to(x_TD.dtype)
        return (torch.embedding(x_TD, self.rows_BL) * weights_BL1).sum(dim=1) / weights_BL1.sum(dim=1)


@dataclass(frozen=True)
class Traceable(Packed):
    """A packed batch whose lengths are known only to its tensors."""

    layout: PaddedLayout

    @classmethod
    def from_feeds(cls, ids_BL: Tensor, mask_BL: Tensor, segments_BL: Tensor) -> Self:
        cells_T = mask_BL.flatten().nonzero()[:, 0]
        rows_BL = (mask_BL.flatten().cumsum(dim=0) - 1).view_as(mask_BL)
        parts = (ids_BL, segments_BL, mask_BL.cumsum(dim=1) - 1)
        ids_T, segments_T, positions_T = (part.flatten().index_select(0, cells_T) for part in parts)
        return cls(ids_T, segments_T, positions_T, (), PaddedLayout(mask_BL, rows_BL, cells_T))


def layout_of(batch: Packed) -> Sequences:
    return batch.layout if isinstance(batch, Traceable) else Layout.of(batch.lengths, device=batch.ids.device)
