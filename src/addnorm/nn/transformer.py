"""The Transformer encoder: attention, Add & Norm, feed-forward, Add & Norm."""

# B sequences, L longest length, T packed tokens, R chosen rows, D width

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from addnorm.core.errors import ConfigError
from addnorm.core.messages import message
from addnorm.core.shapes import EncoderConfig
from addnorm.nn.attention import MultiHeadAttention
from addnorm.nn.dropout import Dropout
from addnorm.nn.layouts import Layout, Sequences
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

    def before(self, x: Tensor) -> Tensor:
        """Return the sublayer's input, which is normalised only under `pre_norm`."""
        return self.norm(x) if self.pre_norm else x

    def forward(self, x: Tensor, update: Tensor) -> Tensor:
        total = x + self.dropout(update)
        return total if self.pre_norm else self.norm(total)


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
            raise ConfigError(message("nn-feed-forward", activation=repr(activation)))
        self.up = Linear(width, 2 * inner_width if activation == "geglu" else inner_width, bias)
        self.activation = _ACTIVATIONS[activation]()
        self.down = Linear(inner_width, width, bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.activation(self.up(x)))


def masking(padding_mask: Tensor | Sequences | None, mask: Tensor | None = None) -> dict[str, Any]:
    """Return the keywords of `MultiHeadAttention` for a layer's masks. A layout takes the place of both."""
    if not isinstance(padding_mask, Sequences):
        return {"mask": mask, "padding_mask": padding_mask}
    if mask is not None:
        raise ConfigError(message("nn-packed-takes-no-mask"))
    return {"mask": padding_mask}


def run_layers(
    layers: nn.ModuleList, x: Tensor, *others: Any, return_weights: bool, **named: Any
) -> tuple[Tensor, list[Any]]:
    """Pass `x` through each layer in turn. Return the result, and the layers' attention weights if they are wanted."""
    weights = []
    for layer in layers:
        x = layer(x, *others, **named, return_weights=return_weights)
        if return_weights:
            x, found = x
            weights.append(found)
    return x, weights


class EncoderLayer(nn.Module):
    def __init__(self, config: EncoderConfig, pre_norm: bool = False, *, bias: bool = True) -> None:
        super().__init__()
        self.attention = MultiHeadAttention(config.width, config.heads, config.attention_dropout, bias=bias)
        self.after_attention = AddNorm(config.width, config.dropout, config.eps, pre_norm, bias=bias)
        self.feed_forward = FeedForward(config.width, config.inner_width, config.activation, bias=bias)
        self.after_feed_forward = AddNorm(config.width, config.dropout, config.eps, pre_norm, bias=bias)

    def forward(
        self,
        x: Tensor,
        padding_mask: Tensor | Sequences | None = None,
        *,
        mask: Tensor | None = None,
        return_weights: bool = False,
        queries: Tensor | None = None,
    ) -> Any:
        """Return the layer's output, in the shape of `x`, and with `return_weights` its attention weights too.

        `x` is (B, L, D) with the masks of `MultiHeadAttention`, or packed (T, D) with a `Layout` as the padding mask.
        Given `queries`, a subset of the packed rows, only their outputs are computed.
        """
        keys = self.after_attention.before(x)
        asking = keys if queries is None else self.after_attention.before(queries)
        found = self.attention(asking, keys, keys, **masking(padding_mask, mask), return_weights=return_weights)
        update, weights = found if return_weights else (found, None)
        x = self.after_attention(x if queries is None else queries, update)
        x = self.after_feed_forward(x, self.feed_forward(self.after_feed_forward.before(x)))
        return (x, weights) if return_weights else x


class Queries(NamedTuple):
    """The packed rows whose outputs are wanted, and the layout in which only they attend."""

    rows_R: Tensor
    layout: Sequences


class Encoder(nn.Module):
    """A stack of encoder layers."""

    can_skip_rows = True  # Whether the last layer can compute some rows without the others.

    def __init__(self, config: EncoderConfig, pre_norm: bool = False) -> None:
        super().__init__()
        self.layers = nn.ModuleList(EncoderLayer(config, pre_norm) for _ in range(config.layers))

    def forward(
        self,
        x: Tensor,
        padding_mask: Tensor | Sequence[int] | None = None,
        *,
        mask: Tensor | None = None,
        return_weights: bool = False,
    ) -> Any:
        """Return each token's last hidden state, and with `return_weights` a list of each layer's attention weights.

        `x` is (B, L, D) with the masks of `MultiHeadAttention`, or packed (T, D) with the lengths as the padding mask.
        """
        keys: Any = padding_mask
        if isinstance(keys, Sequence):
            keys = Layout.of(keys, device=x.device)
        x, weights = run_layers(self.layers, x, keys, mask=mask, return_weights=return_weights)
        return (self.output(x), weights) if return_weights else self.output(x)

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
            return self.output(self.layers[-1](x_TD, only.layout, queries=x_TD.index_select(0, only.rows_R)))
        x_TD = self.through(x_TD, layout, start, len(self.layers))
        return self.output(x_TD if only is None else x_TD.index_select(0, only.rows_R))
