"""Position embeddings. Attention alone cannot tell the order of tokens."""

# T tokens, P positions, D width

import torch
from torch import Tensor, nn


class LearnedPositions(nn.Embedding):
    """One trained vector per position."""

    def __init__(self, max_positions: int, width: int) -> None:
        super().__init__(max_positions, width)


class SinusoidalPositions(nn.Module):
    """Fixed embeddings: column 2i is sin(position / 10000^(2i / D)), and column 2i + 1 is that angle's cosine."""

    weight: Tensor

    def __init__(self, max_positions: int, width: int, scale: float = 1.0) -> None:
        super().__init__()
        columns_D = torch.arange(width, dtype=torch.float64)
        angles_PD = torch.arange(max_positions)[:, None] / 10000 ** (columns_D // 2 * 2 / width)
        waves_PD = torch.where(columns_D % 2 == 0, angles_PD.sin(), angles_PD.cos())
        self.register_buffer("weight", (scale * waves_PD).float())

    def forward(self, positions_T: Tensor) -> Tensor:
        """Return (T, D): each position's embedding."""
        return self.weight[positions_T]
