"""The network for a table: scaled numbers and category embeddings, side by side, into an MLP."""

# B rows, N numeric features, C category columns

import torch
from torch import Tensor, nn

from addnorm.nn.mlp import MLP

_HIDDEN_SHARE = 0.02


class TableNet(nn.Module):
    """All category columns share one embedding table. Its first C rows are their unknown slots."""

    def __init__(self, slots: int, category_width: int, mlp: MLP) -> None:
        super().__init__()
        self.categories = nn.Embedding(slots, category_width)
        nn.init.normal_(self.categories.weight, std=0.1)
        self.mlp = mlp

    def forward(self, numbers_BN: Tensor, slots_BC: Tensor) -> Tensor:
        columns, device = slots_BC.shape[1], slots_BC.device
        if not columns:
            return self.mlp(numbers_BN)
        if self.training:  # Hiding a few categories teaches the unknown slots what to do with new ones.
            hide_BC = torch.rand(slots_BC.shape, device=device) < _HIDDEN_SHARE
            slots_BC = torch.where(hide_BC, torch.arange(columns, device=device), slots_BC)
        return self.mlp(torch.cat([numbers_BN, self.categories(slots_BC).flatten(1)], dim=1))
