"""A head that scores spans of tokens, so that entities can nest. It follows GlobalPointer (Su et al. 2022)."""

# T packed tokens, D the encoder's width, H the head's width, E the width of a query or key, O outputs

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from addnorm.core.shapes import SPAN_ROLES
from addnorm.nn.backbones.base import Backbone, initialise
from addnorm.nn.dropout import Dropout
from addnorm.nn.packed import Tokens, packed, shaped_like
from addnorm.nn.positions import rotated

_WIDTH, _QUERY_WIDTH, _DILATIONS = 128, 32, (1, 2)
_FIRST_BIAS = -2.5  # Few tokens start, end or lie inside an entity of any one type.


def with_neighbours(x_TH: Tensor, positions_T: Tensor, distance: int) -> Tensor:
    """Return (T, 3H): each row between those `distance` before and after it, which are zeros outside its sequence."""
    rows_T, sides = torch.arange(x_TH.shape[0], device=x_TH.device), []
    for shift in (-distance, distance):
        others_T = (rows_T + shift).clamp(0, x_TH.shape[0] - 1)
        is_near_T = positions_T.index_select(0, others_T) == positions_T + shift
        sides.append(x_TH.index_select(0, others_T) * is_near_T[:, None])
    return torch.cat([sides[0], x_TH, sides[1]], dim=1)


class SpanHead(nn.Module):
    """Two dilated convolutions, and then each token's query, its key, and three logits for each type.

    The logits say whether the token starts, ends and lies inside an entity. Queries and keys are rotated by their
    positions, so the product of the first token's query and the last token's key knows the span's length.
    """

    def __init__(self, width: int, types: int, dropout: float) -> None:
        super().__init__()
        self.input_dropout, self.dropout = Dropout(dropout), Dropout(dropout)
        self.narrow = nn.Linear(width, _WIDTH)
        self.convolutions = nn.ModuleList(nn.Linear(3 * _WIDTH, _WIDTH) for _ in _DILATIONS)
        self.pointer = nn.Linear(_WIDTH, 2 * _QUERY_WIDTH).apply(initialise)
        self.types = nn.Linear(_WIDTH, SPAN_ROLES * types).apply(initialise)
        nn.init.constant_(self.types.bias, _FIRST_BIAS)

    def forward(self, states_TD: Tensor, positions_T: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x_TH = self.narrow(self.input_dropout(states_TD))
        for convolution, dilation in zip(self.convolutions, _DILATIONS, strict=True):
            x_TH = x_TH + F.gelu(convolution(with_neighbours(self.dropout(x_TH), positions_T, dilation)))
        x_TH = self.dropout(x_TH)
        queries_TE, keys_TE = (rotated(one, positions_T, 10_000) for one in self.pointer(x_TH).chunk(2, dim=1))
        return queries_TE * _QUERY_WIDTH**-0.5, keys_TE, self.types(x_TH)


class BertSpanTagger(nn.Module):
    """BERT with a span head, which predicts, and a linear head of BIO tags, which `transformers` can run.

    With several `members`, each span's logit is the mean of so many span heads' logits.
    """

    def __init__(self, bert: Backbone, tags: int, members: int = 1) -> None:
        super().__init__()
        self.bert = bert
        self.spans = SpanHead(bert.config.width, tags // 2, bert.config.dropout)
        self.others = nn.ModuleList(SpanHead(bert.config.width, tags // 2, 0.0) for _ in range(members - 1))
        self.head = nn.Linear(bert.config.width, tags).apply(initialise)
        bert.pooler.requires_grad_(bert.pools_tokens)

    def forward(self, ids: Tokens, padding_mask: Tensor | None = None, segments: Tensor | None = None) -> Tensor:
        """Return each token's tag logits and then its outputs of the span head, in the shape of a `BertTagger`'s."""
        states_TD = self.bert(batch := packed(ids, padding_mask, segments))
        tags = self.head(self.bert.pool(states_TD) if self.bert.pools_tokens else states_TD)
        queries, keys, roles = zip(
            *(head(states_TD, batch.positions) for head in (self.spans, *self.others)), strict=True
        )
        parts = [tags, *(one / len(queries) for one in queries), *keys, torch.stack(roles).mean(dim=0)]
        return shaped_like(ids, padding_mask, torch.cat(parts, dim=1))
