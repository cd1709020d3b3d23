"""The time that a network's training will take: estimated from its size, or measured on a few steps."""

from collections.abc import Callable

import numpy as np
from torch import nn

from addnorm.methods.neural.training import NetworkModule
from addnorm.train.budget import Clock, Speed
from addnorm.train.recipe import Recipe
from addnorm.train.run import Run
from addnorm.train.schedule import TimeBudget, TrainingOptions
from addnorm.train.speed import estimate_speed, measure_speed

_SAVED_BYTES_PER_SECOND = 400e6
_COPIES_IN_A_CHECKPOINT = 4  # The weights, the best weights and AdamW's two moments.
_MAX_PROBE_SECONDS = 10.0  # The maximum seconds spent on timing training steps.
_SHORT_RUN_SECONDS = 300.0  # Without --time, steps are timed for as long as with this budget.
_USUAL_SETUP_SECONDS = 30.0  # Reading the data and saving the model, where no clock is read.
_FINISH_SECONDS = 2.0  # The fixed cost of saving the model and writing the report.


Start = Callable[[], nn.Module]  # Builds the network that training starts from.


def estimate(module: NetworkModule, start: Start, recipe: Recipe, options: TrainingOptions, run: Run) -> TimeBudget:
    """Return the budget without reading any clock, so that a busy machine plans as an idle one does."""
    speed = estimate_speed(start(), module, recipe, module.spec.forward_seconds, run.context.size)
    limit = options.budget(on_cpu=module.hardware.device.type == "cpu")
    return TimeBudget(
        options, Speed(*run.context.all_max(speed.step, speed.valid_row)), limit, _USUAL_SETUP_SECONDS, 0.0
    )


def measure(module: NetworkModule, start: Start, recipe: Recipe, options: TrainingOptions, run: Run) -> TimeBudget:
    """Time a few training steps. All processes get the slowest timings, and so the same schedule."""
    timer = Clock()
    network, building = start(), timer.seconds
    probe_seconds = float(np.clip((options.time or _SHORT_RUN_SECONDS) / 100, 0.3, _MAX_PROBE_SECONDS))
    speed = measure_speed(network, module, recipe, probe_seconds, run.context)
    saving = sum(parameter.nbytes for parameter in network.parameters()) / _SAVED_BYTES_PER_SECOND
    speed = speed.slowed_by(min(1.0, _COPIES_IN_A_CHECKPOINT * saving / run.save_every))
    spent = run.clock.seconds + building + _FINISH_SECONDS + 2 * saving
    step, valid_row, spent = run.context.all_max(speed.step, speed.valid_row, spent)
    return TimeBudget(options, Speed(step, valid_row), options.time, spent, building)
