"""The network of a model for matching."""

from torch import Tensor, nn

from addnorm.nn.backbones.base import Backbone
from addnorm.nn.packed import Tokens


class BiEncoder(nn.Module):
    """One encoder for both texts of a pair. Its weights are named as a classifier's are, so it can be a `--base`."""

    def __init__(self, bert: Backbone) -> None:
        super().__init__()
        self.bert = bert

    def forward(self, ids: Tokens, padding_mask: Tensor | None = None, segments: Tensor | None = None) -> Tensor:
        """Return every token's last hidden state."""
        return self.bert(ids, padding_mask, segments)
