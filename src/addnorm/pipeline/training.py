"""Training from a `Plan`, and the two steps before it: training components, and fitting the plan to the time budget."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from addnorm.config import DEFAULT_CPU_SECONDS, Settings
from addnorm.display.callback import ProgressCallback
from addnorm.inputs.base import Candidate
from addnorm.inputs.datasets import Dataset, LabelledDataset
from addnorm.inputs.mixed import MixedSpec
from addnorm.nn.mixed import FOLDS
from addnorm.pipeline.plan import Plan
from addnorm.progress import verbosity
from addnorm.tasks.modules import module_class
from addnorm.tasks.modules.base import TaskModule, TrainingResult
from addnorm.train.budget import Clock, Speed
from addnorm.train.distributed import SINGLE_PROCESS, DistributedContext, current_context
from addnorm.train.hardware import Hardware
from addnorm.train.loop import Trainer
from addnorm.train.protocol import Callback
from addnorm.train.schedule import Schedule, TimeBudget
from addnorm.train.speed import measure_speed

_SAVED_BYTES_PER_SECOND = 400e6
_COPIES_IN_A_CHECKPOINT = 4  # The weights, the best weights and AdamW's two moments.
_MAX_PROBE_SECONDS = 10.0  # The maximum seconds spent on timing training steps.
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
    network = module.start_network()
    initial = module.validate_initial(network, recipe.valid_rows) if context.is_main else None
    with closing(ProgressCallback(recipe, plan.spec.preprocessor.work_unit, module.shown_metrics)) as progress:
        trainer = Trainer(network, module, recipe, checkpoint, context, [*callbacks, progress])
        return TrainingResult(trainer.run(plan.settings.checkpoint_every), initial)


def fit_components(plan: Plan, dataset: Dataset) -> tuple[Plan, Dataset]:
    """Train the model whose logits the main network corrects, unless the plan has none or already holds its weights.

    The only such component is the tabular ensemble of a mixed model (text beside other columns). The ensemble is
    cross-fitted, so that the main network sees out-of-fold logits for its training rows.
    """
    spec, settings = plan.spec, plan.settings
    if not (isinstance(spec, MixedSpec) and isinstance(dataset, LabelledDataset)):
        return plan, dataset
    if spec.folds is None:
        folds = np.full(len(dataset.train.whole), -1)
        folds[dataset.train.rows] = np.random.default_rng(0).permutation(len(dataset.train.rows)) % FOLDS
        train_part, valid_part = (replace(part, encoded=part.encoded.arrays) for part in (dataset.train, dataset.valid))
        arrays = replace(dataset, train=train_part, valid=valid_part, folds=folds)
        table_settings = Settings(seed=settings.seed, device=settings.device, precision=settings.precision)
        table_plan = replace(plan, spec=spec.table, settings=table_settings)
        recipe = spec.table.candidate(training_module(table_plan, arrays).size, table_settings).recipe
        with verbosity(False):
            state = train(replace(table_plan, schedule=Schedule(recipe, 0.0)), arrays).state
        weights = {name: value.cpu().numpy() for name, value in state.network.state_dict().items()}
        spec = replace(spec, folds=folds, table_weights=weights, table_predictions=state.best_predictions.numpy())
    with_folds = replace(dataset.train, encoded=dataset.train.encoded._replace(folds=spec.folds))
    return replace(plan, spec=spec), replace(dataset, train=with_folds)


def measure(plan: Plan, dataset: Dataset, candidate: Candidate, clock: Clock) -> TimeBudget:
    """Time a few training steps of a candidate. All processes get the slowest timings, and so the same schedule."""
    settings, context, timer = candidate.settings, current_context(), Clock()
    module = training_module(replace(plan, spec=candidate.spec, settings=settings), dataset)
    network, building = module.start_network(), timer.seconds
    limit = settings.budget(on_cpu=module.hardware.device.type == "cpu")
    probe_seconds = float(np.clip((limit or DEFAULT_CPU_SECONDS) / 100, 0.3, _MAX_PROBE_SECONDS))
    speed = measure_speed(network, module, candidate.recipe, probe_seconds, context)
    saving = sum(parameter.nbytes for parameter in network.parameters()) / _SAVED_BYTES_PER_SECOND
    speed = speed.slowed_by(min(1.0, _COPIES_IN_A_CHECKPOINT * saving / settings.checkpoint_every))
    spent = clock.seconds + building + _FINISH_SECONDS + 2 * saving
    step, valid_row, spent = context.all_max(speed.step, speed.valid_row, spent)
    return TimeBudget(settings, Speed(step, valid_row), limit, spent, building)


def fit_to_budget(plan: Plan, dataset: Dataset, clock: Clock) -> Plan:
    """Return the plan with the network and the schedule that fit the time budget on this machine."""
    size = training_module(plan, dataset).size
    chosen, schedule = plan.spec.fit_to_budget(size, plan.settings, lambda one: measure(plan, dataset, one, clock))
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
