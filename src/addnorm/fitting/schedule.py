"""The recipe: the user's settings, the network's defaults, and a length that fits the time."""

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from torch import nn

from addnorm.config import DEFAULT_CPU_SECONDS, Settings, given_or, spell_duration
from addnorm.errors import ConfigError
from addnorm.notices import notify
from addnorm.tasks.base import Defaults
from addnorm.train.batching import batch_count
from addnorm.train.budget import SAFETY, Clock, Speed, fit_steps, fit_validation
from addnorm.train.distributed import current_context
from addnorm.train.protocol import TrainingModule
from addnorm.train.recipe import Recipe
from addnorm.train.speed import measure_speed

_SAVED_BYTES_PER_SECOND = 400e6
_COPIES_IN_A_CHECKPOINT = 4  # The weights, the best weights and AdamW's two moments.
_LONGEST_PROBE = 10.0  # Seconds.
_ENDING_SECONDS = 2.0  # The fixed part of saving and of the report.
_FEWEST_BETWEEN = 10  # Steps between two validations.
_LEAST_TRAINING = 0.15  # Of the budget, when getting ready has used up the rest.
_FEWEST_SCORED, MOST_SCORED, _MOST_VALIDATIONS = 64, 2000, 10


@dataclass(frozen=True)
class Schedule:
    recipe: Recipe
    seconds: float  # The training is expected to take this long.

    def to_json(self, lesson: TrainingModule) -> dict[str, Any]:
        return {
            "device": lesson.hardware.describe(),
            "recipe": asdict(self.recipe),
            "epochs": round(self.recipe.steps / batch_count(len(lesson.train_work), self.recipe.rows_per_step), 2),
            "estimated_seconds": round(self.seconds, 1),
        }


def full_recipe(lesson: TrainingModule, defaults: Defaults, settings: Settings) -> Recipe:
    batch_size, lr = given_or(settings.batch_size, defaults.batch_size), given_or(settings.lr, defaults.lr)
    per_epoch = batch_count(len(lesson.train_work), batch_size * settings.accumulate)
    steps = given_or(settings.steps, math.ceil(given_or(settings.epochs, defaults.epochs) * per_epoch))
    recipe = Recipe(
        steps=steps,
        batch_size=batch_size,
        accumulate=settings.accumulate,
        lr=lr,
        head_lr=given_or(settings.head_lr, lr * defaults.head_lr_factor),
        weight_decay=given_or(settings.weight_decay, defaults.weight_decay),
        warmup=given_or(settings.warmup, defaults.warmup),
        clip=settings.clip,
        patience=given_or(settings.patience, defaults.patience),
        validate_every=given_or(settings.validate_every, per_epoch),
        valid_rows=min(given_or(settings.valid_rows, math.inf), len(lesson.valid_work)),
        seed=settings.seed,
        optimizer=defaults.optimizer,
    )
    return lasting(recipe, steps, defaults, settings)


def lasting(recipe: Recipe, steps: int, defaults: Defaults, settings: Settings) -> Recipe:
    """The same recipe at another length."""
    if defaults.validations and settings.validate_every is None:
        return replace(
            recipe, steps=steps, validate_every=max(_FEWEST_BETWEEN, math.ceil(steps / defaults.validations))
        )
    return replace(recipe, steps=steps)


def cpu_budget(lesson: TrainingModule, settings: Settings) -> float | None:
    return settings.budget(on_cpu=lesson.hardware.device.type == "cpu")


@dataclass(frozen=True)
class TimeBudget:
    """How fast this machine trains, and the time there is."""

    settings: Settings
    speed: Speed
    budget: float | None
    spent: float  # So far, and on saving at the end.

    @classmethod
    def measure(
        cls, network: nn.Module, lesson: TrainingModule, full: Recipe, settings: Settings, clock: Clock
    ) -> Self:
        budget = cpu_budget(lesson, settings)
        probe_seconds = float(np.clip((budget or DEFAULT_CPU_SECONDS) / 100, 0.3, _LONGEST_PROBE))
        speed = measure_speed(network, lesson, full, lesson.hardware, probe_seconds, context := current_context())
        saving = sum(parameter.nbytes for parameter in network.parameters()) / _SAVED_BYTES_PER_SECOND
        speed = speed.slowed_by(min(1.0, _COPIES_IN_A_CHECKPOINT * saving / settings.checkpoint_every))
        step, valid_row, spent = context.all_max(
            speed.step, speed.valid_row, clock.seconds + _ENDING_SECONDS + 2 * saving
        )
        return cls(settings, Speed(step, valid_row), budget, spent)  # Every process now comes to the same schedule.

    @property
    def left(self) -> float:
        return math.inf if self.budget is None else max(self.budget - self.spent, _LEAST_TRAINING * self.budget)

    def schedule(self, recipe: Recipe, full: Recipe, cost: Callable[[Recipe], float]) -> Schedule:
        """Say what the budget cut, or refuse a length that the user gave and that cannot fit."""
        if self.budget is None:
            return Schedule(recipe, cost(recipe))
        needed, budget = spell_duration(1.05 * (self.spent + cost(full) / SAFETY)), spell_duration(self.budget)
        if self.settings.has_length and cost(recipe) > self.left:
            raise ConfigError(
                f"{full.steps:,} steps need about {needed} here, but --time is {budget}. "
                "Raise --time, or leave out --epochs and --steps so that the schedule is fitted to it."
            )
        if recipe.steps < full.steps:
            limit = f"--time {budget}" if self.settings.time else "a CPU run's default of 30 minutes"
            notify(
                f"The schedule was fitted to {limit}: {recipe.steps:,} of {full.steps:,} steps. "
                f"--time {needed} runs all."
            )
        if (total := self.spent + cost(recipe)) > self.budget:
            notify(
                f"The time allowed is too short: even this brief run will take about {spell_duration(total)} in all."
            )
        return Schedule(recipe, cost(recipe))


def plan_schedule(allowance: TimeBudget, full: Recipe, defaults: Defaults) -> Schedule:
    """For labelled rows."""
    recipe, speed, left, settings = full, allowance.speed, allowance.left, allowance.settings
    if settings.valid_rows is None and speed.seconds(full) > left:
        recipe = fit_validation(full, speed, left)
    if allowance.budget is not None and not settings.has_length:
        base, lengths = recipe, range(1, fit_steps(recipe, speed, left).steps + 1)
        shorter = (lasting(base, steps, defaults, settings) for steps in reversed(lengths))
        recipe = next(one for one in shorter if one.steps == 1 or speed.seconds(one) <= SAFETY * left)
    schedule = allowance.schedule(recipe, full, speed.seconds)
    if recipe.valid_rows < full.valid_rows:
        notify(f"To save time, validation scores {recipe.valid_rows:,} of the {full.valid_rows:,} rows held out.")
    return schedule


def plan_even_validations(
    network: nn.Module,
    lesson: TrainingModule,
    full: Recipe,
    settings: Settings,
    clock: Clock,
    *,
    scored_first: bool = False,
) -> Schedule:
    """For runs of any number of epochs. They are validated at even steps, and perhaps before the first step too."""

    def of_length(steps: int) -> Recipe:
        trained = steps * full.rows_per_step
        rows = given_or(settings.valid_rows, int(np.clip(trained // 40, _FEWEST_SCORED, MOST_SCORED)))
        rows = min(rows, full.valid_rows)
        count = int(np.clip(0.15 * trained // rows, 1, _MOST_VALIDATIONS))  # A row is scored in a third of the time.
        every = given_or(settings.validate_every, math.ceil(steps / count))
        return replace(full, steps=steps, valid_rows=rows, validate_every=every)

    def cost(recipe: Recipe) -> float:
        return allowance.speed.seconds(recipe) + scored_first * recipe.valid_rows * allowance.speed.valid_row

    allowance, steps = TimeBudget.measure(network, lesson, full, settings, clock), full.steps
    if not settings.has_length:
        steps = bisect_right(range(1, steps + 1), SAFETY * allowance.left, key=lambda n: cost(of_length(n))) or 1
    return allowance.schedule(of_length(steps), of_length(full.steps), cost)
