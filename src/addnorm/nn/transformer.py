"""The Transformer encoder: attention, Add & Norm, feed-forward, Add & Norm."""

# T packed tokens, R chosen rows, D width

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from addnorm.core.errors import ConfigError
from addnorm.core.shapes import EncoderConfig
from addnorm.nn.attention import Layout, MultiHeadAttention, Sequences
from addnorm.nn.dropout import Dropout
from addnorm.nn.linear import Linear


class AddNorm(nn.Module):
    """LayerNorm(x + dropout(sublayer's output)). `pre_norm` moves the norm to the sublayer's input."""

    def __init__(
        self, width: int, dropout: float = 0.0, eps: float = 1e-5, pre_norm: bool = False, *, bias: bool = True
    ) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)
        self.norm: nn.Module = nn.LayerNorm(width, eps=eps, bias=bias)
        self.pre_norm = pre_norm

    def before(self, x_TD: Tensor) -> Tensor:
        """Return the sublayer's input, which is normalised only under `pre_norm`."""
        return self.norm(x_TD) if self.pre_norm else x_TD

    def forward(self, x_TD: Tensor, update_TD: Tensor) -> Tensor:
        sum_TD = x_TD + self.dropout(update_TD)
        return sum_TD if self.pre_norm else self.norm(sum_TD)


class GatedGelu(nn.Module):
    """GeGLU: the GELU of the first half of the columns, times the second half."""

    def forward(self, x: Tensor) -> Tensor:
        values, gates = x.chunk(2, dim=-1)
        return nn.functional.gelu(values) * gates


_ACTIVATIONS: dict[str, type[nn.Module]] = {"relu": nn.ReLU, "gelu": nn.GELU, "geglu": GatedGelu}


class FeedForward(nn.Module):
    """The position-wise feed-forward network: Linear, activation, Linear."""

    def __init__(self, width: int, inner_width: int, activation: str = "relu", *, bias: bool = True) -> None:
        super().__init__()
        if activation not in _ACTIVATIONS:
            raise ConfigError(f"The feed-forward activation {activation!r} is not supported. Use relu, gelu or geglu.")
        self.up = Linear(width, 2 * inner_width if activation == "geglu" else inner_width, bias)
        self.activation = _ACTIVATIONS[activation]()
        self.down = Linear(inner_width, width, bias)

    def forward(self, x_TD: Tensor) -> Tensor:
        return self.down(self.activation(self.up(x_TD)))


class EncoderLayer(nn.Module):
    def __init__(self, config: EncoderConfig, pre_norm: bool = False, *, bias: bool = True) -> None:
        super().__init__()
        self.attention = MultiHeadAttention(config.width, config.heads, config.attention_dropout, bias=bias)
        self.after_attention = AddNorm(config.width, config.dropout, config.eps, pre_norm, bias=bias)
        self.feed_forward = FeedForward(config.width, config.inner_width, config.activation, bias=bias)
        self.after_feed_forward = AddNorm(config.width, config.dropout, config.eps, pre_norm, bias=bias)

    def forward(self, x_TD: Tensor, layout: Sequences, queries: Tensor | None = None) -> Tensor:
        """Return the output for each row of `x_TD`, or only for `queries`, a subset of those rows."""
        before = self.after_attention.before
        update = self.attention(before(x_TD), layout, None if queries is None else before(queries))
        x = self.after_attention(x_TD if queries is None else queries, update)
        return self.after_feed_forward(x, self.feed_forward(self.after_feed_forward.before(x)))


class Queries(NamedTuple):
    """The packed rows whose outputs are wanted, and the layout in which only they attend."""

    rows_R: Tensor
    layout: Sequences


class Encoder(nn.Module):
    """A stack of encoder layers over packed sequences of the given lengths."""

    can_skip_rows = True  # Whether the last layer can compute some rows without the others.

    def __init__(self, config: EncoderConfig, pre_norm: bool = False) -> None:
        super().__init__()
        self.layers = nn.ModuleList(EncoderLayer(config, pre_norm) for _ in range(config.layers))

    def forward(self, x_TD: Tensor, lengths: Sequence[int]) -> Tensor:
        """Return (T, D): each token's last hidden state."""
        return self.run(x_TD, Layout.of(lengths, device=x_TD.device))

    def through(self, x_TD: Tensor, layout: Sequences, start: int, stop: int) -> Tensor:
        """Pass hidden states through the layers from `start` up to, but not including, `stop`."""
        for layer in self.layers[start:stop]:
            x_TD = layer(x_TD, layout)
        return x_TD

    def output(self, x_TD: Tensor) -> Tensor:
        """Return the encoder's output, from that of its last layer."""
        return x_TD

    def run(self, x_TD: Tensor, layout: Sequences, only: Queries | None = None, start: int = 0) -> Tensor:
        """Return the last hidden states: (T, D), or (R, D) if the last layer is to compute `only` some rows.

        `x_TD` is the input of the layer `start`.
        """
        if only is not None and self.can_skip_rows and start < len(self.layers):
            x_TD = self.through(x_TD, layout, start, -1)
            return self.output(self.layers[-1](x_TD, only.layout, x_TD.index_select(0, only.rows_R)))
        x_TD = self.through(x_TD, layout, start, len(self.layers))
        return self.output(x_TD if only is None else x_TD.index_select(0, only.rows_R))
