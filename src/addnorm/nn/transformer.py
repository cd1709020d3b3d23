"""The Transformer encoder: attention, Add & Norm, feed-forward, Add & Norm."""

# T packed tokens, B sequences, R chosen rows, D width

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn

from addnorm.errors import ConfigError
from addnorm.nn.attention import Layout, MultiHeadAttention
from addnorm.nn.dropout import Dropout
from addnorm.nn.linear import Linear
from addnorm.shapes import EncoderConfig


class AddNorm(nn.Module):
    """LayerNorm(x + dropout(sublayer's output)). `pre_norm` moves the norm to the sublayer's input."""

    def __init__(self, width: int, dropout: float = 0.0, eps: float = 1e-5, pre_norm: bool = False) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)
        self.norm = nn.LayerNorm(width, eps=eps)
        self.pre_norm = pre_norm

    def before(self, x_TD: Tensor) -> Tensor:
        """Return the sublayer's input, which is normalised only under `pre_norm`."""
        return self.norm(x_TD) if self.pre_norm else x_TD

    def forward(self, x_TD: Tensor, update_TD: Tensor) -> Tensor:
        sum_TD = x_TD + self.dropout(update_TD)
        return sum_TD if self.pre_norm else self.norm(sum_TD)


class FeedForward(nn.Module):
    """The position-wise feed-forward network: Linear, activation, Linear."""

    def __init__(self, width: int, inner_width: int, activation: str = "relu") -> None:
        super().__init__()
        if activation not in ("relu", "gelu"):
            raise ConfigError(f"The feed-forward activation {activation!r} is not supported. Use relu or gelu.")
        self.up = Linear(width, inner_width)
        self.activation = nn.ReLU() if activation == "relu" else nn.GELU()
        self.down = Linear(inner_width, width)

    def forward(self, x_TD: Tensor) -> Tensor:
        return self.down(self.activation(self.up(x_TD)))


class EncoderLayer(nn.Module):
    def __init__(self, config: EncoderConfig, pre_norm: bool = False) -> None:
        super().__init__()
        self.attention = MultiHeadAttention(config.width, config.heads, config.attention_dropout)
        self.after_attention = AddNorm(config.width, config.dropout, config.eps, pre_norm)
        self.feed_forward = FeedForward(config.width, config.inner_width, config.activation)
        self.after_feed_forward = AddNorm(config.width, config.dropout, config.eps, pre_norm)

    def forward(self, x_TD: Tensor, layout: Layout, queries: Tensor | None = None) -> Tensor:
        """Return the output for each row of `x_TD`, or only for `queries`, a subset of those rows."""
        before = self.after_attention.before
        update = self.attention(before(x_TD), layout, None if queries is None else before(queries))
        x = self.after_attention(x_TD if queries is None else queries, update)
        return self.after_feed_forward(x, self.feed_forward(self.after_feed_forward.before(x)))


class Encoder(nn.Module):
    """A stack of encoder layers over packed sequences of the given lengths."""

    def __init__(self, config: EncoderConfig, pre_norm: bool = False) -> None:
        super().__init__()
        self.layers = nn.ModuleList(EncoderLayer(config, pre_norm) for _ in range(config.layers))

    def forward(self, x_TD: Tensor, lengths: Sequence[int]) -> Tensor:
        """Return (T, D): each token's last hidden state."""
        layout = Layout.of(lengths, device=x_TD.device)
        for layer in self.layers:
            x_TD = layer(x_TD, layout)
        return x_TD

    def at(self, x_TD: Tensor, lengths: Sequence[int], rows_R: Tensor, counts: Sequence[int]) -> Tensor:
        """Return (R, D): the output at `rows_R`, `counts[b]` of them in sequence b. The last layer skips the rest."""
        *lower, last = self.layers
        layout = Layout.of(lengths, device=x_TD.device)
        for layer in lower:
            x_TD = layer(x_TD, layout)
        return last(x_TD, Layout.of(lengths, counts, device=x_TD.device), x_TD.index_select(0, rows_R))

    def first(self, x_TD: Tensor, lengths: Sequence[int]) -> Tensor:
        """Return (B, D): the output at each sequence's first token."""
        starts_B = torch.tensor([0, *accumulate(lengths[:-1])], device=x_TD.device)
        return self.at(x_TD, lengths, starts_B, [1] * len(lengths))
