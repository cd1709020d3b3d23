"""What surrounds any training run: its settings, its output folder, and going on after an interruption."""

import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from addnorm.config import Settings
from addnorm.data.read import Data
from addnorm.errors import ConfigError, ModelError
from addnorm.fitting.resuming import RunPlan, refuse_unfinished
from addnorm.model import Model
from addnorm.notices import collect, notify
from addnorm.store import folder
from addnorm.store.run import Run
from addnorm.train.budget import Clock
from addnorm.train.hardware import borrowed, choose_device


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


def run_job(job: Job, train: Callable[[Job, Settings, Run | None, RunPlan | None], Model]) -> Model:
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
        with run.held() if run else nullcontext(), borrowed(choose_device(settings.device)):
            model = train(job, settings, run, earlier)
            if run:
                model.save(run.out, overwrite=overwrite)
    return model
