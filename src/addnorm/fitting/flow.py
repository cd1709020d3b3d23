"""Survey, prepare, plan, train, score, save."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from addnorm.config import Settings
from addnorm.data.read import Data, read_table
from addnorm.display import pages
from addnorm.display.progress import watching
from addnorm.display.screen import log
from addnorm.errors import ConfigError, ModelError
from addnorm.files import PathLike, user_path
from addnorm.fitting.command import repeat_command
from addnorm.fitting.preparation import Baseline, prepare_lesson, prepare_network, run_baselines
from addnorm.fitting.resuming import RunPlan, describe_machine, fingerprint, refuse_unfinished
from addnorm.fitting.schedule import Schedule, plan_schedule
from addnorm.model import Model
from addnorm.notices import collect, notify
from addnorm.store import folder
from addnorm.store.run import Run
from addnorm.tasks.lesson import RowLesson
from addnorm.tasks.survey import Survey, survey
from addnorm.train.budget import Clock
from addnorm.train.hardware import Hardware, choose_device
from addnorm.train.loop import Trainer
from addnorm.train.state import State


@dataclass(frozen=True, kw_only=True)
class Job:
    data: Data
    given: Mapping[str, Any]  # The settings, as the user gave them.
    valid: Data = None
    out: Path | None = None
    resume: bool = False
    overwrite: bool = False
    verbose: bool = True
    clock: Clock = field(default_factory=Clock)


def _path_of(data: Data) -> str | None:
    return os.fspath(data) if isinstance(data, str | os.PathLike) else None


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
    scores: dict[str, Any] = {
        baseline.name: {
            "description": baseline.description,
            "metrics": task.score(baseline.predictions[: len(truth)], truth),
        }
        for baseline in baselines
    }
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


def _train(job: Job, settings: Settings, run: Run | None, earlier: RunPlan | None) -> Model:
    valid = earlier.valid if earlier and job.valid is None else job.valid
    found = survey(read_table(job.data, settings, [settings.target] if settings.target else []), settings, valid)
    lesson = prepare_lesson(found, settings, job.clock)
    if run and earlier:
        earlier.check(run, found, lesson)
    network = prepare_network(lesson, settings)
    baselines = run_baselines(found, settings)  # Before the schedule, so that the budget knows what they took.
    schedule = earlier.schedule if earlier else plan_schedule(network, lesson, settings, job.clock)
    if run and not earlier:
        digest = fingerprint(found, lesson)
        RunPlan(settings, _path_of(valid), job.overwrite, schedule, digest, describe_machine(lesson)).write(run)

    recipe = schedule.recipe
    trainer = Trainer(network, lesson, recipe, lesson.hardware, run.state_file if run else None)
    plan = _plan(found, lesson, settings, schedule, trainer.order.steps_per_epoch)
    start = trainer.state.progress.step
    if job.verbose:
        log(pages.plan(plan))
    if earlier:
        notify(f"Resuming from step {start:,} of {recipe.steps:,}.")
    with watching(recipe, start, lesson.inputs.work_unit, lesson.task.headline, job.verbose) as watcher:
        state = trainer.run(watcher, settings.checkpoint_every)

    data = _path_of(job.data)
    command = data and repeat_command(data, _path_of(valid), found.task.target, settings, recipe, len(found.valid.rows))
    summary = {**plan, **_results(lesson, state, baselines), "command": command}
    return Model(lesson.task, lesson.inputs, network, summary, state.progress.history)


def run_job(job: Job) -> Model:
    settings = Settings.of(job.given)
    run = Run(job.out) if job.out is not None else None
    if job.resume and run is None:
        raise ConfigError("resume=True needs out=, the folder that the interrupted run was writing.")
    earlier = RunPlan.read(run) if run and job.resume else None
    overwrite = job.overwrite or bool(earlier and earlier.overwrite)
    with collect():
        if earlier:
            settings = earlier.settings_for(job.given)
        if run:
            if job.resume and not earlier and not overwrite and folder.is_model(run.out):
                raise ModelError(
                    f"{run.out} holds a finished model, and there is no unfinished run to resume. Use it as it is, "
                    "or train again with --overwrite."
                )
            folder.check_destination(run.out, overwrite)
            if job.resume and not earlier:
                notify(f"There is no unfinished run for {run.out}, so training starts from the beginning.")
            elif not (job.resume or overwrite):
                refuse_unfinished(run)
        with run.held() if run else nullcontext(), Hardware(choose_device(settings.device)).borrowed():
            model = _train(job, settings, run, earlier)
            if run:
                model.save(run.out, overwrite=overwrite)
    return model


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
    model = run_job(job)
    if verbose:
        log(pages.summary(model.summary))
    return model
