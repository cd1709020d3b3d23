"""Survey, prepare, plan, train, score, save."""

from dataclasses import asdict
from typing import Any

from addnorm.config import Settings
from addnorm.data.read import Data, read_table
from addnorm.display import pages
from addnorm.display.progress import watching
from addnorm.display.screen import log
from addnorm.files import PathLike, user_path
from addnorm.fitting.command import repeat_command
from addnorm.fitting.preparation import Baseline, prepare_lesson, prepare_network, run_baselines
from addnorm.fitting.resuming import RunPlan, describe_machine, fingerprint
from addnorm.fitting.running import Job, path_of, run_job
from addnorm.fitting.schedule import Schedule, full_recipe, plan_schedule
from addnorm.model import Model
from addnorm.model.labelled import LabelledModel
from addnorm.notices import notify
from addnorm.store.run import Run
from addnorm.tasks.lesson import RowLesson
from addnorm.tasks.survey import Survey, survey
from addnorm.train.loop import Trainer
from addnorm.train.state import State


def _plan(found: Survey, lesson: RowLesson, settings: Settings, schedule: Schedule, per_epoch: int) -> dict[str, Any]:
    layers = lesson.inputs.to_json()["network"].get("layers")
    return {
        **found.to_json(),
        "network": lesson.inputs.describe(),
        "device": lesson.hardware.describe(),
        "recipe": {**asdict(schedule.recipe), **({"layers": layers, "freeze": settings.freeze or 0} if layers else {})},
        "epochs": round(schedule.recipe.steps / per_epoch, 2),
        "estimated_seconds": round(schedule.seconds, 1),
    }


def _results(lesson: RowLesson, state: State, baselines: list[Baseline]) -> dict[str, Any]:
    task, predictions, best = lesson.task, state.best_predictions.numpy(), state.progress.best
    truth = lesson.valid_truth(len(predictions))
    scores = {baseline.name: baseline.scored(task, truth) for baseline in baselines}
    ours = task.error(best["metrics"])
    return {
        "metrics": best["metrics"],
        **task.details(predictions, truth),
        "baselines": scores,
        "headline": task.headline,
        "not_beaten": [name for name, score in scores.items() if task.error(score["metrics"]) <= ours],
        "best_step": best["step"],
        "last_step": state.progress.step,
        "training_seconds": round(state.progress.seconds, 1),
    }


def train_on_rows(job: Job, settings: Settings, run: Run | None, earlier: RunPlan | None) -> Model:
    valid = earlier.valid if earlier and job.valid is None else job.valid
    found = survey(read_table(job.data, settings, [settings.target] if settings.target else []), settings, valid)
    lesson = prepare_lesson(found, settings, job.clock)
    if run and earlier:
        earlier.check(run, fingerprint(found, lesson), lesson.hardware)
    network = prepare_network(lesson, settings)
    baselines = run_baselines(found, settings)  # Before the schedule, so that the budget knows what they took.
    full = full_recipe(lesson, lesson.defaults, settings)
    schedule = earlier.schedule if earlier else plan_schedule(network, lesson, full, settings, job.clock)
    if run and not earlier:
        digest = fingerprint(found, lesson)
        RunPlan(settings, path_of(valid), job.overwrite, schedule, digest, describe_machine(lesson.hardware)).write(run)

    recipe = schedule.recipe
    trainer = Trainer(network, lesson, recipe, lesson.hardware, run.state_file if run else None)
    plan = _plan(found, lesson, settings, schedule, trainer.order.steps_per_epoch)
    start = trainer.state.progress.step
    if job.verbose:
        log(pages.plan(plan))
    if earlier:
        notify(f"Resuming from step {start:,} of {recipe.steps:,}.")
    with watching(recipe, start, lesson.inputs.work_unit, [lesson.task.headline], job.verbose) as watcher:
        state = trainer.run(watcher, settings.checkpoint_every)

    data = path_of(job.data)
    resolved = {"target": found.task.target, **settings.given(), "steps": recipe.steps}
    if recipe.valid_rows < len(found.valid.rows):
        resolved["valid_rows"] = recipe.valid_rows
    command = data and repeat_command(["fit", data], path_of(valid), resolved)
    summary = {**plan, **_results(lesson, state, baselines), "command": command}
    return LabelledModel(lesson.task, lesson.inputs, network, summary, state.progress.history)


def fit(
    data: Data,
    target: str | None = None,
    *,
    out: PathLike | None = None,
    valid: Data = None,
    resume: bool = False,
    overwrite: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Model:
    """Train a model that predicts the column `target` from the others.

    `data` and `valid` are paths, or pandas or Polars frames. With `out`, the model is saved there, and a run that
    is interrupted can go on with `resume=True`. `settings` are the command line's, with `_` for `-`:
    `time="10m"`, `base="..."`, `ignore=["id"]`, `types={"zip": "category"}`. docs/reference.md lists them.
    """
    folder_path = None if out is None else user_path(out)
    given = {"target": target, **settings}
    job = Job(data=data, given=given, valid=valid, out=folder_path, resume=resume, overwrite=overwrite, verbose=verbose)
    model = run_job(job, train_on_rows)
    if verbose:
        log(pages.summary(model.summary))
    return model
