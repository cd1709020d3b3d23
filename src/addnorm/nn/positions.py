"""Position embeddings. Attention alone cannot tell the order of tokens."""

# T tokens, P positions, D width, E the width of a query or key, F frequencies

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


def rotated(x_TE: Tensor, positions_T: Tensor, theta: float) -> Tensor:
    """Apply rotary positions, so that the product of a query and a key depends on their distance (Su et al. 2021).

    `x_TE` may have further leading axes.
    """
    width = x_TE.shape[-1]
    angles_TF = positions_T[:, None] * (1 / theta ** (torch.arange(0, width, 2, device=x_TE.device) / width))
    (x, y), cos_TF, sin_TF = x_TE.chunk(2, dim=-1), angles_TF.cos(), angles_TF.sin()
    return torch.cat([x * cos_TF - y * sin_TF, y * cos_TF + x * sin_TF], dim=-1).to(x_TE.dtype)
