"""Training from a `Plan`, and fitting the plan to the time budget beforehand."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
from torch import nn

from addnorm.methods.modules import module_class
from addnorm.methods.neural.examples import Dataset
from addnorm.methods.neural.spec import Candidate
from addnorm.methods.neural.training import TaskModule, TrainingResult
from addnorm.pipeline.plan import Plan
from addnorm.train.budget import Clock, Speed
from addnorm.train.callback import ProgressCallback
from addnorm.train.distributed import SINGLE_PROCESS, DistributedContext, current_context
from addnorm.train.hardware import Hardware
from addnorm.train.loop import Trainer
from addnorm.train.protocol import Callback
from addnorm.train.schedule import Schedule, TimeBudget
from addnorm.train.speed import estimate_speed, measure_speed
from addnorm.train.state import Progress, State

_SAVED_BYTES_PER_SECOND = 400e6
_COPIES_IN_A_CHECKPOINT = 4  # The weights, the best weights and AdamW's two moments.
_MAX_PROBE_SECONDS = 10.0  # The maximum seconds spent on timing training steps.
_SHORT_RUN_SECONDS = 300.0  # Without --time, steps are timed for as long as with this budget.
_USUAL_SETUP_SECONDS = 30.0  # Reading the data and saving the model, where no clock is read.
_FINISH_SECONDS = 2.0  # The fixed cost of saving the model and writing the report.


def hardware_for(plan: Plan) -> Hardware:
    settings = plan.settings
    return Hardware.choose(settings.device, plan.spec.precision if settings.precision == "auto" else settings.precision)


def training_module(plan: Plan, dataset: Dataset) -> TaskModule:
    return module_class(plan.task, plan.spec)(hardware_for(plan), plan.task, plan.spec, dataset, plan.settings)


def train(
    plan: Plan,
    dataset: Dataset,
    checkpoint: Path | None = None,
    callbacks: Sequence[Callback] = (),
    context: DistributedContext = SINGLE_PROCESS,
) -> TrainingResult:
    """Train the plan's network on the dataset, resuming from the file `checkpoint` if it exists."""
    module, recipe = training_module(plan, dataset), plan.recipe
    clock, network = Clock(), module.start_network()
    if outcome := module.solve(network):
        return TrainingResult(State(network, [], Progress(seconds=clock.seconds)), None, outcome)
    initial = module.validate_initial(network, recipe.valid_rows) if context.is_main else None
    with closing(ProgressCallback(recipe, plan.spec.preprocessor.work_unit, module.shown_metrics)) as progress:
        trainer = Trainer(network, module, recipe, checkpoint, context, [*callbacks, progress])
        return TrainingResult(trainer.run(plan.settings.checkpoint_every), initial)


def _started(plan: Plan, dataset: Dataset, candidate: Candidate) -> tuple[TaskModule, nn.Module]:
    module = training_module(replace(plan, spec=candidate.spec, settings=candidate.settings), dataset)
    return module, module.start_network()


def estimate(plan: Plan, dataset: Dataset, candidate: Candidate) -> TimeBudget:
    """Return a candidate's budget without reading any clock, so that a busy machine plans as an idle one does."""
    (module, network), context = _started(plan, dataset, candidate), current_context()
    speed = estimate_speed(network, module, candidate.recipe, candidate.spec.forward_seconds, context.size)
    limit = candidate.settings.budget(on_cpu=module.hardware.device.type == "cpu")
    return TimeBudget(
        candidate.settings, Speed(*context.all_max(speed.step, speed.valid_row)), limit, _USUAL_SETUP_SECONDS, 0.0
    )


def measure(plan: Plan, dataset: Dataset, candidate: Candidate, clock: Clock) -> TimeBudget:
    """Time a few training steps of a candidate. All processes get the slowest timings, and so the same schedule."""
    settings, context, timer = candidate.settings, current_context(), Clock()
    (module, network), building = _started(plan, dataset, candidate), timer.seconds
    probe_seconds = float(np.clip((settings.time or _SHORT_RUN_SECONDS) / 100, 0.3, _MAX_PROBE_SECONDS))
    speed = measure_speed(network, module, candidate.recipe, probe_seconds, context)
    saving = sum(parameter.nbytes for parameter in network.parameters()) / _SAVED_BYTES_PER_SECOND
    speed = speed.slowed_by(min(1.0, _COPIES_IN_A_CHECKPOINT * saving / settings.checkpoint_every))
    spent = clock.seconds + building + _FINISH_SECONDS + 2 * saving
    step, valid_row, spent = context.all_max(speed.step, speed.valid_row, spent)
    return TimeBudget(settings, Speed(step, valid_row), settings.time, spent, building)


def fit_to_budget(plan: Plan, dataset: Dataset, clock: Clock) -> Plan:
    """Return the plan with the network and the schedule that fit the time budget on this machine.

    Only `--time` lets a timing decide. Otherwise, the timing gives just the expected time that the plan shows.
    """
    size, timed = training_module(plan, dataset).size, partial(measure, plan, dataset, clock=clock)
    chosen, schedule = plan.spec.fit_to_budget(
        size, plan.settings, timed if plan.settings.time else partial(estimate, plan, dataset)
    )
    if not plan.settings.time and schedule.recipe.steps:
        schedule = replace(
            schedule, seconds=timed(chosen._replace(recipe=schedule.recipe)).speed.seconds(schedule.recipe)
        )
    return with_schedule(replace(plan, spec=chosen.spec, settings=chosen.settings), dataset, schedule)


def with_schedule(plan: Plan, dataset: Dataset, schedule: Schedule) -> Plan:
    """Return the plan with this schedule, and with the network and the schedule added to its facts."""
    module = training_module(plan, dataset)
    network = module.plan_facts()
    facts = {
        "recipe": asdict(schedule.recipe) | network.pop("recipe", {}),
        "epochs": round(module.size.epochs(schedule.recipe), 2),
        "estimated_seconds": round(schedule.seconds, 1),
    }
    return replace(plan, schedule=schedule, facts=plan.facts | facts | network)
