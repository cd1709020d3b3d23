"""Fine-tuning presets, which set how many of a base model's layers to keep and to freeze, and how one is chosen."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from addnorm.core.config import QUALITIES, Settings, given_or
from addnorm.core.shapes import BertConfig
from addnorm.methods.neural.sizing import efficiency, layer_parameters
from addnorm.methods.neural.spec import Candidate, Measure
from addnorm.train.budget import SAFETY, Speed, fit_validation
from addnorm.train.schedule import TimeBudget

_BERT_BASE = BertConfig(vocab_size=1)
# A run of at most this many epochs with frozen layers multiplies its learning rate, doubly so if it trains few layers.
_SHORT_RUN_EPOCHS, _SHORT_RUN_LR_FACTOR, _FEW_LAYERS = 2, 2.5, 2
_QUICK_SECONDS = 90.0  # A deeper preset than the default is chosen if its whole run takes no longer than this.
# A deeper network cut short does as well as a shallower one, down to this share of its steps, or this many per epoch.
_ENOUGH_SHARE, _ENOUGH_STEPS = 0.6, 300


@dataclass(frozen=True)
class FineTuningPreset:
    kept: Fraction  # The share of the layers to keep, from the bottom. A base with under 12 layers is counted as 12.
    frozen: Fraction  # The share of the kept layers to freeze. Freezing any layer also freezes the embeddings.
    epochs: int

    def depths(self, layers: int, settings: Settings) -> tuple[int, int]:
        """Return the numbers of layers to keep and to freeze. If the user set one, the other adapts to it."""
        kept = given_or(settings.layers, min(layers, math.ceil(self.kept * max(layers, _BERT_BASE.layers))))
        frozen = 0 if settings.pretrained is False else int(self.frozen * kept)
        if settings.freeze is None:
            return kept, frozen
        return given_or(settings.layers, min(layers, max(kept, settings.freeze + kept - frozen))), settings.freeze

    def cost(self, config: BertConfig, settings: Settings) -> float:
        """Return the relative time of one step. A trained layer takes three times as long as a frozen one."""
        kept, frozen = self.depths(config.layers, settings)
        return (3 * kept - 2 * frozen) * layer_parameters(config) / efficiency(config.width)

    def resolve_settings(self, config: BertConfig, settings: Settings, usual_lr: float, epochs: float) -> Settings:
        """Return the settings with this preset's choices filled in, so a run can resume or repeat without timing."""
        kept, frozen = self.depths(config.layers, settings)
        is_short_run = frozen > 0 and epochs <= _SHORT_RUN_EPOCHS  # Too short to overfit or to damage the base.
        factor = _SHORT_RUN_LR_FACTOR * (2 if kept - frozen <= _FEW_LAYERS else 1)
        lr = float(f"{min(1e-3, factor * usual_lr):.2g}") if is_short_run else usual_lr
        dropout = given_or(settings.dropout, 0.0 if is_short_run else config.dropout or _BERT_BASE.dropout)
        return replace(settings, layers=kept, freeze=frozen, lr=given_or(settings.lr, lr), dropout=dropout)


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
        allowed = self.balanced.epochs * self.balanced.cost(_BERT_BASE, Settings())
        costs = [one.epochs * one.cost(config, Settings()) for one in self.deeper]
        raised = sum(cost <= allowed for cost in costs)
        return {"fast": raised, "balanced": len(self.cheaper) + raised, "best": len(self.all) - 1}[quality]

    def quality_of(self, config: BertConfig, layers: int, frozen: int) -> str | None:
        """Return the quality whose preset keeps and freezes these numbers of layers, or None."""
        depths = {name: self.all[self.index(name, config)].depths(config.layers, Settings()) for name in QUALITIES}
        return next((name for name in reversed(QUALITIES) if depths[name] == (layers, frozen)), None)


def _of_twelve(kept: int, frozen: int, epochs: int = 1) -> FineTuningPreset:
    return FineTuningPreset(Fraction(kept, _BERT_BASE.layers), Fraction(frozen, kept), epochs)


_SHALLOW, _MEDIUM, _DEEP, _UPPER_HALF = _of_twelve(4, 1), _of_twelve(8, 4), _of_twelve(12, 4), _of_twelve(12, 6)
_THOROUGH = _of_twelve(12, 2, epochs=2), _of_twelve(12, 0, epochs=3)
TEXT_PRESETS = Presets((_SHALLOW,), _MEDIUM, (_DEEP, *_THOROUGH))
# Where an n-gram model is good enough to spare BERT some training rows, fewer layers reach the same score.
CASCADE_PRESETS = Presets((_of_twelve(4, 3),), _of_twelve(6, 4), (_MEDIUM, _DEEP, *_THOROUGH))
# Pairs, entities and answers need BERT's top layers.
PAIR_PRESETS = Presets((_SHALLOW, _MEDIUM), _UPPER_HALF, _THOROUGH)
SPAN_PRESETS = Presets((_SHALLOW, _MEDIUM, _UPPER_HALF), _of_twelve(12, 6, epochs=2), _THOROUGH)


@dataclass(frozen=True)
class Option:
    """One fine-tuning preset applied to a run, with the relative cost of one step."""

    candidate: Candidate
    preset: FineTuningPreset
    cost: float

    @property
    def enough_steps(self) -> int:
        """The fewest steps with which this preset still does as well as a shallower one."""
        steps = self.candidate.recipe.steps
        enough = min(int(_ENOUGH_SHARE * steps), _ENOUGH_STEPS * self.preset.epochs)
        return steps if self.candidate.settings.has_length else enough

    def seconds(self, steps: int, timed: "Option", budget: TimeBudget) -> float:
        """Estimate the time of `steps` steps, from the budget that was measured for the option `timed`."""
        ours, theirs = self.candidate.settings.layers, timed.candidate.settings.layers
        assert ours and theirs
        speed = Speed(budget.speed.step * self.cost / timed.cost, budget.speed.valid_row * ours / theirs)
        return speed.seconds(replace(fit_validation(self.candidate.recipe, speed, min(budget.left, 1e9)), steps=steps))


def choose_option(
    options: Sequence[Option], start: int, settings: Settings, measure: Measure, *, may_deepen: bool
) -> tuple[Candidate, TimeBudget]:
    """Choose among `options`, the cheapest first: the one at `start` if `--quality` was given, and otherwise by time.

    With `may_deepen` and no `--time`, a deeper option than `start` is chosen if it is quick.
    """
    timed = options[start]
    budget = measure(timed.candidate)
    if settings.quality is not None:
        return timed.candidate, replace(budget, limit=settings.time) if settings.quality == "best" else budget
    left = SAFETY * budget.left
    if settings.time or timed.seconds(timed.enough_steps, timed, budget) > left:
        deeper = [one for one in options[1:] if one.seconds(one.enough_steps, timed, budget) <= left]
        fitting = [options[0], *deeper]
    else:
        above = options[start + 1 :] if may_deepen else []
        deeper = [one for one in above if one.seconds(one.candidate.recipe.steps, timed, budget) <= _QUICK_SECONDS]
        fitting = [timed, *deeper]
    for option in reversed(fitting):  # An option's own timing can show that it does not fit after all.
        if option.candidate.settings != timed.candidate.settings:
            timed, budget = option, measure(option.candidate)
        if option.seconds(option.enough_steps, timed, budget) <= budget.left:
            break
    return option.candidate, budget
