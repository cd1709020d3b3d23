"""The Transformer decoder: causal self-attention, cross-attention and feed-forward, each with its Add & Norm."""

# B sequences, T target tokens, S source tokens, D width

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn

from addnorm.core.shapes import EncoderConfig
from addnorm.nn.attention import MultiHeadAttention
from addnorm.nn.layouts import Layout
from addnorm.nn.masks import causal_mask
from addnorm.nn.transformer import AddNorm, FeedForward, masking, run_layers

Sublayer = Callable[[Tensor], Tensor]


class DecoderLayer(nn.Module):
    def __init__(self, config: EncoderConfig, pre_norm: bool = False) -> None:
        super().__init__()
        self.attention = MultiHeadAttention(config.width, config.heads, config.attention_dropout)
        self.after_attention = AddNorm(config.width, config.dropout, config.eps, pre_norm)
        self.cross_attention = MultiHeadAttention(config.width, config.heads, config.attention_dropout)
        self.after_cross_attention = AddNorm(config.width, config.dropout, config.eps, pre_norm)
        self.feed_forward = FeedForward(config.width, config.inner_width, config.activation)
        self.after_feed_forward = AddNorm(config.width, config.dropout, config.eps, pre_norm)

    def with_attention(self, x: Tensor, attend_to_earlier: Sublayer, attend_to_source: Sublayer) -> Tensor:
        """Run the layer with the two attention functions given. Incremental decoding passes ones that read a cache."""
        x = self.after_attention(x, attend_to_earlier(self.after_attention.before(x)))
        x = self.after_cross_attention(x, attend_to_source(self.after_cross_attention.before(x)))
        return self.after_feed_forward(x, self.feed_forward(self.after_feed_forward.before(x)))

    def forward(
        self,
        x: Tensor,
        memory: Tensor,
        padding_mask: Tensor | Layout | None = None,
        memory_padding_mask: Tensor | Layout | None = None,
        *,
        return_weights: bool = False,
    ) -> Any:
        """Return the output, and with `return_weights` also a pair: the self-attention and cross-attention weights.

        `x` is (B, T, D), and `memory`, the encoder's output, is (B, S, D). The layer applies the causal mask itself.
        Packed vectors take layouts as the two padding masks, of which the first is causal.
        """
        causal = None if isinstance(padding_mask, Layout) else causal_mask(x.shape[1], x.device)
        weights = []

        def attend(attention: MultiHeadAttention, keys: Tensor | None, masks: dict[str, Any], x: Tensor) -> Tensor:
            found = attention(x, keys, **masks, return_weights=return_weights)
            if not return_weights:
                return found
            weights.append(found[1])
            return found[0]

        x = self.with_attention(
            x,
            partial(attend, self.attention, None, masking(padding_mask, causal)),
            partial(attend, self.cross_attention, memory, masking(memory_padding_mask)),
        )
        return (x, tuple(weights)) if return_weights else x


class Decoder(nn.Module):
    """A stack of decoder layers. Target sequence b attends to its own earlier tokens, and to source sequence b."""

    def __init__(self, config: EncoderConfig, pre_norm: bool = False) -> None:
        super().__init__()
        self.layers = nn.ModuleList(DecoderLayer(config, pre_norm) for _ in range(config.layers))

    def forward(
        self,
        x: Tensor,
        memory: Tensor,
        padding_mask: Tensor | Sequence[int] | None = None,
        memory_padding_mask: Tensor | Sequence[int] | None = None,
        *,
        return_weights: bool = False,
    ) -> Any:
        """Return each target token's last hidden state, and with `return_weights` a list of each layer's weights.

        The arguments are those of `DecoderLayer`. Packed vectors take the lengths as the two padding masks.
        """
        own: Any = padding_mask
        theirs: Any = memory_padding_mask
        if isinstance(own, Sequence) and isinstance(theirs, Sequence):
            own, theirs = Layout.of(own, causal=True, device=x.device), Layout.of(theirs, own, device=x.device)
        x, weights = run_layers(self.layers, x, memory, own, theirs, return_weights=return_weights)
        return (x, weights) if return_weights else x
