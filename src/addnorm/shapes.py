"""The shapes of the Transformer networks. They stand apart from `nn` so that planning needs no torch."""

from dataclasses import dataclass

from addnorm.errors import ConfigError

# Layers, width and heads. Four heads leave room in `tiny` for the patterns that pre-training starts with.
SIZES = {"tiny": (2, 128, 4), "mini": (4, 256, 4), "small": (4, 512, 8), "base": (12, 768, 12)}


@dataclass(frozen=True, kw_only=True)
class EncoderConfig:
    """The defaults are BERT-base's."""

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


@dataclass(frozen=True, kw_only=True)
class BertConfig(EncoderConfig):
    vocab_size: int  # No default: the tokenizer decides.
    max_positions: int = 512
    segments: int = 2
    positions: str = "learned"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.positions not in ("learned", "sinusoidal"):
            raise ConfigError(f"positions={self.positions!r} is not valid: expected learned or sinusoidal.")
