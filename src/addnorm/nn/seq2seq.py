"""The full encoder-decoder Transformer (Vaswani et al. 2017)."""

# S packed source tokens, T packed target tokens, D width, V target vocabulary

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from addnorm.core.shapes import Seq2SeqConfig
from addnorm.nn.decoder import Decoder
from addnorm.nn.dropout import Dropout
from addnorm.nn.packed import Packed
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

    def encode(self, source: Packed) -> Tensor:
        """Return (S, D): the encoder's output."""
        x_SD = self.embed(self.source_tokens or self.target_tokens, source.ids, source.positions)
        return self.encoder_norm(self.encoder(x_SD, source.lengths))

    def logits(self, x: Tensor) -> Tensor:
        """Return the logits over the target vocabulary, given the decoder's output."""
        return F.linear(self.decoder_norm(x), self.target_tokens.weight, self.output_bias)

    def forward(self, source: Packed, given: Packed) -> Tensor:
        """Return (T, V): the next-token logits. `given` holds the targets shifted right, behind a start token."""
        x_TD = self.embed(self.target_tokens, given.ids, given.positions)
        return self.logits(self.decoder(x_TD, given.lengths, self.encode(source), source.lengths))
