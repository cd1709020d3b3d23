"""How much of a base to keep and to train: from --quality, --time, and a few timed passes on this machine."""

from dataclasses import dataclass, replace
from typing import Self

from torch import nn

from addnorm.config import Settings
from addnorm.fitting.preparation import prepare_network
from addnorm.fitting.schedule import Allowance, full_recipe
from addnorm.shapes import BertConfig
from addnorm.tasks.lesson import RowLesson
from addnorm.tasks.shortcuts import LADDER, rung_for
from addnorm.tasks.text_inputs import TextInputs
from addnorm.train.budget import SAFETY, Clock, Speed, fit_validation
from addnorm.train.recipe import Recipe

_NO_HURRY = 90.0  # Seconds. A shortcut is not worth taking in a run this short.
# Fewer steps of a deeper network do as well as more of a shallow one, down to this share, or this many for each epoch.
_ENOUGH_SHARE, _ENOUGH_STEPS = 0.6, 300


@dataclass(frozen=True)
class Choice:
    """A rung of the ladder, worked out for these rows."""

    settings: Settings
    lesson: RowLesson
    full: Recipe
    cost: float
    enough_steps: int

    @classmethod
    def at(cls, rung: int, lesson: RowLesson, settings: Settings, quality: str) -> Self:
        assert isinstance(lesson.inputs, TextInputs) and lesson.inputs.origin
        shortcut, config = LADDER[rung], lesson.inputs.origin.config
        spelt = replace(shortcut.spelt_out(config, settings, lesson.defaults.lr), quality=quality)
        lesson = replace(lesson, inputs=lesson.inputs.reshaped(spelt, shortcut.epochs))
        full = full_recipe(lesson, lesson.defaults, spelt)
        enough = min(int(_ENOUGH_SHARE * full.steps), _ENOUGH_STEPS * shortcut.epochs)
        return cls(spelt, lesson, full, shortcut.cost(config, settings), full.steps if settings.has_length else enough)

    def speed_from(self, other: "Choice", speed: Speed) -> Speed:
        assert self.settings.layers and other.settings.layers
        return Speed(
            speed.step * self.cost / other.cost, speed.valid_row * self.settings.layers / other.settings.layers
        )


def base_shape(lesson: RowLesson) -> BertConfig | None:
    """The shape of the base that the lesson starts from, if it has one."""
    return lesson.inputs.origin.config if isinstance(lesson.inputs, TextInputs) and lesson.inputs.origin else None


def plan_fine_tuning(
    lesson: RowLesson, config: BertConfig, settings: Settings, quality: str, clock: Clock
) -> tuple[Choice, nn.Module, Allowance]:
    """`quality` is the user's, or else the device's default."""

    def measured(choice: Choice) -> tuple[Choice, nn.Module, Allowance]:
        network = prepare_network(choice.lesson, choice.settings)
        return choice, network, Allowance.measure(network, choice.lesson, choice.full, choice.settings, clock)

    def seconds(choice: Choice, steps: int) -> float:
        speed = choice.speed_from(first, allowance.speed)
        return speed.seconds(replace(fit_validation(choice.full, speed, min(left, 1e9)), steps=steps))

    choices = [Choice.at(rung, lesson, settings, quality) for rung in range(len(LADDER))]
    start, lowest = rung_for(quality, config), rung_for("fast", config)
    first, network, allowance = measured(choices[start])
    left = SAFETY * allowance.left
    if settings.quality is None and (settings.time or seconds(first, first.enough_steps) > left):
        fitting = [choices[lowest], *(one for one in choices[lowest:] if seconds(one, one.enough_steps) <= left)]
    else:
        deeper = [] if quality == "fast" else choices[start:]
        fitting = [first, *(one for one in deeper if seconds(one, one.full.steps) <= min(_NO_HURRY, left))]
    if fitting[-1].settings == first.settings:
        return fitting[-1], network, allowance
    del network
    return measured(fitting[-1])
