"""Building a recipe from the user's settings and a network's defaults, and fitting its length to the time budget."""

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from addnorm.core.config import DEFAULT_CPU_SECONDS, duration, format_duration, given_or
from addnorm.core.errors import ConfigError
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.core.options import Options
from addnorm.train.batching import batch_count
from addnorm.train.budget import SAFETY, Speed, fit_steps, fit_validation
from addnorm.train.recipe import Recipe

_FEWEST_BETWEEN = 10  # The fewest steps between two validations.
_LEAST_TRAINING = 0.15  # The share of the budget that training gets even if preparation has overrun.
_FEWEST_SCORED, MOST_SCORED, _MOST_VALIDATIONS = 64, 2000, 10


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(Options):
    """The settings of every method that trains a network by steps."""

    epochs: float | None
    steps: int | None
    batch_size: int | None
    accumulate: int
    lr: float | None
    weight_decay: float | None
    warmup: float | None
    clip: float
    dropout: float | None
    patience: int | None
    validate_every: int | None
    valid_rows: int | None
    precision: str

    @property
    def has_length(self) -> bool:
        return self.epochs is not None or self.steps is not None

    def budget(self, on_cpu: bool) -> float | None:
        """Return the time limit of the whole command in seconds, or None if there is no limit."""
        return self.time or (DEFAULT_CPU_SECONDS if on_cpu and not self.has_length else None)


@dataclass(frozen=True)
class DataSize:
    """How much data a run has."""

    examples: int  # The training examples in one epoch.
    mean_work: float  # The tokens in an average example; 1 for the rows of a table.
    valid_rows: int

    def epochs(self, recipe: Recipe) -> float:
        return recipe.steps / batch_count(self.examples, recipe.rows_per_step)


@dataclass(frozen=True, kw_only=True)
class Defaults:
    """The hyperparameters that a network trains with unless the user gives others."""

    epochs: float
    batch_size: int
    lr: float
    head_lr: float | None = None  # By default, `head_lr_factor` times the learning rate.
    head_lr_factor: float = 1.0
    weight_decay: float
    warmup: float
    patience: int = 0
    optimizer: str = "adamw"
    validations: int | None = None  # The number of validations in the whole run. None gives one per epoch.
    lean_order: bool = False


@dataclass(frozen=True)
class Schedule:
    """A recipe, and the seconds that training with it is expected to take."""

    recipe: Recipe
    seconds: float


def full_recipe(size: DataSize, defaults: Defaults, options: TrainingOptions) -> Recipe:
    """Return the recipe that would run if there were no time limit."""
    batch_size, lr = given_or(options.batch_size, defaults.batch_size), given_or(options.lr, defaults.lr)
    per_epoch = batch_count(size.examples, batch_size * options.accumulate)
    steps = given_or(options.steps, math.ceil(given_or(options.epochs, defaults.epochs) * per_epoch))
    recipe = Recipe(
        steps=steps,
        batch_size=batch_size,
        accumulate=options.accumulate,
        lr=lr,
        head_lr=given_or(defaults.head_lr, lr * defaults.head_lr_factor),
        weight_decay=given_or(options.weight_decay, defaults.weight_decay),
        warmup=given_or(options.warmup, defaults.warmup),
        clip=options.clip,
        patience=given_or(options.patience, defaults.patience),
        validate_every=given_or(options.validate_every, per_epoch),
        valid_rows=min(given_or(options.valid_rows, math.inf), size.valid_rows),
        seed=options.seed,
        optimizer=defaults.optimizer,
        lean_order=defaults.lean_order,
    )
    return with_steps(recipe, steps, defaults, options)


def with_steps(recipe: Recipe, steps: int, defaults: Defaults, options: TrainingOptions) -> Recipe:
    """Return the recipe at another length, with its validations spaced to match."""
    if defaults.validations and options.validate_every is None:
        recipe = replace(recipe, validate_every=max(_FEWEST_BETWEEN, math.ceil(steps / defaults.validations)))
    return replace(recipe, steps=steps)


@dataclass(frozen=True)
class TimeBudget:
    """The measured speed of training on this machine, and the time that is left for it."""

    options: TrainingOptions
    speed: Speed
    limit: float | None  # The seconds that the whole command may take.
    spent: float  # The seconds used so far, plus those set aside for building and saving the network.
    building: float  # The seconds that building the network takes.

    @property
    def left(self) -> float:
        return math.inf if self.limit is None else max(self.limit - self.spent, _LEAST_TRAINING * self.limit)

    def schedule(self, recipe: Recipe, full: Recipe, cost: Callable[[Recipe], float]) -> Schedule:
        """Return the schedule, with a note if the budget shortened `full`. Refuse a user's length that cannot fit."""
        if self.limit is None:
            return Schedule(recipe, cost(recipe))
        needed, budget = format_duration(1.05 * (self.spent + cost(full) / SAFETY)), format_duration(self.limit)
        if self.options.has_length and cost(recipe) > self.left:
            raise ConfigError(message("run-steps-past-time", steps=full.steps, needed=needed, budget=budget))
        if recipe.steps < full.steps:
            id = "fitted-to-time" if self.options.time else "fitted-to-default"
            notify(message(id, budget=budget, steps=recipe.steps, total=full.steps, needed=needed))
        if (total := self.spent + cost(recipe)) > self.limit:
            notify(message("time-too-short", time=duration(total)))
        return Schedule(recipe, cost(recipe))


def schedule_by_epoch(budget: TimeBudget, full: Recipe, defaults: Defaults) -> Schedule:
    """Shorten a recipe for labelled rows until it fits the budget: first its validation rows, then its steps."""
    recipe, speed, left, options = full, budget.speed, budget.left, budget.options
    if options.valid_rows is None and speed.seconds(full) > left:
        recipe = fit_validation(full, speed, left)
    if budget.limit is not None and not options.has_length:
        base, lengths = recipe, range(1, fit_steps(recipe, speed, left).steps + 1)
        shorter = (with_steps(base, steps, defaults, options) for steps in reversed(lengths))
        recipe = next(one for one in shorter if one.steps == 1 or speed.seconds(one) <= SAFETY * left)
    schedule = budget.schedule(recipe, full, speed.seconds)
    if recipe.valid_rows < full.valid_rows:
        notify(message("fewer-rows-scored", count=recipe.valid_rows, total=full.valid_rows))
    return schedule


def schedule_evenly(budget: TimeBudget, full: Recipe, *, scored_first: bool = False) -> Schedule:
    """Fit a run to the budget, with evenly spaced validations. `scored_first` budgets for one more, at step 0."""
    options, steps = budget.options, full.steps

    def of_length(steps: int) -> Recipe:
        trained = steps * full.rows_per_step
        rows = given_or(options.valid_rows, int(np.clip(trained // 40, _FEWEST_SCORED, MOST_SCORED)))
        rows = min(rows, full.valid_rows)
        # Validating a row takes a third of the time of training on it, so validation adds about 5%.
        count = int(np.clip(0.15 * trained // rows, 1, _MOST_VALIDATIONS))
        every = given_or(options.validate_every, math.ceil(steps / count))
        return replace(full, steps=steps, valid_rows=rows, validate_every=every)

    def cost(recipe: Recipe) -> float:
        return budget.speed.seconds(recipe) + scored_first * recipe.valid_rows * budget.speed.valid_row

    if not options.has_length:
        steps = bisect_right(range(1, steps + 1), SAFETY * budget.left, key=lambda n: cost(of_length(n))) or 1
    return budget.schedule(of_length(steps), of_length(full.steps), cost)
