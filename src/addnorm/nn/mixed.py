"""The network for text with table columns. BERT and an MLP learn a correction to a frozen table ensemble's logits."""

# B rows, D BERT's width, N numeric features, C category columns, V exact-value columns, O outputs

from typing import Self

import torch
from torch import Tensor, nn

from addnorm.nn.backbones.base import Backbone, initialise
from addnorm.nn.dropout import Dropout
from addnorm.nn.ensemble import Ensemble, Slots
from addnorm.nn.mlp import MLP
from addnorm.nn.packed import Packed


class Joiner(nn.Module):
    """An MLP over the [CLS] vector, the table's features and the ensemble's logits, plus a linear skip from [CLS]."""

    def __init__(
        self, width: int, columns: tuple[int, int], slots: int, outputs: int, *, hidden: int, category_width: int
    ) -> None:
        super().__init__()
        self.categories = Slots(slots, category_width, 0.1)
        self.mlp = MLP(width + columns[0] + category_width * columns[1] + outputs, [hidden], outputs, activation="gelu")
        self.mlp.net[-1].apply(initialise)
        self.straight = nn.Linear(width, outputs).apply(initialise)

    def forward(self, text_BD: Tensor, numbers_BN: Tensor, slots_BC: Tensor, base_logits_BO: Tensor) -> Tensor:
        categories = [self.categories(slots_BC).flatten(0, 1).T] if slots_BC.shape[1] else []
        return self.mlp(torch.cat([text_BD, numbers_BN, *categories, base_logits_BO], dim=1)) + self.straight(text_BD)


class TextAndTable(nn.Module):
    def __init__(self, bert: Backbone, table: Ensemble, head: Joiner) -> None:
        super().__init__()
        self.bert = bert
        self.dropout = Dropout(bert.config.dropout)
        self.table = table.requires_grad_(False).eval()
        self.head = head

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.table.eval()
        return self

    def forward(self, batch: Packed, *columns: Tensor) -> Tensor:
        """Return (B, O): each row's logits or number."""
        return self.from_pooled(self.bert.pooled(batch), *columns)

    def from_pooled(
        self, text_BD: Tensor, numbers_BN: Tensor, slots_BC: Tensor, values_BV: Tensor, folds_B: Tensor | None = None
    ) -> Tensor:
        """Return (B, O). The ensemble's logits are out of fold in training, so that there are errors to learn from."""
        columns = numbers_BN, slots_BC, values_BV
        base_logits_BO = self.table(*columns) if folds_B is None else self.table.out_of_fold(*columns, folds_B)
        outputs_BO = base_logits_BO + self.head(self.dropout(text_BD), numbers_BN, slots_BC, base_logits_BO)
        return outputs_BO.relu() if self.table.never_negative else outputs_BO
