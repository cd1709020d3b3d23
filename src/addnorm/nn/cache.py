"""The key-value cache for decoding one token at a time."""

# N layers, B sentences, K beams, H heads, E head width, D width, S longest source, L most steps, V target vocabulary

from functools import partial

import torch
from torch import Tensor, nn

from addnorm.nn.attention import MultiHeadAttention, attend_padded
from addnorm.nn.decoder import DecoderLayer
from addnorm.nn.packed import Packed
from addnorm.nn.seq2seq import Seq2Seq


def _by_head(x: Tensor, parts: int, heads: int) -> Tensor:
    """Reshape (B, tokens, parts * D) to (parts, B, H, tokens, E)."""
    return x.unflatten(2, (parts, heads, -1)).permute(2, 0, 3, 1, 4)


def _mixed(attention: MultiHeadAttention, q_BHKE: Tensor, keys_and_values: Tensor, mask: Tensor) -> Tensor:
    keys, values = keys_and_values.unbind()
    return attention.out(attend_padded(q_BHKE, keys, values, mask).transpose(1, 2).flatten(2))


class Cache:
    """The keys and values of `beams` hypotheses per source, in tensors that are allocated once and written in place.

    Each step adds K slots to a sentence, one per beam. When beams fork or die, no key or value moves: all of a
    sentence's beams attend to all of its slots, under a mask that lets each see only its own ancestors.
    """

    def __init__(self, network: Seq2Seq, source: Packed, beams: int, steps: int) -> None:
        self.network, self.beams, self.step = network, beams, 0
        self.layers = [layer for layer in network.modules() if isinstance(layer, DecoderLayer)]
        config, count = network.config, len(source.lengths)
        memory_BSD = nn.utils.rnn.pad_sequence(source.split(network.encode(source)), batch_first=True)
        real_BS = torch.arange(memory_BSD.shape[1]) < torch.tensor(source.lengths)[:, None]
        self.real_B11S = real_BS[:, None, None].to(memory_BSD.device)
        self.source_N2BHSE = torch.stack(
            [_by_head(layer.cross_attention.keys_and_values(memory_BSD), 2, config.heads) for layer in self.layers]
        )
        slots = (len(self.layers), 2, count, config.heads, steps * beams, config.width // config.heads)
        self.earlier = memory_BSD.new_empty(slots)  # (N, 2, B, H, L * K, E)
        self.ancestors = self.real_B11S.new_zeros(count, 1, beams, steps * beams)  # (B, 1, K, L * K)

    def _attend_to_earlier(self, attention: MultiHeadAttention, earlier: Tensor, x_BKD: Tensor) -> Tensor:
        end = (self.step + 1) * self.beams
        qkv_3BHKE = _by_head(attention.qkv(x_BKD), 3, attention.heads)
        earlier[..., end - self.beams : end, :] = qkv_3BHKE[1:]
        return _mixed(attention, qkv_3BHKE[0], earlier[..., :end, :], self.ancestors[..., :end])

    def _attend_to_source(self, attention: MultiHeadAttention, source_2BHSE: Tensor, x_BKD: Tensor) -> Tensor:
        q_BHKE = _by_head(attention.queries(x_BKD), 1, attention.heads)[0]
        return _mixed(attention, q_BHKE, source_2BHSE, self.real_B11S)

    def read(self, tokens_BK: Tensor) -> Tensor:
        """Append one token to each beam, and return (B, K, V): the next-token logits."""
        network, start = self.network, self.step * self.beams
        self.ancestors[..., start : start + self.beams] = torch.eye(self.beams, device=tokens_BK.device)
        x_BKD = network.embed(network.target_tokens, tokens_BK, tokens_BK.new_tensor(self.step))
        for layer, earlier, source in zip(self.layers, self.earlier, self.source_N2BHSE, strict=True):
            x_BKD = layer.with_attention(
                x_BKD,
                partial(self._attend_to_earlier, layer.attention, earlier),
                partial(self._attend_to_source, layer.cross_attention, source),
            )
        self.step += 1
        return network.logits(x_BKD)

    def fork(self, parents_BK: Tensor) -> None:
        """Make beam k of sentence b continue from beam `parents_BK[b, k]`."""
        used = self.ancestors[..., : self.step * self.beams]
        used.copy_(used.take_along_dim(parents_BK[:, None, :, None], dim=2))

    def keep(self, rows: Tensor) -> None:
        """Keep only the sentences at `rows`. Only the rows that move are copied; the tensors shrink as views."""
        count, end = len(rows), self.step * self.beams
        places = (rows != torch.arange(count, device=rows.device)).nonzero()[:, 0]
        self.earlier[:, :, places, :, :end] = self.earlier[:, :, rows[places], :, :end]
        self.source_N2BHSE[:, :, places] = self.source_N2BHSE[:, :, rows[places]]
        self.ancestors[places] = self.ancestors[rows[places]]
        self.earlier, self.source_N2BHSE = self.earlier[:, :, :count], self.source_N2BHSE[:, :, :count]
        self.ancestors, self.real_B11S = self.ancestors[:count], self.real_B11S[rows]
