"""The Transformer decoder: causal self-attention, cross-attention and feed-forward, each with its Add & Norm."""

# T packed target tokens, S packed source tokens, D width

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from addnorm.core.shapes import EncoderConfig
from addnorm.nn.attention import Layout, MultiHeadAttention
from addnorm.nn.transformer import AddNorm, FeedForward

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

    def forward(self, x_TD: Tensor, causal: Layout, memory_SD: Tensor, cross: Layout) -> Tensor:
        """Return (T, D). `memory_SD` is the encoder's output."""
        return self.with_attention(
            x_TD, lambda x: self.attention(x, causal), lambda x: self.cross_attention(memory_SD, cross, x)
        )


class Decoder(nn.Module):
    """A stack of decoder layers. Target sequence b attends to its own earlier tokens, and to source sequence b."""

    def __init__(self, config: EncoderConfig, pre_norm: bool = False) -> None:
        super().__init__()
        self.layers = nn.ModuleList(DecoderLayer(config, pre_norm) for _ in range(config.layers))

    def forward(self, x_TD: Tensor, lengths: Sequence[int], memory_SD: Tensor, source_lengths: Sequence[int]) -> Tensor:
        """Return (T, D): each target token's last hidden state."""
        causal = Layout.of(lengths, causal=True, device=x_TD.device)
        cross = Layout.of(source_lengths, lengths, device=x_TD.device)
        for layer in self.layers:
            x_TD = layer(x_TD, causal, memory_SD, cross)
        return x_TD
