"""Initial weights for pre-training BERT.

With BERT's usual random weights, attention is uniform: a token cannot find its neighbours, the loss stalls at that of a
unigram model, and next-sentence accuracy stays at 50%. This initialisation builds in the few attention patterns that
training would take longest to find. They are ordinary weights, and training is free to change them all.
"""

# D width, E head width, F frequencies, P positions, V vocabulary

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from addnorm.nn.attention import MultiHeadAttention
from addnorm.nn.backbones.base import INIT_STD, Backbone, Embeddings
from addnorm.nn.heads import BertPretrainer

_TOKEN_STD = 0.06
_NEIGHBOURS = (-1, 1, -2, 2)
# Attention logits: for the wanted neighbour, for the same token, and for or against the other segment.
_NEIGHBOUR_LOGIT, _MATCH_LOGIT, _SEGMENT_LOGIT = 17.0, 21.0, 2.1
# Hidden-state columns reserved for next-sentence prediction: a token's segment, the segment of the token that it
# matched, and the overlap between the two segments. Sinusoidal position embeddings stay near 0 in these columns.
_SEGMENT, _FOUND_IN, _OVERLAP = -2, -4, -6
_LEAST_HEAD_WIDTH = 8


def _first_attentions(bert: Backbone) -> list[MultiHeadAttention]:
    return [module for module in bert.modules() if isinstance(module, MultiHeadAttention)][:2]


def _head(attention: MultiHeadAttention, head: int) -> tuple[Tensor, ...]:
    """Return views of one head's (E, D) query, key and value weights."""
    return attention.qkv.weight.unflatten(0, (3, attention.heads, -1))[:, head].unbind()


def _tables(embeddings: Embeddings) -> tuple[Tensor, Tensor, Tensor]:
    """Return the token, segment and position tables. A new network is always a BERT, which has all three."""
    assert embeddings.segments is not None and embeddings.positions is not None
    return embeddings.tokens.weight, embeddings.segments.weight, embeddings.positions.weight


def _init_embeddings(embeddings: Embeddings, count: int, learned: bool) -> Tensor:
    """Initialise the embeddings, keep the first `count` column pairs for sinusoids, and return their frequencies."""
    tokens_VD, segments, positions_PD = _tables(embeddings)
    width = tokens_VD.shape[1]
    tokens_VD.normal_(std=_TOKEN_STD)[:, : 2 * count] = 0
    tokens_VD[:, [_SEGMENT, _FOUND_IN, _OVERLAP]] = 0
    segments.zero_()[:2, _SEGMENT] = torch.tensor([-1, 1]) * 0.27 * _TOKEN_STD * width**0.5
    if not learned:
        positions_PD.mul_(_TOKEN_STD / INIT_STD)
        return 10000 ** (-2 * torch.arange(count) / width)
    # High, unevenly spaced frequencies: together they separate a position sharply from the next, and from all others.
    frequencies_F = 3 * ((torch.arange(count) + 0.6) / count) ** 1.5
    angles_PF = torch.arange(len(positions_PD))[:, None] * frequencies_F
    waves = torch.stack([angles_PF.sin(), angles_PF.cos()], dim=2).flatten(1)
    positions_PD.zero_()[:, : 2 * count] = waves * 0.7 * _TOKEN_STD * (width / count) ** 0.5
    return frequencies_F


def look_at_neighbour(
    attention: MultiHeadAttention, head: int, offset: int, frequencies_F: Tensor, size: float
) -> None:
    """Make `head` attend to the token `offset` positions away. `size` is the typical norm of a token's sinusoids.

    The key is a position's sinusoids, and the query is those sinusoids rotated by `offset` positions.
    """
    query, key, _ = _head(attention, head)
    angles = (offset * frequencies_F).tolist()
    turn = torch.block_diag(*(torch.tensor([[math.cos(a), math.sin(a)], [-math.sin(a), math.cos(a)]]) for a in angles))
    gain = (_NEIGHBOUR_LOGIT * len(query) ** 0.5) ** 0.5 / size
    query[: len(turn), : len(turn)] += gain * turn
    key[: len(turn), : len(turn)] += gain * torch.eye(len(turn))


def _carry(attention: MultiHeadAttention, source: int, target: int, gain: float) -> None:
    """Make the last head copy column `source` of the tokens that it attends to into column `target`."""
    _head(attention, -1)[2][-1].zero_()[source] = 1
    attention.out.weight[[_SEGMENT, _FOUND_IN, _OVERLAP]] = 0
    attention.out.weight[:, -1] = 0
    attention.out.weight[target, -1] = gain


def _count_shared_tokens(network: BertPretrainer, states_PD: Tensor, wordy_D: Tensor) -> None:
    """Make the next-sentence head count the tokens that both segments share, as consecutive sentences tend to.

    1. In layer 1, each token attends to an equal token in the other segment, or else to itself, and notes that segment.
    2. In layer 2, [CLS] averages those notes over the second segment. More shared tokens give a lower average.
    """
    first, second = _first_attentions(network.bert)
    segment = states_PD[:, _SEGMENT].abs().mean().item()
    query, key, value = _head(first, -1)
    root = len(query) ** 0.5
    query.zero_()[:, wordy_D] = nn.init.orthogonal_(torch.empty(len(query), int(wordy_D.sum())))
    query.mul_((_MATCH_LOGIT * root / (states_PD @ query.T).square().sum(dim=1).mean()) ** 0.5)
    query[0].zero_()[_SEGMENT] = (_SEGMENT_LOGIT * root) ** 0.5 / segment
    key.copy_(query)[0].neg_()
    value.mul_(0.3)
    _carry(first, _SEGMENT, _FOUND_IN, 4 / segment)

    _head(second, -1)[1][0, _SEGMENT] = 4 / segment
    second.qkv.bias.unflatten(0, (3, second.heads, -1))[0, -1, 0] = 0.53 * root
    _carry(second, _FOUND_IN, _OVERLAP, 2.0)

    pooler, units = network.bert.pooler, 8  # Each unit compares the average with a different threshold.
    assert network.nsp is not None and isinstance(pooler, nn.Linear)
    pooler.weight.normal_(std=len(pooler.weight) ** -0.5)[:units] = 0
    pooler.weight[:units, _OVERLAP] = 0.5
    pooler.bias[:units] = -torch.linspace(0, 1.5, units)
    network.nsp.weight.zero_()[:, :units] = torch.tensor([[-3.0], [3.0]]) / units


@torch.no_grad()
def init_pretraining(network: BertPretrainer) -> None:
    """Initialise the embeddings and the first two layers' attention in place, unless the network is too narrow."""
    bert, config = network.bert, network.bert.config
    head_width, embeddings = config.width // config.heads, bert.embeddings
    if head_width < _LEAST_HEAD_WIDTH or config.width < 32 or config.width % 2:
        return
    count = min(config.width // 8, head_width // 2)
    frequencies_F = _init_embeddings(embeddings, count, config.positions == "learned")
    tokens_VD, segments, positions_PD = _tables(embeddings)
    positions_PD = positions_PD[:128]
    tokens_PD = tokens_VD[torch.arange(len(positions_PD)) % config.vocab_size]
    states_PD = embeddings.norm(tokens_PD + positions_PD + segments[0])  # Typical inputs.
    size = states_PD[:, : 2 * count].norm(dim=1).mean().item()
    has_pairs = network.nsp is not None and config.layers >= 2 and config.heads >= 3

    for attention in _first_attentions(bert):
        nn.init.orthogonal_(attention.qkv.weight[2 * config.width :])  # The value weights, at full scale.
        nn.init.orthogonal_(attention.out.weight)
        for head, offset in zip(range(config.heads - has_pairs), _NEIGHBOURS, strict=False):
            look_at_neighbour(attention, head, offset, frequencies_F, size)
    if has_pairs:
        wordy_D = (positions_PD.square().mean(dim=0).sqrt() < _TOKEN_STD) & tokens_PD.any(dim=0)
        _count_shared_tokens(network, states_PD, wordy_D)


@torch.no_grad()
def grow_vocabulary(network: BertPretrainer, vocab_size: int, like: int) -> None:
    """Grow the token embeddings, the tied output layer and its bias. New tokens start close to token `like`."""
    bert = network.bert
    old_VD = bert.embeddings.tokens.weight
    added = vocab_size - len(old_VD)
    new = old_VD[like] + INIT_STD * torch.randn(added, old_VD.shape[1])
    bert.embeddings.tokens = nn.Embedding.from_pretrained(torch.cat([old_VD, new]), freeze=False)
    bert.config = replace(bert.config, vocab_size=vocab_size)
    if network.mlm is not None:
        network.mlm.bias = nn.Parameter(torch.cat([network.mlm.bias, network.mlm.bias[like].expand(added)]))
