"""The state and I/O around training: the user's request, the checkpoint folder, resuming, and saving the result."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors.numpy import load_file

from addnorm.core.arrays import Array
from addnorm.core.config import Settings
from addnorm.core.errors import AddnormError, ConfigError, DataError, ModelError, WriteError
from addnorm.core.extras import require_libraries
from addnorm.core.files import write_text
from addnorm.core.libraries import torch
from addnorm.core.messages import Message, language, message
from addnorm.core.messages.storage import message_ids, with_messages
from addnorm.core.notices import collect, notify
from addnorm.core.progress import BRIEF, QUIET, inform, is_detailed, verbosity
from addnorm.data.io.read import Data, paths_in
from addnorm.methods.base import Method
from addnorm.model import Model
from addnorm.pipeline.choose import choose, make_source
from addnorm.pipeline.plan import Plan
from addnorm.pipeline.source import read_training_table
from addnorm.report import brief, pages
from addnorm.report.rendering import render
from addnorm.report.stored import keep_findings
from addnorm.report.views import pages_for
from addnorm.store import folder
from addnorm.store.checkpoint import CheckpointDir, SavedRun
from addnorm.store.sharing import shareable
from addnorm.tasks.problem.source import Source
from addnorm.train.budget import Clock
from addnorm.train.distributed import DistributedContext, current_context
from addnorm.train.hardware import Hardware, choose_device, explaining_training_memory, require_device, training_scope
from addnorm.train.protocol import Callback

if TYPE_CHECKING:
    from addnorm.train.run import Run
    from addnorm.train.state import State

_CHANGEABLE_ON_RESUME = ("device", "checkpoint_every", "lang", "report")
# The report's time limit for column importance, and again for word importance: a share of training time, and a minimum.
_REPORT_SHARE, _MIN_REPORT_SECONDS = 0.02, 1.0


def path_of(data: Data) -> str | None:
    return os.fspath(data) if isinstance(data, str | os.PathLike) else None


@dataclass(frozen=True)
class Request:
    """The arguments of one call of `fit` or `pretrain`."""

    data: Data
    given: Mapping[str, Any]  # The settings, as the user gave them.
    valid: Data = None
    out: Path | None = None
    resume: bool = False
    overwrite: bool = False
    verbose: int = BRIEF
    is_corpus: bool = False
    clock: Clock = field(default_factory=Clock)

    @property
    def command_words(self) -> list[str] | None:
        """The start of a command line for this request, or None if the data is in memory."""
        paths = paths_in(self.data)
        return paths and ["pretrain" if self.is_corpus else "fit", *paths]


@dataclass
class Attempt(Callback):
    """One attempt at a `Request`, new or resumed. Only the process of rank 0 has a checkpoint folder."""

    request: Request
    settings: Settings
    context: DistributedContext
    checkpoints: CheckpointDir | None
    saved: SavedRun | None
    arrays: dict[str, Array]  # The arrays of the saved plan.
    warnings: list[Message]  # Every notice so far.
    lock: ExitStack = field(default_factory=ExitStack)
    _state: State | None = None  # That of the training loop, once it has ended.

    @property
    def is_resumed(self) -> bool:
        return self.saved is not None

    @property
    def valid(self) -> Data:
        return self.saved.valid if self.saved and self.request.valid is None else self.request.valid

    @property
    def paths(self) -> list[str]:
        """The files and folders that the user named."""
        settings = self.settings
        named = (
            self.request.data,
            self.valid,
            self.request.out,
            settings.unlabelled,
            settings.words,
            settings.target_file,
            settings.valid_target_file,
        )
        return [path for data in named for path in paths_in(data) or []]

    @property
    def overwrite(self) -> bool:
        return self.request.overwrite or bool(self.saved and self.saved.overwrite)

    @property
    def state_file(self) -> Path | None:
        return self.checkpoints.state_file if self.checkpoints else None

    def read_data(self) -> Source:
        data, settings = self.request.data, self.settings
        table = None if self.request.is_corpus else read_training_table(data, settings)
        return make_source(data, table, self.valid, settings, on_cpu=None, clock=self.request.clock)

    def first_plan(self, source: Source) -> Plan:
        """Return the saved plan, or else a new one that is yet to be prepared. For a corpus, rank 0 runs first."""
        with self.context.main_first() if source.table is None else nullcontext():  # It fills the token cache.
            if self.saved and not self.saved.plan:
                from addnorm.pipeline.legacy import rebuild_plan

                with training_scope(choose_device(self.settings.device), is_resumed=True):  # It may train helpers.
                    return rebuild_plan(self.saved, source, self.run_of)
            if self.saved:
                return Plan.from_stored(self.saved, self.arrays, source, f"The checkpoint of {self.request.out}")
            earlier = len(self.warnings)
            problem, method = choose(source)
            return Plan(problem, method.set_up(problem), problem.facts, tuple(self.warnings[earlier:]))

    def run_of(self, method: Method[Any]) -> Run:
        from addnorm.train.run import Run

        hardware, seconds = hardware_for(method, self.settings), self.settings.checkpoint_every
        return Run(hardware, self.request.clock, self.state_file, seconds, self.context, [self])

    def check_data(self, plan: Plan) -> None:
        """Raise `DataError` if the processes of a distributed run have different data or settings."""
        if self.context.size > 1:
            stored = plan.method.to_plan()
            inputs = hashlib.sha256(json.dumps([stored["inputs"], stored.get("tokenizers")]).encode()).hexdigest()
            ours = [plan.fingerprint(), inputs, repr(replace(plan.settings, device="auto", lang=None))]
            if self.context.all_sum(self.context.broadcast(ours) != ours)[0]:
                raise DataError(message("run-processes-differ"))

    def save_plan(self, plan: Plan, run: Run) -> None:
        if self.checkpoints:
            stored, arrays = plan.to_stored()
            saved = SavedRun(
                settings=plan.settings.given(),
                schedule=stored.pop("schedule", {}),
                valid=path_of(self.valid),
                overwrite=self.overwrite,
                fingerprint=plan.fingerprint(),
                machine=(machine := _describe_machine(run)),
                messages=message_ids({"machine": machine}),
                plan=stored,
            )
            self.checkpoints.begin(saved, arrays)

    def show_plan(self, plan: Plan, run: Run) -> None:
        if self.saved and (machine := _describe_machine(run)) != self.saved.machine:
            notify(message("resume-other-machine", before=self.saved.machine, now=machine))
        shown = pages_for(plan.problem.task.name) if is_detailed() else brief
        inform(shown.plan({**plan.facts, "device": run.hardware.describe()}))

    def show_changes(self, before: Plan, after: Plan, run: Run) -> None:
        device = {"device": run.hardware.describe()}
        rows_of = pages.plan_rows if is_detailed() else brief.plan_rows
        inform(pages.plan_changes(rows_of(before.facts | device), rows_of(after.facts | device)))

    def started(self, step: int, steps: int) -> None:
        if self.saved:
            notify(message("resume-step", step=step, total=steps))

    def finished(self, state: State) -> None:
        self._state = state

    @contextmanager
    def keeping(self) -> Iterator[None]:
        """Write a checkpoint of the finished training if the block fails, so that `--resume` has only to save."""
        try:
            yield
        except BaseException as error:
            if not (self.state_file and self._state and self.state_file.parent.exists()):
                raise
            kept = "run-checkpoint-kept"
            with suppress(WriteError):
                self._state.save(self.state_file)
                kept = "run-training-kept"
            if isinstance(error, AddnormError) and self.state_file.exists():
                raise ModelError(message(kept, error=error.message)) from None
            raise

    def finish(self, model: Model) -> None:
        """Save the model, remove the checkpoints, and then examine the model for its report and its verdict."""
        report = self.checkpoints.out / folder.REPORT if self.checkpoints and self.settings.report else None
        if self.checkpoints:
            model.save(self.checkpoints.out, overwrite=self.overwrite)
            self.lock.close()
        if not (report or self.request.verbose == BRIEF):  # Only the brief output has a verdict.
            return
        seconds = max(_MIN_REPORT_SECONDS, _REPORT_SHARE * model.summary["training_seconds"]) if report else 0.0
        try:
            with collect(muted=True):
                model.findings = {**model.examine(seconds), "warnings": self.warnings}
            if report:
                keep_findings(report.parent, shareable(model.findings, model.local_paths), language())
                write_text(report, render(model, report.parent.resolve().name, model.findings))
        except Exception as error:  # A failed report must not stop the outcome from being shown.
            if report:
                notify(message("report-unwritten", error=error))


def hardware_for(method: Method[Any], settings: Settings) -> Hardware:
    return Hardware.choose(settings.device, method.precision if settings.precision == "auto" else settings.precision)


def _describe_machine(run: Run) -> Message:
    return message("join-comma", first=run.hardware.describe(), second=f"torch {torch.__version__}")


def _resumed_settings(saved: Settings, given: Mapping[str, Any]) -> Settings:
    """Return the settings for a resumed run. Reject changes to saved settings, except the few that may change."""
    now, names = Settings.of(given), [name for name, value in given.items() if value is not None]
    for name in names:
        was, asked = getattr(saved, name), getattr(now, name)
        if name == "time" and asked != was:
            notify(message("resume-keeps-steps"))
        elif name not in _CHANGEABLE_ON_RESUME and asked != was:
            id = "run-setting-added" if was is None else "run-setting-changed"
            raise ConfigError(message(id, name=name, was=repr(was), asked=repr(asked)))
    return replace(saved, **{name: getattr(now, name) for name in names if name in _CHANGEABLE_ON_RESUME})


def _check_destination(attempt: Attempt, checkpoints: CheckpointDir) -> None:
    out, nothing_to_resume = checkpoints.out, attempt.request.resume and not attempt.saved
    if nothing_to_resume and not attempt.overwrite and folder.is_model(out):
        raise ModelError(message("run-already-finished", path=out))
    folder.check_destination(out, attempt.overwrite)
    if nothing_to_resume:
        notify(message("resume-nothing", path=out))
    elif not (attempt.request.resume or attempt.overwrite) and checkpoints.plan_file.exists():
        raise ModelError(message("run-unfinished", folder=checkpoints.folder, path=out))


def _read_saved(
    checkpoints: CheckpointDir | None, context: DistributedContext
) -> tuple[SavedRun | None, dict[str, Array]]:
    """Read the unfinished run, if any, and broadcast it, because the processes may not share a file system."""
    saved = checkpoints.read() if checkpoints else None
    if not (shared := context.broadcast(saved and vars(saved))):
        return None, {}
    with context.broadcast_file(checkpoints.arrays_file if checkpoints else None) as file, folder.reading(str(file)):
        return SavedRun(**with_messages(shared, shared["messages"])), load_file(file) if file else {}


@contextmanager
def open_attempt(request: Request) -> Iterator[Attempt]:
    """Yield the `Attempt` for a request, with its output folder checked and locked. Only rank 0 prints or writes."""
    require_libraries("torch")
    settings, context = Settings.of(request.given), current_context()
    if request.resume and request.out is None:
        raise ConfigError(message("run-resume-without-out"))
    checkpoints = CheckpointDir(request.out) if request.out is not None and context.is_main else None
    saved, arrays = _read_saved(checkpoints if request.resume else None, context)
    with collect(muted=not context.is_main) as warnings, verbosity(request.verbose if context.is_main else QUIET):
        if saved:
            from addnorm.pipeline.legacy import saved_settings

            settings = _resumed_settings(saved_settings(saved), request.given)
        attempt = Attempt(request, settings, context, checkpoints, saved, arrays, warnings)
        with attempt.lock:
            if checkpoints:
                _check_destination(attempt, checkpoints)
                attempt.lock.enter_context(checkpoints.locked(attempt.is_resumed))
            require_device(settings.device)
            with explaining_training_memory("cpu", is_resumed=attempt.is_resumed):
                yield attempt
