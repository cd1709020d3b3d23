"""What a run records when it starts, and the checks that a resumed run is the same one."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import torch

from addnorm.config import Settings
from addnorm.errors import ConfigError, DataError, ModelError
from addnorm.fitting.schedule import Schedule
from addnorm.notices import notify
from addnorm.store.checkpoint import CheckpointDir
from addnorm.store.folder import FORMAT, reading
from addnorm.tasks.lesson import TaskLesson
from addnorm.tasks.survey import Survey
from addnorm.train.hardware import Hardware
from addnorm.train.recipe import Recipe

_FREE_TO_CHANGE = ("device", "checkpoint_every", "lang", "report")


def fingerprint(found: Survey, lesson: TaskLesson) -> str:
    """A hash of all that training reads: the cells, the split, the preprocessing and the vocabulary."""
    codec = [asdict(lesson.task), lesson.inputs.to_json(), lesson.inputs.tokenizer_text()]
    digest = hashlib.sha256(json.dumps(codec, sort_keys=True).encode())
    for part in (found.train, found.valid):
        table = part.table
        for name in (found.task.target, *found.inputs):
            digest.update(table.strings(name).to_frame().write_csv().encode())
    return digest.hexdigest()


@dataclass(frozen=True)
class RunPlan:
    settings: Settings
    valid: str | None
    overwrite: bool
    schedule: Schedule
    fingerprint: str
    machine: str
    format: int = FORMAT

    def write(self, run: CheckpointDir) -> None:
        run.begin({**asdict(self), "settings": self.settings.given()})

    @classmethod
    def read(cls, run: CheckpointDir) -> Self | None:
        saved = run.read_plan()
        with reading(run.plan_file):
            return None if saved is None else cls.of(saved)

    @classmethod
    def of(cls, saved: Mapping[str, Any]) -> Self:
        schedule = Schedule(Recipe(**saved["schedule"]["recipe"]), saved["schedule"]["seconds"])
        plain = {name: saved[name] for name in ("valid", "overwrite", "fingerprint", "machine", "format")}
        return cls(settings=Settings.of(saved["settings"]), schedule=schedule, **plain)

    def settings_for(self, given: Mapping[str, Any]) -> Settings:
        """The saved settings. Those given again must agree with them."""
        now = Settings.of(given)
        names = [name for name, value in given.items() if value is not None]
        for name in names:
            was, asked = getattr(self.settings, name), getattr(now, name)
            if name == "time" and asked != was:
                notify("A resumed run keeps the steps that it began with, so the new --time has no effect.")
            elif name not in _FREE_TO_CHANGE and asked != was:
                raise ConfigError(
                    f"The run began with {name} {'unset' if was is None else repr(was)}, not {asked!r}. Leave that "
                    "setting out to resume, or start again with --overwrite in place of --resume."
                )
        return replace(self.settings, **{name: getattr(now, name) for name in names if name in _FREE_TO_CHANGE})

    def check(self, run: CheckpointDir, fingerprint: str, hardware: Hardware) -> None:
        if fingerprint != self.fingerprint:
            raise DataError(
                f"The data or the vocabulary differs from what {run.folder} began with. Restore it, or start again "
                "with --overwrite in place of --resume."
            )
        if (machine := describe_machine(hardware)) != self.machine:
            notify(f"The run began on {self.machine} and goes on with {machine}; the weights may differ slightly.")


def describe_machine(hardware: Hardware) -> str:
    return f"{hardware.describe()}, torch {torch.__version__}"


def refuse_unfinished(run: CheckpointDir) -> None:
    if run.plan_file.exists():
        raise ModelError(
            f"{run.folder} holds an unfinished run for {run.out}. Add --resume to go on with it, or --overwrite to "
            "start again."
        )
