"""The configs of the Transformer networks. They are outside `nn` so that planning does not import torch."""

from dataclasses import dataclass

from addnorm.errors import ConfigError

# BERT's layers, width and heads. `tiny` has four heads, to fit the attention patterns that initialise pre-training.
SIZES = {"tiny": (2, 128, 4), "mini": (4, 256, 4), "small": (4, 512, 8), "base": (12, 768, 12)}
# Layers (encoder and decoder each), width, heads and feed-forward width. `base` is the original Transformer's.
TRANSLATION_SIZES = {
    "tiny": (2, 128, 4, 256),
    "mini": (3, 192, 4, 512),
    "small": (4, 256, 4, 1024),
    "base": (6, 512, 8, 2048),
}


def _check_positions(kind: str) -> None:
    if kind not in ("learned", "sinusoidal"):
        raise ConfigError(f"positions={kind!r} is not valid: expected learned or sinusoidal.")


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
                raise ConfigError(f"{name}={getattr(self, name)} is not valid: expected 1 or more.")
        for name in ("dropout", "attention_dropout"):
            if not 0 <= getattr(self, name) < 1:
                raise ConfigError(f"{name}={getattr(self, name)} is not valid: expected 0 or more, and less than 1.")


@dataclass(frozen=True, kw_only=True)
class BertConfig(EncoderConfig):
    vocab_size: int  # No default: the tokenizer decides.
    max_positions: int = 512
    segments: int = 2
    positions: str = "learned"

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_positions(self.positions)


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
            raise ConfigError(f"decoder_layers={self.decoder_layers} is not valid: expected 1 or more.")
