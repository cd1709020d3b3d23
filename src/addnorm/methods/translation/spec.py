"""The encoder-decoder Transformer for translation, sized to the data and the time budget."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from addnorm.core.config import Settings, given_or
from addnorm.core.messages import Message, message
from addnorm.core.notices import notify
from addnorm.core.shapes import TRANSLATION_SIZES, Seq2SeqConfig
from addnorm.core.stored import entry
from addnorm.methods.neural.examples import Pairs
from addnorm.methods.neural.sizing import check_parameters, describe_shape, layer_parameters, resized, training_rate
from addnorm.methods.neural.spec import Candidate, Head, Measure, NetworkSpec
from addnorm.methods.translation.vocabularies import PairPreprocessor
from addnorm.train.schedule import DataSize, Defaults, Schedule, schedule_evenly

if TYPE_CHECKING:
    from addnorm.nn import Seq2Seq
    from addnorm.train.hardware import Hardware

# A size is chosen only if, per parameter in its layers, the data has this many tokens and the run trains on this many.
_DATA_PER_WEIGHT, _TRAINED_PER_WEIGHT = 0.1, 1.0
_TRAINING_SHARE = 0.7  # The share of the time budget left after the optimiser, validation and the safety margin.
_EPOCHS, _MIN_STEPS = 40, 300
_SHARE_TO_GO_ON = 1 / 3  # Of the learning rate and of the epochs, for a network that is already trained.
_FEW_PAIRS = 5000  # With more pairs and separate vocabularies, training finds a better alignment than `align` gives.
_CPU_PASS_TOKENS, _GPU_PASS_TOKENS = 4096, 32_768  # Source and target tokens together.


@dataclass(frozen=True, kw_only=True)
class Seq2SeqSpec(NetworkSpec):
    kind = "source"
    training_fields = ("starts_aligned", "label_smoothing")

    preprocessor: PairPreprocessor
    config: Seq2SeqConfig
    starts_aligned: bool = False  # Whether cross-attention is initialised to attend to the same source position.
    label_smoothing: float = 0.0

    @classmethod
    def of_size(cls, preprocessor: PairPreprocessor, train: Pairs, settings: Settings) -> Self:
        """Return the spec for the named size `settings.size`, with the user's overrides applied."""
        layers, width, heads, inner_width = TRANSLATION_SIZES[str(settings.size)]
        usual = Seq2SeqConfig(
            source_vocab_size=None if preprocessor.is_shared else len(preprocessor.source_tokenizer),
            target_vocab_size=len(preprocessor.target_tokenizer),
            layers=layers,
            decoder_layers=settings.decoder_layers or settings.layers or layers,
            width=width,
            heads=heads,
            inner_width=inner_width,
            max_positions=preprocessor.max_length,
            positions=settings.positions or "sinusoidal",
            pre_norm=bool(settings.pre_norm),
        )
        spec = cls(
            preprocessor=preprocessor,
            config=resized(usual, settings),
            starts_aligned=preprocessor.is_shared or len(train) < _FEW_PAIRS,
            label_smoothing=given_or(settings.label_smoothing, 0.1),
        )
        check_parameters(spec._parameter_count)
        return spec

    @property
    def _layer_parameter_counts(self) -> tuple[int, int]:
        config = self.config
        return config.layers * layer_parameters(config), config.decoder_layers * layer_parameters(config, attentions=2)

    @property
    def _parameter_count(self) -> int:
        config = self.config
        embeddings = config.width * ((config.source_vocab_size or 0) + config.target_vocab_size)
        return sum(self._layer_parameter_counts) + embeddings

    def forward_seconds(self, weights: int) -> float:
        config = self.config  # A token passes through either the encoder, or the decoder and the output layer.
        return (weights + config.width * config.target_vocab_size) / training_rate(config.width)

    def suits(self, train: Pairs, settings: Settings, on_cpu: bool) -> bool:
        """Return whether these pairs, and the time that the settings allow, can train this network well."""
        config, (sources, targets) = self.config, train.lengths.sum(axis=1).tolist()
        (encoder, decoder), epochs = self._layer_parameter_counts, given_or(settings.epochs, _EPOCHS)
        if settings.steps is not None:
            usual = self.defaults(DataSize(len(train), (sources + targets) / len(train), 0), settings)
            epochs = (
                settings.steps * (given_or(settings.batch_size, usual.batch_size) * settings.accumulate) / len(train)
            )
        if on_cpu and (budget := settings.budget(on_cpu)):
            products = sources * encoder + targets * (decoder + config.width * config.target_vocab_size)
            affordable = _TRAINING_SHARE * budget / (6 * products / training_rate(config.width))
            if settings.has_length and affordable < epochs:
                return False
            epochs = min(epochs, affordable)
        tokens, weights = sources + targets, encoder + decoder
        return tokens >= _DATA_PER_WEIGHT * weights and epochs * tokens >= _TRAINED_PER_WEIGHT * weights

    def describe(self) -> Message:
        config = self.config
        id = "network-pre-norm-layers" if config.pre_norm else "network-layers"
        shape = describe_shape(config, message(id, encoder=config.layers, decoder=config.decoder_layers))
        return message("network-seq2seq", shape=shape, millions=self._parameter_count / 1e6)

    def build(self, head: Head) -> Seq2Seq:
        from addnorm.nn import Seq2Seq

        return Seq2Seq(self.config)

    def initialise(self, head: Head, settings: Settings) -> Seq2Seq:
        import torch

        from addnorm.nn.alignment import align

        network = self.build(head)
        if self.starts_aligned:
            align(network)
        network.output_bias.detach().copy_(torch.from_numpy(head.bias))
        return network

    def pass_limit(self, hardware: Hardware, training: bool) -> int:
        return _CPU_PASS_TOKENS if hardware.device.type == "cpu" else _GPU_PASS_TOKENS

    def defaults(self, size: DataSize, settings: Settings) -> Defaults:
        """Return the default hyperparameters. The batch size is set in tokens, so long pairs get smaller batches."""
        pairs, tokens, width = size.examples, round(size.examples * size.mean_work), self.config.width
        step_tokens = np.clip(tokens / 100, 512, 16 * max(128, width))
        batch_size = int(np.clip(step_tokens * pairs / tokens, 4, pairs))
        optimizer = settings.optimizer or "muon"
        lr = (8e-3 if optimizer == "muon" else 3e-3) * (step_tokens / 2048) ** 0.5 * min(1, 128 / width)
        share = _SHARE_TO_GO_ON if self.continues else 1
        lr *= share
        return Defaults(
            epochs=share * max(_EPOCHS, _MIN_STEPS * batch_size / pairs),
            batch_size=batch_size,
            optimizer=optimizer,
            lr=float(f"{lr:.2g}"),
            weight_decay=0.1 if optimizer == "muon" else 0.01,
            warmup=0.05,
        )

    def with_dropout_for(self, epochs: float, settings: Settings) -> Self:
        """Return the spec with its dropout set for a run of `epochs`: more epochs overfit more, so get more dropout."""
        usual = 0.0 if round(epochs, 2) < 4 else 0.1 if round(epochs, 2) < 15 else 0.2
        return replace(self, config=replace(self.config, dropout=given_or(settings.dropout, usual)))

    def fit_to_budget(self, size: DataSize, settings: Settings, measure: Measure) -> tuple[Candidate, Schedule]:
        chosen = self.candidate(size, settings)
        schedule = schedule_evenly(measure(chosen), chosen.recipe)
        if (scored := schedule.recipe.valid_rows) < (held_out := chosen.recipe.valid_rows):
            notify(message("fewer-pairs-scored", count=scored, total=held_out))
        return chosen._replace(spec=self.with_dropout_for(size.epochs(schedule.recipe), settings)), schedule

    def plan_facts(self, settings: Settings) -> dict[str, Any]:
        recipe = {"size": settings.size, "dropout": self.config.dropout, "label_smoothing": self.label_smoothing}
        return {**super().plan_facts(settings), "recipe": recipe}

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "network": asdict(self.config)}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], tokenizers: Mapping[str, str]) -> Self:
        config = entry(saved, "network", Seq2SeqConfig)
        return cls(preprocessor=PairPreprocessor.from_json(saved, tokenizers, config), config=config)


def choose_size(preprocessor: PairPreprocessor, train: Pairs, settings: Settings, on_cpu: bool) -> str:
    """Return the name of the largest size that the data and the time budget can train well."""
    smallest, *larger = TRANSLATION_SIZES
    specs = ((size, Seq2SeqSpec.of_size(preprocessor, train, Settings(size=size))) for size in reversed(larger))
    return next((size for size, spec in specs if spec.suits(train, settings, on_cpu)), smallest)
