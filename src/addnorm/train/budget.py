"""Turning a time budget into a number of steps."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from addnorm.train.recipe import Recipe

SAFETY = 0.9  # The share of the remaining time that is planned; the rest allows for the machine slowing down.
_VALIDATION_SHARE = 0.15
_FEWEST_VALID_ROWS = 100


class Clock:
    """A timer of the seconds since the command began. It is paused during downloads."""

    def __init__(self, start: float | None = None) -> None:
        self._start = time.monotonic() if start is None else start

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start

    @contextmanager
    def paused(self) -> Iterator[None]:
        before = time.monotonic()
        yield
        self._start += time.monotonic() - before


@dataclass(frozen=True)
class Speed:
    """Seconds for one training step and for one validation row."""

    step: float
    valid_row: float

    def seconds(self, recipe: Recipe) -> float:
        validations = math.ceil(recipe.steps / recipe.validate_every)
        return float(recipe.steps * self.step + validations * recipe.valid_rows * self.valid_row)

    def slowed_by(self, share: float) -> "Speed":
        return Speed(self.step * (1 + share), self.valid_row * (1 + share))


def fit_validation(recipe: Recipe, speed: Speed, seconds: float) -> Recipe:
    """Return the recipe with fewer validation rows, if one validation would take too much of `seconds`."""
    affordable = max(_FEWEST_VALID_ROWS, int(_VALIDATION_SHARE * seconds / speed.valid_row))
    return replace(recipe, valid_rows=min(recipe.valid_rows, affordable))


def fit_steps(recipe: Recipe, speed: Speed, seconds: float) -> Recipe:
    """Cut the recipe to the most steps that fit in `seconds` with their validations. Warm-up and decay shrink too."""
    validation = recipe.valid_rows * speed.valid_row
    rounds, rest = divmod(SAFETY * seconds, recipe.validate_every * speed.step + validation)
    steps = int(rounds) * recipe.validate_every + max(0, int((rest - validation) / speed.step))
    return replace(recipe, steps=min(recipe.steps, max(1, steps)))
