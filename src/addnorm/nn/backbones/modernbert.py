"""ModernBERT: pre-norm layers with no biases, GeGLU, rotary positions, and local attention in most layers."""

# B sequences, H heads, L padded length, E head width, T packed tokens, D width

from collections import OrderedDict

import torch
from torch import Tensor, nn

from addnorm.core.shapes import BertConfig
from addnorm.nn.attention import MultiHeadAttention
from addnorm.nn.backbones.base import Backbone, Embeddings, initialise
from addnorm.nn.positions import rotated
from addnorm.nn.transformer import Encoder, EncoderLayer


class RotaryAttention(MultiHeadAttention):
    """Self-attention whose queries and keys are rotated by their positions. A local layer sees only nearby tokens."""

    def __init__(self, config: BertConfig, is_global: bool) -> None:
        super().__init__(config.width, config.heads, config.attention_dropout, bias=False)
        self.theta = config.global_theta if is_global else config.local_theta
        self.reach = None if is_global else config.window // 2

    def positioned(self, q_BHQE: Tensor, k_BHKE: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        positions_L = torch.arange(k_BHKE.shape[2], device=mask.device)
        if self.reach is not None:
            distances_LL = (positions_L[:, None] - positions_L).abs()
            mask = (mask & (distances_LL <= self.reach)) | (distances_LL == 0)  # Padding needs one key, or gives NaN.
        return rotated(q_BHQE, positions_L, self.theta), rotated(k_BHKE, positions_L, self.theta), mask


class ModernEncoder(Encoder):
    can_skip_rows = False  # `RotaryAttention` reads positions off whole sequences.

    def __init__(self, config: BertConfig) -> None:
        nn.Module.__init__(self)
        layers = [EncoderLayer(config, pre_norm=True, bias=False) for _ in range(config.layers)]
        for place, layer in enumerate(layers):
            layer.attention = RotaryAttention(config, is_global=place % config.global_every == 0)
        layers[0].after_attention.norm = nn.Identity()  # The embeddings end in a norm.
        self.layers = nn.ModuleList(layers)
        self.norm = nn.LayerNorm(config.width, eps=config.eps, bias=False)

    def output(self, x_TD: Tensor) -> Tensor:
        return self.norm(x_TD)


class ModernBert(Backbone):
    pools_tokens = True

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.config = config
        self.embeddings = Embeddings(config, bias=False)
        self.encoder = ModernEncoder(config)
        dense = nn.Linear(config.width, config.width, bias=False)
        norm = nn.LayerNorm(config.width, eps=config.eps, bias=False)
        self.pooler = nn.Sequential(OrderedDict(dense=dense, activation=nn.GELU(), norm=norm))
        self.apply(initialise)

    def pool(self, states: Tensor) -> Tensor:
        return self.pooler(states)

    def pool_sentences(self, vectors_BD: Tensor) -> Tensor:
        return self.pool(vectors_BD)  # This pooler ends in a norm of its own.
