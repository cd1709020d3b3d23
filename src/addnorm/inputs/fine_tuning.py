"""Fine-tuning presets, which say how many of a base's layers to keep and to freeze, and the choice among them."""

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
_HURRIED_LR = 2.5  # Times the usual rate.
_NO_HURRY = 90.0  # Seconds. A run this short gets a deeper preset than its quality asks for.
# Fewer steps of a deeper network do as well as more of a shallow one, down to this share, or this many for each epoch.
_ENOUGH_SHARE, _ENOUGH_STEPS = 0.6, 300


@dataclass(frozen=True)
class FineTuningPreset:
    kept: float  # The share of the base's layers, from the bottom; of a shallower base, as many as of BERT-base.
    frozen: float  # The share of those that is not trained. Any at all freezes the embeddings too.
    epochs: int

    def depths(self, layers: int, settings: Settings) -> tuple[int, int]:
        """The layers kept and frozen. What the user gave stays, and the other follows it."""
        kept = given_or(settings.layers, min(layers, math.ceil(self.kept * max(layers, _BERT_BASE.layers))))
        frozen = 0 if settings.pretrained is False else int(self.frozen * kept)
        if settings.freeze is None:
            return kept, frozen
        return given_or(settings.layers, min(layers, max(kept, settings.freeze + kept - frozen))), settings.freeze

    def cost(self, config: BertConfig, settings: Settings) -> float:
        """What a step's time is in proportion to. A trained layer takes three times as long as a frozen one."""
        kept, frozen = self.depths(config.layers, settings)
        return (3 * kept - 2 * frozen) * layer_parameters(config) / efficiency(config.width)

    def spelt_out(self, config: BertConfig, settings: Settings, usual_lr: float, epochs: float) -> Settings:
        """With all of it as settings, so that a run can be resumed and repeated without the clock."""
        kept, frozen = self.depths(config.layers, settings)
        is_hurried = frozen > 0 and epochs < 2  # Too short a run to overfit, and with no lower layers to upset.
        lr = float(f"{min(1e-3, _HURRIED_LR * usual_lr):.2g}") if is_hurried else usual_lr
        dropout = given_or(settings.dropout, 0.0 if is_hurried else config.dropout or _BERT_BASE.dropout)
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
    """A place in PRESETS. A smaller base than BERT-base starts as high as the same time allows."""
    costs = [one.epochs * one.cost(config, Settings()) for one in PRESETS]
    allowed = _BALANCED.cost(_BERT_BASE, Settings())
    balanced = max(place for place, one in enumerate(PRESETS) if one is _BALANCED or costs[place] <= allowed)
    return {"fast": balanced - 1, "balanced": balanced, "best": len(PRESETS) - 1}[quality]


def quality_of(config: BertConfig, layers: int, frozen: int) -> str | None:
    """The quality that keeps and freezes these layers, if one does."""
    depths = {name: PRESETS[preset_index(name, config)].depths(config.layers, Settings()) for name in QUALITIES}
    return next((name for name in reversed(QUALITIES) if depths[name] == (layers, frozen)), None)


@dataclass(frozen=True)
class Option:
    """One fine-tuning preset as it applies to a run, with the relative cost of its step."""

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
    """Choose among the options for `PRESETS`: by `--quality` if it was given, and otherwise by the time there is."""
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
        deeper = [
            one for one in options[start + 1 :] if one.seconds(one.candidate.recipe.steps, timed, budget) <= _NO_HURRY
        ]
        fitting = [timed, *deeper]
    for option in reversed(fitting):  # An option's own timing can show that it does not fit after all.
        if option.candidate.settings != timed.candidate.settings:
            timed, budget = option, measure(option.candidate)
        if option.seconds(option.enough_steps, timed, budget) <= budget.left:
            break
    return option.candidate, budget
