"""The shape of a BERT that starts from nothing."""

from addnorm.config import Settings, given_or
from addnorm.errors import ConfigError, plural
from addnorm.shapes import SIZES, BertConfig

DEFAULT_SIZE = "tiny"
_MOST_LENGTH, _MOST_PARAMETERS = 8192, 2e9


def new_shape(settings: Settings, vocab_size: int) -> BertConfig:
    """A named size, with whatever of it the user changed."""
    layers, width, heads = SIZES[settings.size or DEFAULT_SIZE]
    if settings.width is not None:
        heads = next(count for count in range(max(4, settings.width // 64), 0, -1) if settings.width % count == 0)
    layers, width = given_or(settings.layers, layers), given_or(settings.width, width)
    heads, inner_width = given_or(settings.heads, heads), given_or(settings.inner_width, 4 * width)
    activation = settings.activation or "gelu"
    if width % heads:
        raise ConfigError(f"width={width} cannot be split evenly into heads={heads}. Set heads to a divisor of it.")
    if activation not in ("relu", "gelu"):
        raise ConfigError(f"BERT's feed-forward activation cannot be {activation}. Set activation to relu or gelu.")
    if (settings.max_length or 0) > _MOST_LENGTH:
        raise ConfigError(f"--max-length {settings.max_length} is past the limit of {_MOST_LENGTH:,}. Lower it.")
    if (parameters := width * (vocab_size + layers * (4 * width + 2 * inner_width))) > _MOST_PARAMETERS:
        raise ConfigError(
            f"This shape has {parameters:,} parameters; the limit is {_MOST_PARAMETERS:,.0f}. Lower width or --layers."
        )
    if settings.freeze:
        raise ConfigError("--freeze would keep random weights as they are. Leave it out, or give a --base.")
    return BertConfig(
        vocab_size=vocab_size,
        layers=layers,
        width=width,
        heads=heads,
        inner_width=inner_width,
        activation=activation,
        positions=settings.positions or "learned",
        max_positions=max(512, settings.max_length or 0),
    )


def describe_shape(config: BertConfig) -> str:
    sizes = f"{plural(config.layers, 'layer')}, width {config.width}, {plural(config.heads, 'head')}"
    return f"{sizes}, {config.positions} positions, {config.activation}"
