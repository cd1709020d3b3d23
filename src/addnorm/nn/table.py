"""The plain network for a table: an MLP over the scaled numbers and the category embeddings."""

# B rows, N numeric features, C category columns

import torch
from torch import Tensor, nn

from addnorm.nn.mlp import MLP

_HIDDEN_SHARE = 0.02


def mask_categories(slots_BC: Tensor) -> Tensor:
    """Replace a random few categories with their column's unknown slot, to train it for unseen categories."""
    hide_BC = torch.rand(slots_BC.shape, device=slots_BC.device) < _HIDDEN_SHARE
    return torch.where(hide_BC, torch.arange(slots_BC.shape[1], device=slots_BC.device), slots_BC)


class TableNet(nn.Module):
    """An MLP with one embedding table for all category columns. Row c, for c < C, is column c's unknown slot."""

    def __init__(self, slots: int, category_width: int, mlp: MLP) -> None:
        super().__init__()
        self.categories = nn.Embedding(slots, category_width)
        nn.init.normal_(self.categories.weight, std=0.1)
        self.mlp = mlp

    def forward(self, numbers_BN: Tensor, slots_BC: Tensor) -> Tensor:
        if not slots_BC.shape[1]:
            return self.mlp(numbers_BN)
        categories = self.categories(mask_categories(slots_BC) if self.training else slots_BC)
        return self.mlp(torch.cat([numbers_BN, categories.flatten(1)], dim=1))
