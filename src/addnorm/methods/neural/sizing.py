"""Sizing a new Transformer from the user's settings, the size limits and this CPU's cores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeVar

from addnorm.core.config import given_or
from addnorm.core.cores import usable_cores
from addnorm.core.errors import ConfigError
from addnorm.core.messages import Message, lookup, message
from addnorm.core.shapes import SIZES, BertConfig, EncoderConfig, Seq2SeqConfig
from addnorm.store.bases import Base
from addnorm.train.schedule import TrainingOptions

Config = TypeVar("Config", bound=EncoderConfig)
_MAX_PARAMETERS, _MAX_TABLE_PARAMETERS, _MAX_LENGTH = 2e9, 5e8, 8192
INT8_GAIN = 2.2  # The rate of int8 over that of fp32.
_CORE_RATE, _CORE_SCALING = 8e10, 0.85  # The fp32 operations per second of one AVX2 core, and how more cores add.


@dataclass(frozen=True, kw_only=True)
class TransformerOptions(TrainingOptions):
    """The settings of every method that trains a Transformer, from a base model or from random weights."""

    base: str | None
    max_length: int | None
    layers: int | None
    freeze: int | None
    size: str | None
    width: int | None
    heads: int | None
    inner_width: int | None
    positions: str | None
    activation: str | None
    vocab_size: int | None


def resized(usual: Config, options: TransformerOptions) -> Config:
    """Return `usual` with the user's overrides applied. The heads and the inner width scale with the width."""
    width, heads = given_or(options.width, usual.width), usual.heads
    if options.width is not None:
        heads = next(count for count in range(max(4, width // 64), 0, -1) if width % count == 0)
    heads, activation = given_or(options.heads, heads), options.activation or usual.activation
    if width % heads:
        raise ConfigError(message("setting-uneven-heads", width=width, heads=heads))
    if activation not in ("relu", "gelu"):
        raise ConfigError(message("setting-feed-forward-activation", activation=activation))
    return replace(
        usual,
        layers=given_or(options.layers, usual.layers),
        width=width,
        heads=heads,
        inner_width=given_or(options.inner_width, usual.inner_width * width // usual.width),
        activation=activation,
    )


def layer_parameters(config: EncoderConfig, attentions: int = 1) -> int:
    matrices = 3 if config.activation == "geglu" else 2
    return config.width * (4 * attentions * config.width + matrices * config.inner_width)


def check_parameters(count: int) -> None:
    if count > _MAX_PARAMETERS:
        raise ConfigError(message("setting-network-too-large", count=count, most=_MAX_PARAMETERS))


def check_table_network(hidden: Sequence[int], members: int) -> None:
    if (count := members * sum(first * second for first, second in pairwise(hidden))) > _MAX_TABLE_PARAMETERS:
        raise ConfigError(message("setting-hidden-too-large", count=count, most=_MAX_TABLE_PARAMETERS))


def efficiency(width: int) -> float:
    """Estimate the share of a step's time that is spent in matmuls, which is lower for narrow networks."""
    return width / (width + 200)


def training_rate(width: int) -> float:
    """Estimate a CPU's floating-point operations per second when it trains a network of this width.

    Nothing is timed, so that a busy machine makes the same plan as an idle one.
    """
    return _CORE_RATE * usable_cores() ** _CORE_SCALING * efficiency(width)


def frozen_seconds(config: EncoderConfig, *, int8: bool) -> float:
    """Estimate a CPU's seconds for one token to pass through all of an encoder's layers, with no gradient."""
    return 2 * config.layers * layer_parameters(config) / training_rate(config.width) / (INT8_GAIN if int8 else 1)


def new_bert_config(options: TransformerOptions, vocab_size: int) -> BertConfig:
    """Return the architecture of a BERT that starts from random weights."""
    layers, width, heads = SIZES[options.size or "tiny"]
    if (options.max_length or 0) > _MAX_LENGTH:
        raise ConfigError(message("setting-length-past-limit", length=options.max_length, most=_MAX_LENGTH))
    if options.freeze:
        raise ConfigError(message("setting-freeze-without-base"))
    usual = BertConfig(
        vocab_size=vocab_size,
        layers=layers,
        width=width,
        heads=heads,
        inner_width=4 * width,
        positions=options.positions or "learned",
        max_positions=max(512, options.max_length or 0),
    )
    config = resized(usual, options)
    check_parameters(config.width * vocab_size + config.layers * layer_parameters(config))
    return config


def describe_shape(config: BertConfig | Seq2SeqConfig, layers: Message | None = None) -> Message:
    layers, positions = layers or message("count-layers", count=config.layers), lookup("positions", config.positions)
    width, heads, activation = config.width, config.heads, config.activation
    return message("network-shape", layers=layers, width=width, count=heads, positions=positions, activation=activation)


def base_config(base: Base, options: TransformerOptions) -> BertConfig:
    return base.config_for(layers=options.layers, max_length=options.max_length, freeze=options.freeze)
