"""The configs of the Transformer networks. They are outside `nn` so that planning does not import torch."""

from dataclasses import dataclass, replace
from typing import Self

from addnorm.core.errors import invalid_setting
from addnorm.core.messages import message

# BERT's layers, width and heads. `tiny` has four heads, to fit the attention patterns that initialise pre-training.
SIZES = {"tiny": (2, 128, 4), "mini": (4, 256, 4), "small": (4, 512, 8), "base": (12, 768, 12)}
# Layers (encoder and decoder each), width, heads and feed-forward width. `base` is the original Transformer's.
TRANSLATION_SIZES = {
    "tiny": (2, 128, 4, 256),
    "mini": (3, 192, 4, 512),
    "small": (4, 256, 4, 1024),
    "base": (6, 512, 8, 2048),
}
SPAN_ROLES = 3  # A span head's logits for each token and type: those of starting, ending and lying inside an entity.
# The encoder families, by the `model_type` of a Hugging Face config.
FAMILY_NAMES = {
    "bert": "BERT",
    "ernie": "ERNIE",
    "roberta": "RoBERTa",
    "xlm-roberta": "XLM-RoBERTa",
    "distilbert": "DistilBERT",
    "modernbert": "ModernBERT",
}
POOLINGS = ("mean", "cls")


def _check_positions(kind: str) -> None:
    if kind not in ("learned", "sinusoidal"):
        expected = message("setting-wants-either", first="learned", second="sinusoidal")
        raise invalid_setting("positions", repr(kind), expected)


@dataclass(frozen=True, kw_only=True)
class EncoderConfig:
    """The hyperparameters of a Transformer encoder. The defaults are BERT-base's."""

    width: int = 768
    layers: int = 12
    heads: int = 12
    inner_width: int = 3072
    activation: str = "gelu"
    dropout: float = 0.1
    attention_dropout: float = 0.1
    eps: float = 1e-12

    def __post_init__(self) -> None:
        for name in ("width", "layers", "heads", "inner_width"):
            if getattr(self, name) < 1:
                raise invalid_setting(name, getattr(self, name), message("setting-wants-one-or-more"))
        for name in ("dropout", "attention_dropout"):
            if not 0 <= getattr(self, name) < 1:
                raise invalid_setting(name, getattr(self, name), message("setting-wants-rate"))


@dataclass(frozen=True, kw_only=True)
class BertConfig(EncoderConfig):
    """The config of BERT, or of another encoder of the `family` given."""

    vocab_size: int  # No default: the tokenizer decides.
    max_positions: int = 512  # The longest sequence, in tokens.
    segments: int = 2  # With fewer than 2, the network ignores segment ids.
    positions: str = "learned"
    family: str = "bert"
    pooling: str = "cls"  # What a sequence's head reads: the `cls` token's state, or the `mean` of all states.
    sentence_encoder: bool = False  # Whether `pooling` is also what `embed` uses by default.
    unit_length: bool = False  # Whether a sentence encoder scales its vectors to length 1.
    tasks: int = 0  # ERNIE: the rows of the task embedding.
    first_position: int = 0  # RoBERTa: the row of the position table that a sequence's first token takes.
    global_every: int = 3  # ModernBERT: every this many layers attend globally, and the others within `window`.
    window: int = 128
    global_theta: float = 160_000.0  # ModernBERT: the bases of the rotary frequencies.
    local_theta: float = 10_000.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.family not in FAMILY_NAMES:
            expected = message("setting-wants-choice", choices=", ".join(FAMILY_NAMES))
            raise invalid_setting("family", repr(self.family), expected)
        if self.pooling not in POOLINGS:
            expected = message("setting-wants-either", first="mean", second="cls")
            raise invalid_setting("pooling", repr(self.pooling), expected)
        if self.family != "modernbert":
            _check_positions(self.positions)

    @property
    def family_name(self) -> str:
        return FAMILY_NAMES[self.family]

    @property
    def predicts_next_sentence(self) -> bool:
        """Whether this family is pre-trained with a pooler and a next-sentence head."""
        return self.family in ("bert", "ernie")

    def for_vectors(self) -> Self:
        """Return the config with the pooling that suits frozen weights: a sentence encoder's own, or else the mean."""
        return self if self.sentence_encoder else replace(self, pooling="mean")


@dataclass(frozen=True, kw_only=True)
class Seq2SeqConfig(EncoderConfig):
    """An encoder-decoder's config, by default the original Transformer's base. `layers` is the encoder's depth."""

    source_vocab_size: int | None  # None: the source shares the target's vocabulary and embeddings.
    target_vocab_size: int
    width: int = 512
    layers: int = 6
    decoder_layers: int = 6
    heads: int = 8
    inner_width: int = 2048
    activation: str = "relu"
    attention_dropout: float = 0.0
    eps: float = 1e-5
    max_positions: int = 512
    positions: str = "sinusoidal"
    pre_norm: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_positions(self.positions)
        if self.decoder_layers < 1:
            raise invalid_setting("decoder_layers", self.decoder_layers, message("setting-wants-one-or-more"))
