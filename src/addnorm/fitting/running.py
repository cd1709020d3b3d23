"""What surrounds any training run: its settings, its output folder, and going on after an interruption."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from addnorm.analysis.findings import Findings
from addnorm.config import Settings
from addnorm.display.callback import showing_progress
from addnorm.errors import ConfigError, DataError, ModelError
from addnorm.fitting.resuming import RunPlan, describe_machine, refuse_unfinished
from addnorm.fitting.schedule import Schedule
from addnorm.io.read import Data
from addnorm.model import Model
from addnorm.notices import collect, notify
from addnorm.report.page import render, write_page
from addnorm.store import folder
from addnorm.store.checkpoint import CheckpointDir
from addnorm.train.budget import Clock
from addnorm.train.distributed import current_context
from addnorm.train.hardware import Hardware, choose_device, training_scope
from addnorm.train.loop import Trainer
from addnorm.train.protocol import TrainingModule
from addnorm.train.recipe import Recipe
from addnorm.train.state import Progress, State

_REPORT_SHARE, _LEAST_REPORT_SECONDS = 0.02, 1.0  # Of the training time, for the columns and again for the words.


class Trained(NamedTuple):
    model: Model
    examine: Callable[[float], Findings]  # For the report, given the seconds that it may spend.


class _Helped(Exception):
    """The end of the job for a process that does not lead."""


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


def path_of(data: Data) -> str | None:
    return os.fspath(data) if isinstance(data, str | os.PathLike) else None


@dataclass(frozen=True)
class Attempt:
    """One go at a job: its first, or one that resumes the `earlier` plan."""

    job: Job
    settings: Settings
    run: CheckpointDir | None
    earlier: RunPlan | None

    @property
    def valid(self) -> Data:
        return self.earlier.valid if self.earlier and self.job.valid is None else self.job.valid

    @property
    def format(self) -> int:
        """The one that the run began in."""
        return self.earlier.format if self.earlier else folder.FORMAT

    def earlier_schedule(self, fingerprint: Callable[[], str], hardware: Hardware) -> Schedule | None:
        """That of the run to resume, if there is one. Refuses data that has changed."""
        if (context := current_context()).size > 1:
            ours = [fingerprint(), repr(replace(self.settings, device="auto", lang=None))]
            if context.all_sum(context.broadcast(ours) != ours)[0]:
                raise DataError(
                    "The data, the base or the settings differ between the processes. Give every machine the same "
                    "files, at the same paths, and the same flags."
                )
        if self.run and self.earlier:
            self.earlier.check(self.run, fingerprint(), hardware)
        return self.earlier.schedule if self.earlier else None

    def begin(self, schedule: Schedule, fingerprint: Callable[[], str], hardware: Hardware) -> Schedule:
        """Write down what a resumed run will need."""
        if self.run:
            valid, machine = path_of(self.valid), describe_machine(hardware)
            RunPlan(self.settings, valid, self.job.overwrite, schedule, fingerprint(), machine).write(self.run)
        return schedule

    def schedule(self, fingerprint: Callable[[], str], hardware: Hardware, plan: Callable[[], Schedule]) -> Schedule:
        return self.earlier_schedule(fingerprint, hardware) or self.begin(plan(), fingerprint, hardware)

    def train(
        self, network: nn.Module, lesson: TrainingModule, recipe: Recipe, unit: str, shown: Sequence[str]
    ) -> State:
        context = current_context()
        trainer = Trainer(network, lesson, recipe, lesson.hardware, self.run.state_file if self.run else None, context)
        start = trainer.state.progress.step
        if self.earlier:
            notify(f"Resuming from step {start:,} of {recipe.steps:,}.")
        with showing_progress(recipe, start, unit, shown, self.job.verbose) as callback:
            state = trainer.run(callback, self.settings.checkpoint_every)
        if not context.is_main:
            raise _Helped
        return state


def outcome(progress: Progress) -> dict[str, Any]:
    """What every summary says of the training."""
    return {
        "metrics": progress.best["metrics"],
        "best_step": progress.best["step"],
        "last_step": progress.step,
        "loss_curve": [[step, float(f"{loss:.4g}")] for step, loss in progress.curve],
        "training_seconds": round(progress.seconds, 1),
    }


def _leave_report(trained: Trained, out: Path, warnings: list[str]) -> None:
    seconds = max(_LEAST_REPORT_SECONDS, _REPORT_SHARE * trained.model.summary["training_seconds"])
    try:
        with collect(muted=True):
            found = {**trained.examine(seconds), "warnings": warnings}
        write_page(render(trained.model, out.resolve().name, found), out / folder.REPORT)
    except Exception as error:  # The summary must still be shown.
        notify(f"The model is saved, but its report is not: {error}")


def help_with_job(job: Job, train: Callable[[Attempt], Trained]) -> None:
    """What the other processes do while the leader is in `run_job`. They show nothing and write nothing."""
    saved = current_context().broadcast(None)
    earlier = RunPlan.of(saved) if saved else None
    with collect(muted=True), suppress(_Helped):
        settings = earlier.settings_for(job.given) if earlier else Settings.of(job.given)
        with training_scope(choose_device(settings.device)):
            train(Attempt(replace(job, verbose=False), settings, None, earlier))


def run_job(job: Job, train: Callable[[Attempt], Trained]) -> Model:
    settings = Settings.of(job.given)
    run = CheckpointDir(job.out) if job.out is not None else None
    if job.resume and run is None:
        raise ConfigError("resume=True needs out=, the folder that the interrupted run was writing.")
    earlier = RunPlan.read(run) if run and job.resume else None
    overwrite = job.overwrite or bool(earlier and earlier.overwrite)
    with collect() as warnings:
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
        with run.held() if run else nullcontext(), training_scope(choose_device(settings.device)):
            current_context().broadcast(run.read_plan() if run and earlier else None)
            trained = train(Attempt(job, settings, run, earlier))
            if run:
                trained.model.save(run.out, overwrite=overwrite)
        if run and settings.report:
            _leave_report(trained, run.out, warnings)
    return trained.model
