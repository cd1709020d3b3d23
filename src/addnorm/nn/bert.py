"""BERT: token, segment and position embeddings, the encoder, and the pooled [CLS] vector."""

# T packed tokens, B sequences, M chosen tokens, D width

import numpy as np
import torch
from torch import Tensor, nn

from addnorm.errors import ConfigError
from addnorm.nn.dropout import Dropout
from addnorm.nn.positions import LearnedPositions, SinusoidalPositions
from addnorm.nn.transformer import Encoder
from addnorm.packed import Ids, Packed
from addnorm.shapes import BertConfig

INIT_STD = 0.02


def initialise(module: nn.Module) -> None:
    """Give a module BERT's initial weights. Pass this function to `Module.apply`."""
    if isinstance(module, nn.Linear | nn.Embedding):
        nn.init.normal_(module.weight, std=INIT_STD)
    if isinstance(module, nn.Linear):
        nn.init.zeros_(module.bias)


class Embeddings(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.tokens = nn.Embedding(config.vocab_size, config.width)
        self.segments = nn.Embedding(config.segments, config.width)
        self.positions = (
            LearnedPositions(config.max_positions, config.width)
            if config.positions == "learned"
            # Unit sinusoids would drown the token embeddings; this scale gives both the same variance.
            else SinusoidalPositions(config.max_positions, config.width, scale=INIT_STD * 2**0.5)
        )
        self.norm = nn.LayerNorm(config.width, eps=config.eps)
        self.dropout = Dropout(config.dropout)

    def forward(self, batch: Packed) -> Tensor:
        x_TD = self.tokens(batch.ids) + self.segments(batch.segments) + self.positions(batch.positions)
        return self.dropout(self.norm(x_TD))


class Bert(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.config = config
        self.embeddings = Embeddings(config)
        self.encoder = Encoder(config)
        self.pooler = nn.Linear(config.width, config.width)
        self.apply(initialise)

    def forward(self, batch: Packed) -> Tensor:
        """Return (T, D): every token's last hidden state."""
        return self.encoder(self._embed(batch), batch.lengths)

    def pooled(self, batch: Packed) -> Tensor:
        """Return (B, D): each sequence's [CLS] state, through the pooler and tanh."""
        return self.pooler(self.encoder.first(self._embed(batch), batch.lengths)).tanh()

    def pooled_and_chosen(self, batch: Packed, chosen_M: Ids) -> tuple[Tensor, Tensor]:
        """Return the result of `pooled`, and (M, D): the last hidden states at the indices `chosen_M` of the batch."""
        bounds = np.cumsum([0, *batch.lengths])
        rows, places = np.unique(np.concatenate([bounds[:-1], np.asarray(chosen_M, np.int64)]), return_inverse=True)
        counts = np.diff(np.searchsorted(rows, bounds)).tolist()
        device = batch.ids.device
        states = self.encoder.at(self._embed(batch), batch.lengths, torch.as_tensor(rows, device=device), counts)
        states = states.index_select(0, torch.as_tensor(places, device=device))
        return self.pooler(states[: len(counts)]).tanh(), states[len(counts) :]

    def freeze(self, layers: int) -> None:
        """Freeze the embeddings and the first `layers` layers. Freeze nothing if `layers` is 0."""
        if layers:
            self.embeddings.requires_grad_(False)
            self.encoder.layers[:layers].requires_grad_(False)

    def _embed(self, batch: Packed) -> Tensor:
        if max(batch.lengths) > self.config.max_positions:
            raise ConfigError(
                f"A sequence has {max(batch.lengths)} tokens, but this BERT has {self.config.max_positions} "
                "positions. Cut the sequence to fit."
            )
        return self.embeddings(batch)
