"""DistilBERT: BERT with no segment embeddings, and a ReLU after its pooler."""

from torch import Tensor

from addnorm.nn.backbones.bert import Bert


class DistilBert(Bert):
    def pool(self, states: Tensor) -> Tensor:
        return self.pooler(states).relu()
