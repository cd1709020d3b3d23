"""The full encoder-decoder Transformer (Vaswani et al. 2017)."""

# B sequences, S source tokens, T target tokens, D width, V target vocabulary

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from addnorm.core.errors import ConfigError
from addnorm.core.messages import message
from addnorm.core.shapes import Seq2SeqConfig
from addnorm.nn.decoder import Decoder
from addnorm.nn.dropout import Dropout
from addnorm.nn.packed import Packed, Tokens, packed, padding_mask_of, require_positions, shaped_like
from addnorm.nn.positions import LearnedPositions, SinusoidalPositions
from addnorm.nn.transformer import Encoder


class Seq2Seq(nn.Module):
    """An encoder-decoder with a tied output layer. Each stack ends in a norm, as in `torch.nn.Transformer`."""

    def __init__(self, config: Seq2SeqConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.source_tokens = nn.Embedding(config.source_vocab_size, width) if config.source_vocab_size else None
        self.target_tokens = nn.Embedding(config.target_vocab_size, width)
        kind = LearnedPositions if config.positions == "learned" else SinusoidalPositions
        self.positions = kind(config.max_positions, width)
        self.dropout = Dropout(config.dropout)
        self.encoder = Encoder(config, config.pre_norm)
        self.encoder_norm = nn.LayerNorm(width, eps=config.eps)
        self.decoder = Decoder(replace(config, layers=config.decoder_layers), config.pre_norm)
        self.decoder_norm = nn.LayerNorm(width, eps=config.eps)
        self.output_bias = nn.Parameter(torch.zeros(config.target_vocab_size))
        for name, parameter in self.named_parameters():
            if name.endswith("tokens.weight"):
                nn.init.normal_(parameter, std=width**-0.5)
            elif name.endswith(".bias"):
                nn.init.zeros_(parameter)

    def embed(self, table: nn.Embedding, ids: Tensor, positions: Tensor) -> Tensor:
        return self.dropout(table(ids) * self.config.width**0.5 + self.positions(positions))

    def _embed_source(self, source: Packed) -> Tensor:
        require_positions(source, self.config.max_positions, "Seq2Seq")
        return self.embed(self.source_tokens or self.target_tokens, source.ids, source.positions)

    def encode(self, source: Tokens, padding_mask: Tensor | None = None) -> Tensor:
        """Return the encoder's output: (B, S, D) for (B, S) ids, and (S, D) for a packed batch."""
        x_SD = self._embed_source(batch := packed(source, padding_mask))
        return shaped_like(source, padding_mask, self.encoder_norm(self.encoder(x_SD, batch.lengths)))

    def logits(self, x: Tensor) -> Tensor:
        """Return the logits over the target vocabulary, given the decoder's output."""
        return F.linear(self.decoder_norm(x), self.target_tokens.weight, self.output_bias)

    def forward(
        self,
        source: Tokens,
        given: Tokens,
        source_padding_mask: Tensor | None = None,
        target_padding_mask: Tensor | None = None,
        *,
        return_weights: bool = False,
    ) -> Any:
        """Return the next-token logits: (B, T, V) for (B, T) ids, and (T, V) for a packed batch.

        `given` holds the targets shifted right, behind a start token. The padding masks are true at real tokens.
        With `return_weights`, also return a pair: the attention weights of the encoder, and those of the decoder.
        """
        sources, targets = packed(source, source_padding_mask), packed(given, target_padding_mask)
        if len(sources.lengths) != len(targets.lengths):
            raise ConfigError(message("nn-batches-differ", first=len(sources.lengths), second=len(targets.lengths)))
        require_positions(targets, self.config.max_positions, "Seq2Seq")
        x_TD = self.embed(self.target_tokens, targets.ids, targets.positions)
        if not return_weights:
            states_TD = self.decoder(x_TD, self.encode(sources), targets.lengths, sources.lengths)
            return shaped_like(given, target_padding_mask, self.logits(states_TD))
        real_BS, real_BT = padding_mask_of(source, source_padding_mask), padding_mask_of(given, target_padding_mask)
        x_BSD = shaped_like(source, real_BS, self._embed_source(sources))
        memory_BSD, encoders = self.encoder(x_BSD, real_BS, return_weights=True)
        x_BTD, memory_BSD = shaped_like(given, real_BT, x_TD), self.encoder_norm(memory_BSD)
        states_BTD, decoders = self.decoder(x_BTD, memory_BSD, real_BT, real_BS, return_weights=True)
        return self.logits(states_BTD) * real_BT[..., None], (encoders, decoders)
