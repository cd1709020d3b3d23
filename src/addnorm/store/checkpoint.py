"""The folder of an unfinished run: its plan in `run.json`, and its latest state."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from numpy.typing import NDArray
from safetensors.numpy import save

from addnorm.core.config import Settings
from addnorm.core.errors import ModelError, ProcessLost
from addnorm.core.files import atomic_write, writing
from addnorm.core.messages import message
from addnorm.core.stored import DamagedFile, parse
from addnorm.store.folder import FORMAT, PLAN_ARRAYS, read_versioned, reading, run_folder, write_versioned
from addnorm.train.schedule import Schedule


@dataclass(frozen=True, kw_only=True)
class SavedRun:
    """The content of `run.json`."""

    format: int = FORMAT
    settings: dict[str, Any]
    schedule: dict[str, Any]  # Empty for a method that takes no steps.
    valid: str | None  # The path of the validation file.
    overwrite: bool
    fingerprint: str
    machine: str
    messages: Any = None  # The message id of `machine`. The plan holds the ids of its own messages.
    plan: dict[str, Any] = field(
        default_factory=dict
    )  # Every other decision. `pipeline.legacy` rebuilds a missing one.
    plan_hash: str | None = None  # `CheckpointDir.begin` sets this hash, so that an edited plan is never used.


def _hash(plan: dict[str, Any]) -> str | None:
    return hashlib.sha256(json.dumps(plan).encode()).hexdigest() if plan else None


@dataclass(frozen=True)
class CheckpointDir:
    """The checkpoint folder of the run that writes the model folder `out`."""

    out: Path

    @property
    def folder(self) -> Path:
        return run_folder(self.out.resolve() if self.out.name in ("", "..") else self.out)

    @property
    def plan_file(self) -> Path:
        return self.folder / "run.json"

    @property
    def arrays_file(self) -> Path:
        return self.folder / PLAN_ARRAYS

    @property
    def state_file(self) -> Path:
        return self.folder / "state.safetensors"

    def read(self) -> SavedRun | None:
        if not self.plan_file.is_file():
            return None
        with reading(self.plan_file):
            saved = parse(read_versioned(self.plan_file), SavedRun)
            Settings.of(saved.settings)
            if saved.schedule:
                parse(saved.schedule, Schedule)
            if saved.plan_hash != _hash(saved.plan):
                raise DamagedFile(message("stored-plan-changed"))
        return saved

    def begin(self, run: SavedRun, arrays: dict[str, NDArray[Any]]) -> None:
        """Replace any earlier run with a new plan. `run.json` is written last, so a partial plan is never read."""
        self.state_file.unlink(missing_ok=True)
        self.plan_file.unlink(missing_ok=True)
        with atomic_write(self.arrays_file) as draft:
            draft.write_bytes(save(arrays))
        write_versioned(self.plan_file, {**vars(run), "plan_hash": _hash(run.plan)})

    @contextmanager
    def locked(self, is_resumed: bool = False) -> Iterator[None]:
        """Lock the folder against other processes. On exit, delete the folder unless the run can be resumed."""
        lock = FileLock(self.folder / "lock", timeout=0)
        if self.folder.exists() and not self._is_ours():
            raise ModelError(message("run-folder-in-the-way", folder=self.folder))
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise ModelError(message("run-locked", path=self.out)) from None
        resumable = False
        try:
            for leftover in self.folder.glob(".*"):  # Hidden files and drafts are left by interrupted writes.
                shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
            yield
        except BaseException as error:
            keeps_plan = is_resumed or isinstance(error, KeyboardInterrupt | ProcessLost)
            resumable = self.state_file.exists() or (keeps_plan and self.plan_file.exists())
            raise
        finally:
            lock.release()
            if not resumable:
                shutil.rmtree(self.folder, ignore_errors=True)

    def _is_ours(self) -> bool:
        ours = ("lock", self.plan_file.name, self.arrays_file.name, self.state_file.name)
        return self.folder.is_dir() and all(
            item.name in ours or (item.name.startswith(".") and (item.is_file() or item.suffix == ".draft"))
            for item in self.folder.iterdir()
        )
