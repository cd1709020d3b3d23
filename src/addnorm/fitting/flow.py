"""Survey, prepare, plan, train, score, save."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import nn

from addnorm.analysis.findings import Findings, examine_rows
from addnorm.config import Settings
from addnorm.display import pages
from addnorm.display.language import speaking
from addnorm.files import PathLike, user_path
from addnorm.fitting.command import repeat_command
from addnorm.fitting.growing import grow
from addnorm.fitting.planner import base_shape, plan_fine_tuning
from addnorm.fitting.preparation import prepare_lesson, prepare_network, run_baselines, usual_quality
from addnorm.fitting.resuming import fingerprint
from addnorm.fitting.running import Attempt, Job, Trained, outcome, path_of, run_job
from addnorm.fitting.schedule import Schedule, TimeBudget, full_recipe, lasting, plan_schedule
from addnorm.fitting.translating import train_on_pairs
from addnorm.io.read import Data
from addnorm.io.table import Table
from addnorm.model import Model
from addnorm.model.labelled import LabelledModel
from addnorm.store.folder import FIRST_WITH_ENSEMBLES, FIRST_WITH_MIXED
from addnorm.tasks.base import Array, Baseline, Task
from addnorm.tasks.ensemble_lesson import EnsembleLesson
from addnorm.tasks.lesson import TaskLesson
from addnorm.tasks.shortcuts import quality_of
from addnorm.tasks.survey import Survey, survey
from addnorm.tasks.translation.sides import read_training_table, why_translate
from addnorm.terminal import log
from addnorm.train.budget import Clock
from addnorm.train.distributed import current_context
from addnorm.train.state import State


def _plan(found: Survey, lesson: TaskLesson, settings: Settings, schedule: Schedule) -> dict[str, Any]:
    facts = schedule.to_json(lesson)
    if layers := lesson.inputs.to_json()["network"].get("layers"):
        facts["recipe"] |= {"layers": layers, "freeze": settings.freeze or 0}
    if config := base_shape(lesson):
        facts |= {"quality": quality_of(config, layers, settings.freeze or 0), "base_layers": config.layers}
    if isinstance(lesson, EnsembleLesson) and lesson.scouts < lesson.members:
        facts["scouts"] = lesson.scouts
    return {**found.to_json(), "network": lesson.inputs.describe(), **facts}


def _results(
    lesson: TaskLesson, predictions: Array, state: State, baselines: list[Baseline]
) -> tuple[Task, dict[str, Any]]:
    """The task as the validation tunes it, and the scores."""
    truth = lesson.valid_truth(len(predictions))
    task, best = lesson.task.tuned(predictions, truth), state.progress.best
    scores = {baseline.name: baseline.scored(task, truth) for baseline in baselines}
    error = task.error if lesson.headline == task.headline else lambda metrics: -metrics[lesson.headline]
    return task, {
        **outcome(state.progress),
        **task.details(predictions, truth),
        "baselines": scores,
        "headline": lesson.headline,
        "not_beaten": [name for name, score in scores.items() if error(score["metrics"]) <= error(best["metrics"])],
    }


def _plan_run(lesson: TaskLesson, settings: Settings, clock: Clock) -> tuple[Settings, TaskLesson, nn.Module, Schedule]:
    """Fit the network and the schedule to this machine. The settings come back with the choices spelt out."""
    if config := base_shape(lesson):
        choice, network, allowance = plan_fine_tuning(lesson, config, settings, usual_quality(settings), clock)
        return choice.settings, choice.lesson, network, plan_schedule(allowance, choice.full, choice.lesson.defaults)
    network, full = prepare_network(lesson, settings), full_recipe(lesson, lesson.defaults, settings)
    if isinstance(lesson, EnsembleLesson) and settings.time:
        members, steps = grow(lesson, full, TimeBudget.measure(network, lesson, full, settings, clock))
        if members != lesson.members:
            settings, lesson = replace(settings, members=members), lesson.with_members(members)
            network = prepare_network(lesson, settings)
        full = lasting(full, steps, lesson.defaults, settings)
    allowance = TimeBudget.measure(network, lesson, full, settings, clock)
    return settings, lesson, network, plan_schedule(allowance, full, lesson.defaults)


def _train_on_rows(attempt: Attempt, table: Table) -> Trained:
    job, settings = attempt.job, attempt.settings
    is_older = attempt.format < FIRST_WITH_ENSEMBLES
    found = survey(table, settings, attempt.valid, attempt.format, "best" if is_older else usual_quality(settings))
    if is_older and not found.is_text:
        settings = replace(settings, norm=settings.norm or "none")  # Which asks for the plain MLP that it began with.
    elif is_older and found.base:
        settings = replace(settings, quality="best")
    lesson = prepare_lesson(found, settings, job.clock)
    # First, so that the budget knows what they took.
    baselines = run_baselines(found, lesson, settings) if current_context().is_main else []
    if schedule := attempt.earlier_schedule(lambda: fingerprint(found, lesson), lesson.hardware):
        network = prepare_network(lesson, settings)
    else:
        settings, lesson, network, schedule = _plan_run(lesson, settings, job.clock)
        attempt = replace(attempt, settings=settings)
        attempt.begin(schedule, lambda: fingerprint(found, lesson), lesson.hardware)

    recipe, plan = schedule.recipe, _plan(found, lesson, settings, schedule)
    if job.verbose:
        log(pages.plan(plan))
    state = attempt.train(network, lesson, recipe, lesson.inputs.work_unit, [lesson.headline])

    data = path_of(job.data)
    resolved = {"target": found.task.target, **settings.given(), "steps": recipe.steps}
    if recipe.valid_rows < len(found.valid.rows):
        resolved["valid_rows"] = recipe.valid_rows
    if settings.epochs and isinstance(lesson, EnsembleLesson):
        resolved["batch_size"] = recipe.batch_size
    command = data and repeat_command(["fit", data], path_of(attempt.valid), resolved)
    predictions = lesson.restored(state.best_predictions.numpy(), recipe.valid_rows)
    task, results = _results(lesson, predictions, state, baselines)
    model = LabelledModel(task, lesson.inputs, network, {**plan, **results, "command": command}, state.progress.history)

    def examine(seconds: float) -> Findings:
        rows = found.valid.whole.take(found.valid.rows[: recipe.valid_rows])
        return examine_rows(model.predictor, rows, predictions, lesson.headline, baselines, seconds)

    return Trained(model, examine)


def train_on_table(attempt: Attempt) -> Trained:
    table = read_training_table(attempt.job.data, attempt.settings)
    reason = why_translate(table, attempt.settings, by_form=attempt.format >= FIRST_WITH_MIXED)
    return train_on_pairs(attempt, table, reason) if reason else _train_on_rows(attempt, table)


def fit(
    data: Data,
    target: str | Sequence[str] | None = None,
    *,
    out: PathLike | None = None,
    valid: Data = None,
    resume: bool = False,
    overwrite: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Model:
    """Train a model that predicts the column `target` from the others. Several targets must each be 0 or 1.

    `data` and `valid` are paths, or pandas or Polars frames. With `out`, the model is saved there, and a run that
    is interrupted can go on with `resume=True`. `settings` are the command line's, with `_` for `-`:
    `time="10m"`, `base="..."`, `ignore=["id"]`, `types={"zip": "category"}`. docs/reference.md lists them.
    """
    folder_path = None if out is None else user_path(out)
    given = {"target": target, **settings}
    job = Job(data=data, given=given, valid=valid, out=folder_path, resume=resume, overwrite=overwrite, verbose=verbose)
    with speaking(settings.get("lang")):
        model = run_job(job, train_on_table)
        if verbose:
            log(pages.summary(model.summary))
    return model
