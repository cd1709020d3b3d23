"""The size of a translation model and how it trains, from the data and the time there is."""

from dataclasses import replace

import numpy as np

from addnorm.config import Settings, given_or
from addnorm.errors import plural
from addnorm.shapes import TRANSLATION_SIZES, Seq2SeqConfig
from addnorm.tasks.base import Defaults
from addnorm.tasks.sizing import check_parameters, layer_parameters, resized, training_rate
from addnorm.tasks.translation.survey import PairSurvey

# A size is chosen only if, for each weight in its layers, the data has this many tokens and the time trains this many.
_DATA_PER_WEIGHT, _TRAINED_PER_WEIGHT = 0.1, 1.0
_SPENT_TRAINING = 0.7  # Of the budget, leaving out the optimiser, validation and the safety margin.
_EPOCHS, _FEWEST_STEPS = 40, 300


def shape(found: PairSurvey, settings: Settings) -> Seq2SeqConfig:
    """The shape for `settings.size`, with whatever of it the user changed."""
    codec, (layers, width, heads, inner_width) = found.codec, TRANSLATION_SIZES[str(settings.size)]
    usual = Seq2SeqConfig(
        source_vocab_size=None if codec.is_shared else len(codec.source_words),
        target_vocab_size=len(codec.target_words),
        layers=layers,
        decoder_layers=settings.decoder_layers or settings.layers or layers,
        width=width,
        heads=heads,
        inner_width=inner_width,
        max_positions=codec.max_length,
        positions=settings.positions or "sinusoidal",
        pre_norm=bool(settings.pre_norm),
    )
    config = resized(usual, settings)
    check_parameters(_weights(config))
    return config


def _layer_weights(config: Seq2SeqConfig) -> tuple[int, int]:
    return config.layers * layer_parameters(config), config.decoder_layers * layer_parameters(config, attentions=2)


def _weights(config: Seq2SeqConfig) -> int:
    return sum(_layer_weights(config)) + config.width * ((config.source_vocab_size or 0) + config.target_vocab_size)


def _rough_epoch_seconds(found: PairSurvey, config: Seq2SeqConfig) -> float:
    """On this CPU, from a count of the multiplications. The schedule itself comes from timing real steps."""
    (encoder, decoder), (sources, targets) = _layer_weights(config), found.train.lengths.sum(axis=1).tolist()
    products = sources * encoder + targets * (decoder + config.width * config.target_vocab_size)
    return float(6 * products / training_rate(config.width))


def _suits(found: PairSurvey, size: str, settings: Settings, on_cpu: bool) -> bool:
    config, tokens = shape(found, Settings(size=size)), int(found.train.lengths.sum())
    weights, epochs = sum(_layer_weights(config)), given_or(settings.epochs, _EPOCHS)
    if settings.steps is not None:
        rows = given_or(settings.batch_size, defaults(found, config, settings).batch_size) * settings.accumulate
        epochs = settings.steps * rows / len(found.train)
    if on_cpu and (budget := settings.budget(on_cpu)):
        affordable = _SPENT_TRAINING * budget / _rough_epoch_seconds(found, config)
        if settings.has_length and affordable < epochs:
            return False
        epochs = min(epochs, affordable)
    return tokens >= _DATA_PER_WEIGHT * weights and epochs * tokens >= _TRAINED_PER_WEIGHT * weights


def with_size(found: PairSurvey, settings: Settings, *, on_cpu: bool = True) -> Settings:
    """The settings with a size in them: the user's, or the largest that the data and the run can train well."""
    smallest, *larger = TRANSLATION_SIZES
    suited = (size for size in reversed(larger) if _suits(found, size, settings, on_cpu))
    return replace(settings, size=settings.size or next(suited, smallest))


def defaults(found: PairSurvey, config: Seq2SeqConfig, settings: Settings) -> Defaults:
    """A batch holds about a fixed number of tokens, so it has fewer pairs where they are long."""
    pairs, tokens = len(found.train), int(found.train.lengths.sum())
    step_tokens = np.clip(tokens / 100, 512, 16 * max(128, config.width))
    batch_size = int(np.clip(step_tokens * pairs / tokens, 4, pairs))
    optimizer = settings.optimizer or "muon"
    lr = (8e-3 if optimizer == "muon" else 3e-3) * (step_tokens / 2048) ** 0.5 * min(1, 128 / config.width)
    return Defaults(
        epochs=max(_EPOCHS, _FEWEST_STEPS * batch_size / pairs),
        batch_size=batch_size,
        optimizer=optimizer,
        lr=float(f"{lr:.2g}"),
        weight_decay=0.1 if optimizer == "muon" else 0.01,
        warmup=0.05,
        patience=0,
        precision="auto",
    )


def dropout_for(epochs: float) -> float:
    """The more often a pair is seen, the more there is to guard against."""
    return 0.0 if epochs < 4 else 0.1 if epochs < 15 else 0.2


def describe(config: Seq2SeqConfig) -> str:
    layers = f"{config.layers} + {config.decoder_layers} {'pre-norm ' * config.pre_norm}layers"
    sizes = f"{layers}, width {config.width}, {plural(config.heads, 'head')}, {config.positions} positions"
    return f"encoder-decoder Transformer with {sizes}, {config.activation}; {_weights(config) / 1e6:.2g}M weights"
