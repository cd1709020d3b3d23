"""A BERT that can be traced for ONNX export. It takes padded ids, as `transformers` does.

As in `Bert`, only attention sees padding. Here all sequences form one padded batch, whose indices are computed with
tensor operations, so that one graph serves any batch size and length.
"""

# B sequences, L longest length, T real tokens, D width, H heads, E head width

import copy

import torch
from torch import Tensor, nn

from addnorm.nn.attention import attend_padded
from addnorm.nn.bert import Bert
from addnorm.nn.transformer import EncoderLayer
from addnorm.packed import Packed

Padded = tuple[Tensor, Tensor, Tensor]  # The ids, the mask and the segments, each (B, L). Padding comes last.


class PaddedBert(nn.Module):
    """A wrapper that runs a `Bert`'s weights on `Padded` inputs."""

    def __init__(self, bert: Bert) -> None:
        super().__init__()
        self.bert = bert

    def _states(self, batch: Padded, first_only: bool) -> Tensor:
        ids_BL, mask_BL, segments_BL = batch
        cells_T = mask_BL.flatten().nonzero()[:, 0]  # The flat (B, L) index of each real token.
        rows_BL = (mask_BL.flatten().cumsum(dim=0) - 1).view_as(mask_BL)  # The packed row at each padded position.
        parts = (ids_BL, segments_BL, mask_BL.cumsum(dim=1) - 1)
        ids_T, segments_T, positions_T = (part.flatten().index_select(0, cells_T) for part in parts)
        x = self.bert.embeddings(Packed(ids_T, segments_T, positions_T, ()))
        layers, mask_B11L = self.bert.encoder.layers, mask_BL[:, None, None] > 0
        for layer in layers:
            assert isinstance(layer, EncoderLayer)
            qkv_BL3HE = torch.embedding(layer.attention.qkv(x), rows_BL).unflatten(2, (3, self.bert.config.heads, -1))
            q_BHLE, k_BHLE, v_BHLE = qkv_BL3HE.permute(2, 0, 3, 1, 4).unbind()
            if first_only and layer is layers[-1]:
                x = x.index_select(0, rows_BL[:, 0])
                mixed = attend_padded(q_BHLE[:, :, :1], k_BHLE, v_BHLE, mask_B11L).flatten(1)
            else:
                mixed_BLD = attend_padded(q_BHLE, k_BHLE, v_BHLE, mask_B11L).transpose(1, 2).flatten(2)
                mixed = mixed_BLD.flatten(0, 1).index_select(0, cells_T)
            x = layer.after_attention(x, layer.attention.out(mixed))
            x = layer.after_feed_forward(x, layer.feed_forward(x))
        return x

    def forward(self, batch: Padded) -> Tensor:
        """Return (T, D): every real token's last hidden state."""
        return self._states(batch, first_only=False)

    def pooled(self, batch: Padded) -> Tensor:
        """Return (B, D): each sequence's [CLS] state, through the pooler and tanh."""
        return self.bert.pooler(self._states(batch, first_only=True)).tanh()


def with_padded_bert(network: nn.Module) -> nn.Module:
    """Return a version of the network that takes a `Padded` instead of a `Packed`. BERT's weights are not copied."""
    if isinstance(network, Bert):
        return PaddedBert(network)
    if not isinstance(bert := getattr(network, "bert", None), Bert):
        return network
    return copy.deepcopy(network, {id(bert): PaddedBert(bert)})
