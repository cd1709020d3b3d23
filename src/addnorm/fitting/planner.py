"""How much of a base to keep and to train: from --quality, --time, and a few timed passes on this machine."""

from dataclasses import dataclass, replace
from typing import Self

from torch import nn

from addnorm.config import Settings
from addnorm.fitting.preparation import prepare_network
from addnorm.fitting.schedule import TimeBudget, full_recipe
from addnorm.shapes import BertConfig
from addnorm.tasks.lesson import TaskLesson
from addnorm.tasks.shortcuts import PRESETS, preset_index
from addnorm.tasks.text_inputs import TextInputs
from addnorm.train.batching import batch_count
from addnorm.train.budget import SAFETY, Clock, Speed, fit_validation
from addnorm.train.recipe import Recipe

_NO_HURRY = 90.0  # Seconds. A shortcut is not worth taking in a run this short.
# Fewer steps of a deeper network do as well as more of a shallow one, down to this share, or this many for each epoch.
_ENOUGH_SHARE, _ENOUGH_STEPS = 0.6, 300


@dataclass(frozen=True)
class Choice:
    """A rung of the ladder, worked out for these rows."""

    settings: Settings
    lesson: TaskLesson
    full: Recipe
    cost: float
    enough_steps: int

    @classmethod
    def at(cls, rung: int, lesson: TaskLesson, settings: Settings, quality: str) -> Self:
        shortcut, config = PRESETS[rung], base_shape(lesson)
        assert config and isinstance(lesson.inputs, TextInputs)
        defaults = replace(lesson.inputs, epochs=shortcut.epochs).defaults(len(lesson.examples))
        plain = full_recipe(lesson, defaults, settings)
        epochs = plain.steps / batch_count(len(lesson.examples), plain.rows_per_step)
        spelt = replace(shortcut.spelt_out(config, settings, defaults.lr, epochs), quality=quality)
        lesson = replace(lesson, inputs=lesson.inputs.reshaped(spelt, shortcut.epochs))
        full = full_recipe(lesson, defaults, spelt)
        enough = min(int(_ENOUGH_SHARE * full.steps), _ENOUGH_STEPS * shortcut.epochs)
        return cls(spelt, lesson, full, shortcut.cost(config, settings), full.steps if settings.has_length else enough)

    def speed_from(self, other: "Choice", speed: Speed) -> Speed:
        assert self.settings.layers and other.settings.layers
        return Speed(
            speed.step * self.cost / other.cost, speed.valid_row * self.settings.layers / other.settings.layers
        )


def base_shape(lesson: TaskLesson) -> BertConfig | None:
    """The shape of the base that the lesson starts from, if it has one."""
    return lesson.inputs.origin.config if isinstance(lesson.inputs, TextInputs) and lesson.inputs.origin else None


def plan_fine_tuning(
    lesson: TaskLesson, config: BertConfig, settings: Settings, quality: str, clock: Clock
) -> tuple[Choice, nn.Module, TimeBudget]:
    """`quality` is the user's, or else the device's default."""

    def measured(choice: Choice) -> tuple[Choice, nn.Module, TimeBudget]:
        network = prepare_network(choice.lesson, choice.settings)
        return choice, network, TimeBudget.measure(network, choice.lesson, choice.full, choice.settings, clock)

    def seconds(choice: Choice, steps: int) -> float:
        speed = choice.speed_from(timed, allowance.speed)
        return speed.seconds(replace(fit_validation(choice.full, speed, min(allowance.left, 1e9)), steps=steps))

    choices = [Choice.at(rung, lesson, settings, quality) for rung in range(len(PRESETS))]
    start, lowest = preset_index(quality, config), preset_index("fast", config)
    timed, network, allowance = measured(choices[start])
    if settings.quality is not None:
        return timed, network, replace(allowance, budget=settings.time) if quality == "best" else allowance
    left = SAFETY * allowance.left
    if settings.time or seconds(timed, timed.enough_steps) > left:
        fitting = [choices[lowest], *(one for one in choices[lowest + 1 :] if seconds(one, one.enough_steps) <= left)]
    else:
        fitting = [timed, *(one for one in choices[start + 1 :] if seconds(one, one.full.steps) <= _NO_HURRY)]
    for choice in reversed(fitting):  # Its own timing can show that it does not fit after all.
        if choice.settings != timed.settings:
            del network
            timed, network, allowance = measured(choice)
        if seconds(choice, choice.enough_steps) <= allowance.left:
            break
    return choice, network, allowance
