"""`Backbone`: a pre-trainable text encoder, made of embeddings, a stack of layers and a pooler."""

# T packed tokens, B sequences, L longest length, M chosen tokens, D width

import copy
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from addnorm.core.shapes import BertConfig
from addnorm.nn.dropout import Dropout
from addnorm.nn.layouts import Layout, Sequences
from addnorm.nn.packed import Ids, Packed, Tokens, WithStates, packed, padding_mask_of, require_positions, shaped_like
from addnorm.nn.padded import layout_of
from addnorm.nn.positions import LearnedPositions, SinusoidalPositions
from addnorm.nn.transformer import Encoder, Queries

INIT_STD = 0.02


def initialise(module: nn.Module) -> None:
    """Give a module BERT's initial weights. Pass this function to `Module.apply`."""
    if isinstance(module, nn.Linear | nn.Embedding):
        nn.init.normal_(module.weight, std=INIT_STD)
    if isinstance(module, nn.Linear) and module.bias is not None:
        nn.init.zeros_(module.bias)


class Embeddings(nn.Module):
    """The normalised sum of the token embeddings and those of segments, positions and tasks that the config has."""

    def __init__(self, config: BertConfig, *, bias: bool = True) -> None:
        super().__init__()
        self.tokens = nn.Embedding(config.vocab_size, config.width)
        self.segments = nn.Embedding(config.segments, config.width) if config.segments else None
        self.positions: LearnedPositions | SinusoidalPositions | None = None
        if config.positions == "learned":
            self.positions = LearnedPositions(config.first_position + config.max_positions, config.width)
        elif config.positions == "sinusoidal":
            # Unit sinusoids would drown the token embeddings; this scale gives both the same variance.
            self.positions = SinusoidalPositions(config.max_positions, config.width, scale=INIT_STD * 2**0.5)
        self.tasks = nn.Embedding(config.tasks, config.width) if config.tasks else None
        self.norm = nn.LayerNorm(config.width, eps=config.eps, bias=bias)
        self.dropout = Dropout(config.dropout)
        self.first_position = config.first_position

    def forward(self, batch: Packed) -> Tensor:
        x_TD = self.tokens(batch.ids)
        if self.segments is not None:
            x_TD = x_TD + (self.segments(batch.segments) if len(self.segments.weight) > 1 else self.segments.weight)
        if self.positions is not None:
            x_TD = x_TD + self.positions(batch.positions + self.first_position)
        if self.tasks is not None:
            x_TD = x_TD + self.tasks.weight[0]  # Every input belongs to task 0.
        return self.dropout(self.norm(x_TD))


class Backbone(nn.Module, ABC):
    """The base class of the encoder families. A subclass sets the three modules, and says how its pooler is applied."""

    config: BertConfig
    embeddings: Embeddings
    encoder: Encoder
    pooler: nn.Module
    pools_tokens = False  # Whether a head on every token also reads through the pooler.

    @abstractmethod
    def pool(self, states: Tensor) -> Tensor:
        """Apply the pooler, with its activation, to each row."""

    def forward(
        self,
        ids: Tokens,
        padding_mask: Tensor | None = None,
        segments: Tensor | None = None,
        *,
        return_weights: bool = False,
    ) -> Any:
        """Return every token's last hidden state: (B, L, D) for (B, L) ids, and (T, D) for a packed batch.

        `padding_mask` is true at real tokens, and the states of padding are zeros.
        With `return_weights`, also return a list of each layer's attention weights.
        """
        batch = packed(ids, padding_mask, segments)
        if not return_weights:
            return shaped_like(ids, padding_mask, self._states(batch, layout_of(batch)))
        require_positions(batch, self.config.max_positions, self.config.family_name)
        real_BL, x_BLD = padding_mask_of(ids, padding_mask), shaped_like(ids, padding_mask, self.embeddings(batch))
        states_BLD, weights = self.encoder(x_BLD, real_BL, return_weights=True)
        return states_BLD * real_BL[..., None], weights

    def pooled(self, ids: Tokens, padding_mask: Tensor | None = None, segments: Tensor | None = None) -> Tensor:
        """Return (B, D): each sequence's [CLS] state, or the mean of its states, through the pooler."""
        layout = layout_of(batch := packed(ids, padding_mask, segments))
        if self.config.pooling == "cls":
            return self.pool_sentences(self._states(batch, layout, Queries(*layout.firsts())))
        return self.pool_sentences(layout.mean(self._states(batch, layout)))

    def pool_sentences(self, vectors_BD: Tensor) -> Tensor:
        """Pool [CLS] states or means. A mean is normalised first: its length is small, and varies with the text's."""
        if self.config.pooling == "mean":
            vectors_BD = nn.functional.layer_norm(vectors_BD, (self.config.width,), eps=1e-12)
        return self.pool(vectors_BD)

    def pooled_and_chosen(self, batch: Packed, chosen_M: Ids) -> tuple[Tensor, Tensor]:
        """Return the pooled [CLS] states, and (M, D): the last hidden states at the indices `chosen_M` of the batch."""
        bounds = np.cumsum([0, *batch.lengths])
        rows, places = np.unique(np.concatenate([bounds[:-1], np.asarray(chosen_M, np.int64)]), return_inverse=True)
        counts = np.diff(np.searchsorted(rows, bounds)).tolist()
        device = batch.ids.device
        only = Queries(torch.as_tensor(rows, device=device), Layout.of(batch.lengths, counts, device=device))
        states = self._states(batch, layout_of(batch), only).index_select(0, torch.as_tensor(places, device=device))
        return self.pool(states[: len(counts)]), states[len(counts) :]

    def freeze(self, layers: int) -> None:
        """Freeze the embeddings and the first `layers` layers. Freeze nothing if `layers` is 0."""
        if layers:
            self.embeddings.requires_grad_(False)
            self.encoder.layers[:layers].requires_grad_(False)

    def lowest(self, layers: int) -> Self:
        """Return an encoder of the first `layers` layers, which shares this one's weights."""
        own = [
            one
            for part in self.modules()
            for one in (*part.parameters(False), vars(part).get("int8"))
            if one is not None
        ]
        lower = copy.deepcopy(self, {id(one): one for one in own})
        lower.config, lower.encoder.layers = replace(self.config, layers=layers), lower.encoder.layers[:layers]
        return lower

    def _states(self, batch: Packed, layout: Sequences, only: Queries | None = None) -> Tensor:
        require_positions(batch, self.config.max_positions, self.config.family_name)
        if isinstance(batch, WithStates):
            return self.encoder.run(batch.states, layout, only, batch.depth)
        return self.encoder.run(self.embeddings(batch), layout, only)
