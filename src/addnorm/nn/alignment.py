"""Initial weights for a translation model, built like those in `pretraining_init`.

From random weights, a model memorises a small dataset long before attention finds which source token comes next. Here
some heads start out attending to neighbouring tokens, or from each target position to the same source position.
"""

# D width, F frequencies

import numpy as np
import torch
from torch import nn

from addnorm.nn.attention import MultiHeadAttention
from addnorm.nn.decoder import DecoderLayer
from addnorm.nn.positions import SinusoidalPositions
from addnorm.nn.pretraining_init import look_at_neighbour
from addnorm.nn.seq2seq import Seq2Seq
from addnorm.nn.transformer import EncoderLayer

_SHARPEST, _BLURRIEST = 0.6, 2.0


@torch.no_grad()
def align(network: Seq2Seq) -> None:
    """Initialise positions and attention in place. If the embeddings are shared, the last layer copies the source."""
    config = network.config
    width, count = config.width, min(config.width // 8, config.width // config.heads // 2)
    if not count:
        return
    encoder = next(layer for layer in network.modules() if isinstance(layer, EncoderLayer))
    decoders = [layer for layer in network.modules() if isinstance(layer, DecoderLayer)]
    network.positions.weight.copy_(SinusoidalPositions(config.max_positions, width).weight)  # Even if learned.
    for table in filter(None, (network.source_tokens, network.target_tokens)):
        table.weight[:, : 2 * count] = 0  # Reserve these columns for the highest-frequency sinusoids.

    frequencies_F = 10000 ** (-2 * torch.arange(count) / width)

    def look(attention: MultiHeadAttention, head: int, offset: int, blur: float = 1.0) -> None:
        look_at_neighbour(attention, head, offset, frequencies_F, size=blur * count**0.5)

    for head, offset in enumerate((-1, 1)[: config.heads]):
        look(encoder.attention, head, offset)
    look(decoders[0].attention, 0, -1)
    cross = decoders[-1].cross_attention
    if network.source_tokens is not None:
        look(cross, 0, 0)
    else:
        # Sharp heads keep their place among repeated tokens; blurred ones can learn to follow an insertion.
        for head, blur in enumerate(np.geomspace(_SHARPEST, _BLURRIEST, config.heads)):
            look(cross, head, 0, blur)
        nn.init.eye_(cross.qkv.weight[2 * width :])
        nn.init.eye_(cross.out.weight)
