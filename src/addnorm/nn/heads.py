"""An encoder with an output head: for classification or regression, for tagging, or for pre-training."""

# B sequences, L longest length, T packed tokens, O outputs, M chosen tokens, D width, V vocabulary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from addnorm.core.errors import ConfigError
from addnorm.core.messages import message
from addnorm.core.shapes import BertConfig
from addnorm.nn.backbones.base import Backbone, initialise
from addnorm.nn.dropout import Dropout
from addnorm.nn.packed import Ids, Tokens, packed, shaped_like


class BertClassifier(nn.Module):
    """An encoder with a head on its pooled vector: one logit, class logits or a number for each text or pair."""

    def __init__(self, bert: Backbone, output_dim: int, *, output_activation: str | None = None) -> None:
        super().__init__()
        if output_activation not in (None, "none", "relu"):
            raise ConfigError(message("nn-output-activation", value=repr(output_activation)))
        self.bert = bert
        self.dropout = Dropout(bert.config.dropout)
        self.head = nn.Linear(bert.config.width, output_dim).apply(initialise)
        self.activation = nn.ReLU() if output_activation == "relu" else nn.Identity()

    def forward(self, ids: Tokens, padding_mask: Tensor | None = None, segments: Tensor | None = None) -> Tensor:
        """Return (B, O): each sequence's logits or number."""
        return self.activation(self.head(self.dropout(self.bert.pooled(ids, padding_mask, segments))))


class BertTagger(nn.Module):
    """BERT with a head on every token, which outputs tag logits, or the logits of an answer's start and end."""

    def __init__(self, bert: Backbone, output_dim: int) -> None:
        super().__init__()
        self.bert = bert
        self.dropout = Dropout(bert.config.dropout)
        self.head = nn.Linear(bert.config.width, output_dim).apply(initialise)
        bert.pooler.requires_grad_(bert.pools_tokens)

    def forward(self, ids: Tokens, padding_mask: Tensor | None = None, segments: Tensor | None = None) -> Tensor:
        """Return each token's logits: (B, L, O) for (B, L) ids, and (T, O) for a packed batch."""
        states_TD = self.bert(packed(ids, padding_mask, segments))
        logits_TO = self.head(self.dropout(self.bert.pool(states_TD) if self.bert.pools_tokens else states_TD))
        return shaped_like(ids, padding_mask, logits_TO)


class MaskedTokenHead(nn.Module):
    """The masked LM head. The token embeddings are an argument of `forward`, so the weights always stay tied."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        bias = config.family != "modernbert"
        self.dense = nn.Linear(config.width, config.width, bias).apply(initialise)
        self.activation = nn.ReLU() if config.activation == "relu" else nn.GELU()
        self.norm = nn.LayerNorm(config.width, eps=config.eps, bias=bias)
        self.bias = nn.Parameter(torch.zeros(config.vocab_size))

    def transform(self, states_MD: Tensor) -> Tensor:
        """Return (M, D): the vectors whose products with the token embeddings give the logits."""
        return self.norm(self.activation(self.dense(states_MD)))

    def forward(self, states_MD: Tensor, embeddings_VD: Tensor) -> Tensor:
        """Return (M, V): the logits over the vocabulary."""
        return F.linear(self.transform(states_MD), embeddings_VD, self.bias)


class BertPretrainer(nn.Module):
    """BERT with its masked LM head and its next-sentence head. Either can be left out."""

    def __init__(self, bert: Backbone, *, mlm: bool = True, nsp: bool = True) -> None:
        super().__init__()
        self.bert = bert
        self.mlm = MaskedTokenHead(bert.config) if mlm else None
        self.nsp = nn.Linear(bert.config.width, 2).apply(initialise) if nsp else None

    def forward(
        self,
        ids: Tokens,
        chosen_M: Ids = (),
        *,
        padding_mask: Tensor | None = None,
        segments: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """Return the logits of each head. `nsp` is (B, 2), with "is next" first.

        `mlm` is (B, L, V) for (B, L) ids. For a packed batch it is (M, V), at the token indices `chosen_M` alone.
        """
        if (batch := packed(ids, padding_mask, segments)) is not ids:
            if len(chosen_M):
                raise ConfigError(message("nn-chosen-needs-packed"))
            chosen_M = range(len(batch.ids))
        pooled_BD, states_MD = self.bert.pooled_and_chosen(batch, chosen_M)
        logits = {}
        if self.mlm is not None:
            logits["mlm"] = shaped_like(ids, padding_mask, self.mlm(states_MD, self.bert.embeddings.tokens.weight))
        if self.nsp is not None:
            logits["nsp"] = self.nsp(pooled_BD)
        return logits
