"""What sits on top of BERT."""

# B sequences, O outputs

from torch import Tensor, nn

from addnorm.errors import ConfigError
from addnorm.nn.bert import Bert, initialise
from addnorm.nn.dropout import Dropout
from addnorm.packed import Packed


class BertClassifier(nn.Module):
    """The [CLS] head: one logit, class logits or a number for each text or pair."""

    def __init__(self, bert: Bert, output_dim: int, *, output_activation: str | None = None) -> None:
        super().__init__()
        if output_activation not in (None, "none", "relu"):
            raise ConfigError(f"output_activation={output_activation!r} is not valid: expected relu or None.")
        self.bert = bert
        self.dropout = Dropout(bert.config.dropout)
        self.head = nn.Linear(bert.config.width, output_dim).apply(initialise)
        self.activation = nn.ReLU() if output_activation == "relu" else nn.Identity()

    def forward(self, batch: Packed) -> Tensor:
        """Return (B, O)."""
        return self.activation(self.head(self.dropout(self.bert.pooled(batch))))
