"""The recipe: the user's settings, the network's defaults, and a length that fits the time."""

import math
from dataclasses import dataclass

import numpy as np
from torch import nn

from addnorm.config import Settings, given_or, spell_duration
from addnorm.data.batching import batch_count
from addnorm.errors import ConfigError
from addnorm.notices import notify
from addnorm.tasks.lesson import RowLesson
from addnorm.train.budget import DEFAULT_CPU_SECONDS, Clock, fit_steps, fit_validation
from addnorm.train.recipe import Recipe
from addnorm.train.speed import measure_speed

_SAVED_BYTES_PER_SECOND = 400e6
_COPIES_IN_A_CHECKPOINT = 4  # The weights, the best weights and AdamW's two moments.
_LEAST_TRAINING = 0.15  # Of the budget, when getting ready has used up the rest.


@dataclass(frozen=True)
class Schedule:
    recipe: Recipe
    seconds: float  # The training is expected to take this long.


def full_recipe(lesson: RowLesson, settings: Settings) -> Recipe:
    rows = len(lesson.train_work)
    defaults = lesson.inputs.defaults(rows)
    batch_size, lr = given_or(settings.batch_size, defaults.batch_size), given_or(settings.lr, defaults.lr)
    per_epoch = batch_count(rows, batch_size * settings.accumulate)
    return Recipe(
        steps=given_or(settings.steps, math.ceil(given_or(settings.epochs, defaults.epochs) * per_epoch)),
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
    )


def plan_schedule(network: nn.Module, lesson: RowLesson, settings: Settings, clock: Clock) -> Schedule:
    full = full_recipe(lesson, settings)
    length_given = settings.epochs is not None or settings.steps is not None
    on_cpu = lesson.hardware.device.type == "cpu"
    budget = settings.time or (DEFAULT_CPU_SECONDS if on_cpu and not length_given else None)
    probe_seconds = float(np.clip((budget or 0) / 100, 0.3, 20)) if full.steps > 100 else 0.3
    speed = measure_speed(network, lesson, full, lesson.hardware, probe_seconds)
    saving = sum(parameter.nbytes for parameter in network.parameters()) / _SAVED_BYTES_PER_SECOND
    speed = speed.slowed_by(min(1.0, _COPIES_IN_A_CHECKPOINT * saving / settings.checkpoint_every))
    if budget is None:
        return Schedule(full, speed.seconds(full))

    spent = clock.seconds + 1 + 2 * saving
    left = max(budget - spent, _LEAST_TRAINING * budget)
    recipe = full
    if settings.valid_rows is None and speed.seconds(full) > left:
        recipe = fit_validation(full, speed, left)
    needed = spell_duration(1.05 * speed.budget_for(full, spent))
    if not length_given:
        recipe = fit_steps(recipe, speed, left)
    elif speed.seconds(recipe) > left:
        raise ConfigError(
            f"{full.steps:,} steps need about {needed} here, but --time is {spell_duration(budget)}. "
            "Raise --time, or leave out --epochs and --steps so that the schedule is fitted to it."
        )

    if recipe.steps < full.steps:
        limit = f"--time {spell_duration(budget)}" if settings.time else "a CPU run's default of 30 minutes"
        notify(
            f"The schedule was fitted to {limit}: {recipe.steps:,} of {full.steps:,} steps. --time {needed} runs all."
        )
    if recipe.valid_rows < full.valid_rows:
        notify(f"To save time, validation scores {recipe.valid_rows:,} of the {full.valid_rows:,} rows held out.")
    if (total := spent + speed.seconds(recipe)) > budget:
        notify(f"The time allowed is too short: even this brief run will take about {spell_duration(total)} in all.")
    return Schedule(recipe, speed.seconds(recipe))
