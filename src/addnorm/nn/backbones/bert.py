"""BERT. ERNIE, RoBERTa and XLM-RoBERTa are the same network, with other embeddings set by their configs."""

from torch import Tensor, nn

from addnorm.core.shapes import BertConfig
from addnorm.nn.backbones.base import Backbone, Embeddings, initialise
from addnorm.nn.transformer import Encoder


class Bert(Backbone):
    pooler: nn.Linear

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.config = config
        self.embeddings = Embeddings(config)
        self.encoder = Encoder(config)
        self.pooler = nn.Linear(config.width, config.width)
        self.apply(initialise)

    def pool(self, states: Tensor) -> Tensor:
        return self.pooler(states).tanh()
