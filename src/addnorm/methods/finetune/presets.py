"""Fine-tuning presets, which set how many of a base model's layers to keep and to freeze."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

from addnorm.core.config import QUALITIES, Settings, given_or
from addnorm.core.shapes import BertConfig
from addnorm.methods.neural.sizing import TransformerOptions, efficiency, layer_parameters

_BERT_BASE = BertConfig(vocab_size=1)
# A run of at most this many epochs with frozen layers multiplies its learning rate, doubly so if it trains few layers.
_SHORT_RUN_EPOCHS, _SHORT_RUN_LR_FACTOR, _FEW_LAYERS = 2, 2.5, 2


@dataclass(frozen=True, kw_only=True)
class FineTuneOptions(TransformerOptions):
    quality: str | None
    truncate: str | None
    head_lr: float | None
    pretrained: bool | None
    lowercase: bool | None


_NONE_GIVEN = FineTuneOptions.of(Settings())


@dataclass(frozen=True)
class FineTuningPreset:
    kept: Fraction  # The share of the layers to keep, from the bottom. A base with under 12 layers is counted as 12.
    frozen: Fraction  # The share of the kept layers to freeze. Freezing any layer also freezes the embeddings.
    epochs: int
    lr_factor: float = 1.0  # For a longer run that trains so few layers that it can do the base no harm.

    def depths(self, layers: int, options: FineTuneOptions) -> tuple[int, int]:
        """Return the numbers of layers to keep and to freeze. If the user set one, the other adapts to it."""
        kept = given_or(options.layers, min(layers, math.ceil(self.kept * max(layers, _BERT_BASE.layers))))
        frozen = 0 if options.pretrained is False else int(self.frozen * kept)
        if options.freeze is None:
            return kept, frozen
        return given_or(options.layers, min(layers, max(kept, options.freeze + kept - frozen))), options.freeze

    def cost(self, config: BertConfig, options: FineTuneOptions) -> float:
        """Return the relative time of one step. A trained layer takes three times as long as a frozen one."""
        kept, frozen = self.depths(config.layers, options)
        return (3 * kept - 2 * frozen) * layer_parameters(config) / efficiency(config.width)

    def run_cost(self, config: BertConfig) -> float:
        """Return the relative time of all epochs, if the frozen layers run only once."""
        frozen = self.depths(config.layers, _NONE_GIVEN)[1] * layer_parameters(config) / efficiency(config.width)
        return self.epochs * self.cost(config, _NONE_GIVEN) - (self.epochs - 1) * frozen

    def resolved(self, config: BertConfig, options: FineTuneOptions, usual_lr: float, epochs: float) -> FineTuneOptions:
        """Return the options with this preset's choices filled in, so a run can resume or repeat without timing."""
        kept, frozen = self.depths(config.layers, options)
        is_short_run = frozen > 0 and epochs <= _SHORT_RUN_EPOCHS  # Too short to overfit or to damage the base.
        factor = _SHORT_RUN_LR_FACTOR * (2 if kept - frozen <= _FEW_LAYERS else 1)
        if not is_short_run:
            factor = self.lr_factor if frozen and kept - frozen <= _FEW_LAYERS else 1
        lr = float(f"{min(1e-3, factor * usual_lr):.2g}")
        dropout = given_or(options.dropout, 0.0 if is_short_run else config.dropout or _BERT_BASE.dropout)
        return replace(options, layers=kept, freeze=frozen, lr=given_or(options.lr, lr), dropout=dropout)


@dataclass(frozen=True)
class Presets:
    """The presets for one kind of input, from the cheapest to the most thorough."""

    cheaper: tuple[FineTuningPreset, ...]
    balanced: FineTuningPreset  # The default on a CPU, for a base of BERT-base's size.
    deeper: tuple[FineTuningPreset, ...]

    @property
    def all(self) -> tuple[FineTuningPreset, ...]:
        return *self.cheaper, self.balanced, *self.deeper

    def index(self, quality: str, config: BertConfig) -> int:
        """Return a quality's index in `all`. A base smaller than BERT-base gets deeper presets for the same time."""
        raised = sum(one.run_cost(config) <= self.balanced.run_cost(_BERT_BASE) for one in self.deeper)
        return {"fast": raised, "balanced": len(self.cheaper) + raised, "best": len(self.all) - 1}[quality]

    def quality_of(self, config: BertConfig, layers: int, frozen: int) -> str | None:
        """Return the quality whose preset keeps and freezes these numbers of layers, or None."""
        depths = {name: self.all[self.index(name, config)].depths(config.layers, _NONE_GIVEN) for name in QUALITIES}
        return next((name for name in reversed(QUALITIES) if depths[name] == (layers, frozen)), None)


def _of_twelve(kept: int, frozen: int, epochs: int = 1, lr_factor: float = 1.0) -> FineTuningPreset:
    return FineTuningPreset(Fraction(kept, _BERT_BASE.layers), Fraction(frozen, kept), epochs, lr_factor)


_SHALLOW, _MEDIUM, _DEEP, _UPPER_HALF = _of_twelve(4, 1), _of_twelve(8, 4), _of_twelve(12, 4), _of_twelve(12, 6)
_THOROUGH = _of_twelve(12, 2, epochs=2), _of_twelve(12, 0, epochs=3)
TEXT_PRESETS = Presets((_SHALLOW,), _MEDIUM, (_DEEP, *_THOROUGH))
# Where an n-gram model is good enough to spare BERT some training rows, fewer layers reach the same score.
CASCADE_PRESETS = Presets((_of_twelve(4, 3),), _of_twelve(6, 4), (_MEDIUM, _DEEP, *_THOROUGH))
# Pairs and answers need BERT's top layers.
PAIR_PRESETS = Presets((_SHALLOW, _MEDIUM), _UPPER_HALF, _THOROUGH)
# With the frozen layers in int8 and cached, a second epoch of fewer layers takes the same time and scores higher.
CACHED_PAIR_PRESETS = replace(PAIR_PRESETS, balanced=_of_twelve(12, 9, epochs=2))
SPAN_PRESETS = Presets((_SHALLOW, _MEDIUM, _UPPER_HALF), _of_twelve(12, 6, epochs=2), _THOROUGH)
# A span head does part of the layers' work, and reads entities best from the middle ones.
ENTITY_PRESETS = Presets((_of_twelve(4, 3, 2), _of_twelve(6, 5, 2)), _of_twelve(9, 8, 4, lr_factor=7.5), _THOROUGH)
