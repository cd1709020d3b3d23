"""Fine-tuning presets, which set how many of a base model's layers to keep and to freeze, and how one is chosen."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from addnorm.config import QUALITIES, Settings, given_or
from addnorm.inputs.base import Candidate, Measure
from addnorm.inputs.sizing import efficiency, layer_parameters
from addnorm.shapes import BertConfig
from addnorm.train.budget import SAFETY, Speed, fit_validation
from addnorm.train.schedule import TimeBudget

_BERT_BASE = BertConfig(vocab_size=1)
_SHORT_RUN_LR_FACTOR = 2.5  # The learning rate multiplier for a run of under 2 epochs with frozen layers.
_QUICK_SECONDS = 90.0  # A deeper preset than the default is chosen if its whole run takes no longer than this.
# A deeper network cut short does as well as a shallower one, down to this share of its steps, or this many per epoch.
_ENOUGH_SHARE, _ENOUGH_STEPS = 0.6, 300


@dataclass(frozen=True)
class FineTuningPreset:
    kept: float  # The share of the layers to keep, from the bottom. A base with under 12 layers is counted as 12.
    frozen: float  # The share of the kept layers to freeze. Freezing any layer also freezes the embeddings.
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
        is_short_run = frozen > 0 and epochs < 2  # Too short to overfit, and the frozen lower layers cannot be damaged.
        lr = float(f"{min(1e-3, _SHORT_RUN_LR_FACTOR * usual_lr):.2g}") if is_short_run else usual_lr
        dropout = given_or(settings.dropout, 0.0 if is_short_run else config.dropout or _BERT_BASE.dropout)
        return replace(settings, layers=kept, freeze=frozen, lr=given_or(settings.lr, lr), dropout=dropout)


_BALANCED = FineTuningPreset(2 / 3, 1 / 2, 1)
PRESETS = (
    FineTuningPreset(1 / 3, 1 / 4, 1),
    _BALANCED,
    FineTuningPreset(1, 1 / 3, 1),
    FineTuningPreset(1, 1 / 6, 2),
    FineTuningPreset(1, 0, 3),
)


def preset_index(quality: str, config: BertConfig) -> int:
    """Return a quality's index in `PRESETS`. A base smaller than BERT-base gets deeper presets for the same time."""
    costs = [one.epochs * one.cost(config, Settings()) for one in PRESETS]
    allowed = _BALANCED.cost(_BERT_BASE, Settings())
    balanced = max(place for place, one in enumerate(PRESETS) if one is _BALANCED or costs[place] <= allowed)
    return {"fast": balanced - 1, "balanced": balanced, "best": len(PRESETS) - 1}[quality]


def quality_of(config: BertConfig, layers: int, frozen: int) -> str | None:
    """Return the quality whose preset keeps and freezes these numbers of layers, or None."""
    depths = {name: PRESETS[preset_index(name, config)].depths(config.layers, Settings()) for name in QUALITIES}
    return next((name for name in reversed(QUALITIES) if depths[name] == (layers, frozen)), None)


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
    options: Sequence[Option], base: BertConfig, settings: Settings, quality: str, measure: Measure
) -> tuple[Candidate, TimeBudget]:
    """Choose among `options`, one per preset: by `--quality` if it was given, and otherwise by the time budget."""
    start, lowest = preset_index(quality, base), preset_index("fast", base)
    timed = options[start]
    budget = measure(timed.candidate)
    if settings.quality is not None:
        return timed.candidate, replace(budget, limit=settings.time) if quality == "best" else budget
    left = SAFETY * budget.left
    if settings.time or timed.seconds(timed.enough_steps, timed, budget) > left:
        deeper = [one for one in options[lowest + 1 :] if one.seconds(one.enough_steps, timed, budget) <= left]
        fitting = [options[lowest], *deeper]
    else:
        above = options[start + 1 :]
        deeper = [one for one in above if one.seconds(one.candidate.recipe.steps, timed, budget) <= _QUICK_SECONDS]
        fitting = [timed, *deeper]
    for option in reversed(fitting):  # An option's own timing can show that it does not fit after all.
        if option.candidate.settings != timed.candidate.settings:
            timed, budget = option, measure(option.candidate)
        if option.seconds(option.enough_steps, timed, budget) <= budget.left:
            break
    return option.candidate, budget
