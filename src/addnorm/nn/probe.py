"""A linear probe: one linear layer on the outputs of one or two frozen encoders."""

# B sequences, T packed tokens, D width, F features, O outputs

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from addnorm.nn.backbones.base import Backbone
from addnorm.nn.heads import MaskedTokenHead
from addnorm.nn.layouts import Sequences
from addnorm.nn.packed import Packed
from addnorm.nn.padded import layout_of


class FrozenEncoder(nn.Module):
    """An encoder that gives a sentence vector, and the masked LM's vector at each of the masks that follow [CLS]."""

    def __init__(self, bert: Backbone, mlm: MaskedTokenHead | None = None, masks: int = 0) -> None:
        super().__init__()
        self.bert, self.mlm, self.masks = bert, mlm, masks

    def read(self, batch: Packed) -> Tensor:
        """Return (B, (1 + masks) * D)."""
        return self.vectors(self.bert(batch), layout_of(batch))

    def vectors(self, states_TD: Tensor, layout: Sequences) -> Tensor:
        """Return what `read` does, from the encoder's output."""
        starts_B = layout.firsts()[0]
        by_mean = self.bert.config.pooling == "mean"
        vectors = [layout.mean(states_TD) if by_mean else states_TD.index_select(0, starts_B)]
        if self.mlm is not None:
            vectors += [self.mlm.transform(states_TD.index_select(0, starts_B + 1 + n)) for n in range(self.masks)]
        return torch.cat(vectors, dim=1)


class LinearProbe(FrozenEncoder):
    """The first encoder, with any second one and the head. Its weights are named as a classifier's are."""

    def __init__(self, first: FrozenEncoder, second: FrozenEncoder | None, outputs: int) -> None:
        super().__init__(first.bert, first.mlm, first.masks)
        self.second = second
        self._widths = [one.bert.config.width for one in self.encoders for _ in range(1 + one.masks)]
        self.head = nn.Linear(sum(self._widths), outputs)
        self.requires_grad_(False)

    @property
    def encoders(self) -> list[FrozenEncoder]:
        return [self] if self.second is None else [self, self.second]

    def normalised(self, vectors_BF: Tensor) -> Tensor:
        """Scale each of the encoders' vectors to length 1. The results are the features that the head reads."""
        return torch.cat([F.normalize(one, dim=1) for one in vectors_BF.split(self._widths, dim=1)], dim=1)

    def forward(self, *batches: Packed) -> Tensor:
        """Return (B, O): the logits, from a batch of the same texts for each encoder."""
        vectors = [encoder.read(batch) for encoder, batch in zip(self.encoders, batches, strict=True)]
        return self.head(self.normalised(torch.cat(vectors, dim=1)))
