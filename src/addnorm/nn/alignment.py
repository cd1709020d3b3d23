"""Starting weights for a translation model, in the manner of `priming`.

From random weights, a small file is learnt by heart long before attention finds which source token comes next. These
weights start with heads that look at neighbours, and from each target position at the same source position.
"""

# D width, F frequencies

import torch
from torch import nn

from addnorm.nn.decoder import DecoderLayer
from addnorm.nn.positions import SinusoidalPositions
from addnorm.nn.priming import look_at_neighbour
from addnorm.nn.seq2seq import Seq2Seq
from addnorm.nn.transformer import EncoderLayer


@torch.no_grad()
def align(network: Seq2Seq) -> None:
    """Where the two sides share their embeddings, the last layer also starts out copying what it looks at."""
    config = network.config
    width, count = config.width, min(config.width // 8, config.width // config.heads // 2)
    if not count:
        return
    encoder = next(layer for layer in network.modules() if isinstance(layer, EncoderLayer))
    decoders = [layer for layer in network.modules() if isinstance(layer, DecoderLayer)]
    network.positions.weight.copy_(SinusoidalPositions(config.max_positions, width).weight)  # Learned ones too.
    for table in filter(None, (network.source_tokens, network.target_tokens)):
        table.weight[:, : 2 * count] = 0  # The quickest waves get these columns to themselves.

    cross, is_shared = decoders[-1].cross_attention, network.source_tokens is None
    heads = [(encoder.attention, head, offset) for head, offset in enumerate((-1, 1)[: config.heads])]
    heads += [(decoders[0].attention, 0, -1), *((cross, head, 0) for head in range(config.heads if is_shared else 1))]
    frequencies_F = 10000 ** (-2 * torch.arange(count) / width)
    for attention, head, offset in heads:
        look_at_neighbour(attention, head, offset, frequencies_F, size=count**0.5)
    if is_shared:
        nn.init.eye_(cross.qkv.weight[2 * width :])
        nn.init.eye_(cross.out.weight)
