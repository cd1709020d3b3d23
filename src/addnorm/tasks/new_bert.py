"""The shape of a BERT that starts from nothing."""

from addnorm.config import Settings
from addnorm.errors import ConfigError, plural
from addnorm.shapes import SIZES, BertConfig
from addnorm.tasks.sizing import check_parameters, layer_parameters, resized

DEFAULT_SIZE = "tiny"
_MOST_LENGTH = 8192


def new_shape(settings: Settings, vocab_size: int) -> BertConfig:
    layers, width, heads = SIZES[settings.size or DEFAULT_SIZE]
    if (settings.max_length or 0) > _MOST_LENGTH:
        raise ConfigError(f"--max-length {settings.max_length} is past the limit of {_MOST_LENGTH:,}. Lower it.")
    if settings.freeze:
        raise ConfigError("--freeze would keep random weights as they are. Leave it out, or give a --base.")
    usual = BertConfig(
        vocab_size=vocab_size,
        layers=layers,
        width=width,
        heads=heads,
        inner_width=4 * width,
        positions=settings.positions or "learned",
        max_positions=max(512, settings.max_length or 0),
    )
    config = resized(usual, settings)
    check_parameters(config.width * vocab_size + config.layers * layer_parameters(config))
    return config


def describe_shape(config: BertConfig) -> str:
    sizes = f"{plural(config.layers, 'layer')}, width {config.width}, {plural(config.heads, 'head')}"
    return f"{sizes}, {config.positions} positions, {config.activation}"
