"""The networks, as plain `torch.nn.Module`s. Nothing here reads files or trains."""

from addnorm.nn.attention import Layout, MultiHeadAttention
from addnorm.nn.bert import Bert, BertConfig
from addnorm.nn.dropout import Dropout
from addnorm.nn.heads import BertClassifier
from addnorm.nn.mlp import MLP, ClassicMLP, MLPWithBatchNorm, MLPWithBNAndDropout
from addnorm.nn.positions import LearnedPositions, SinusoidalPositions
from addnorm.nn.transformer import AddNorm, Encoder, EncoderConfig, EncoderLayer, FeedForward
from addnorm.packed import Packed

__all__ = [
    "MLP",
    "AddNorm",
    "Bert",
    "BertClassifier",
    "BertConfig",
    "ClassicMLP",
    "Dropout",
    "Encoder",
    "EncoderConfig",
    "EncoderLayer",
    "FeedForward",
    "Layout",
    "LearnedPositions",
    "MLPWithBNAndDropout",
    "MLPWithBatchNorm",
    "MultiHeadAttention",
    "Packed",
    "SinusoidalPositions",
]
