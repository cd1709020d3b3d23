"""The networks, as plain `torch.nn.Module`s. This package neither reads files nor trains."""

from addnorm.core.extras import requires_whole_install

with requires_whole_install():
    import torch  # noqa: F401 (the modules below need it, and would say so less clearly)

from addnorm.core.shapes import BertConfig, EncoderConfig, Seq2SeqConfig
from addnorm.nn.attention import MultiHeadAttention, attention_weights
from addnorm.nn.backbones.base import Backbone
from addnorm.nn.backbones.bert import Bert
from addnorm.nn.decoder import Decoder, DecoderLayer
from addnorm.nn.dropout import Dropout
from addnorm.nn.generation import generate, generate_steps, shift_right
from addnorm.nn.heads import BertClassifier, BertPretrainer, BertTagger
from addnorm.nn.layouts import Layout
from addnorm.nn.masks import causal_mask
from addnorm.nn.mlp import MLP, ClassicMLP, MLPWithBatchNorm, MLPWithBNAndDropout
from addnorm.nn.objectives import mask_tokens, next_sentence_pairs
from addnorm.nn.packed import Packed
from addnorm.nn.positions import LearnedPositions, SinusoidalPositions
from addnorm.nn.seq2seq import Seq2Seq
from addnorm.nn.transformer import AddNorm, Encoder, EncoderLayer, FeedForward

__all__ = [
    "MLP",
    "AddNorm",
    "Backbone",
    "Bert",
    "BertClassifier",
    "BertConfig",
    "BertPretrainer",
    "BertTagger",
    "ClassicMLP",
    "Decoder",
    "DecoderLayer",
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
    "Seq2Seq",
    "Seq2SeqConfig",
    "SinusoidalPositions",
    "attention_weights",
    "causal_mask",
    "generate",
    "generate_steps",
    "mask_tokens",
    "next_sentence_pairs",
    "shift_right",
]
