"""The folder of an unfinished run: its plan in `run.json`, and its latest state."""

import glob
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from addnorm.errors import ModelError, ProcessLost
from addnorm.store.folder import read_versioned, run_folder, write_versioned


@dataclass(frozen=True)
class CheckpointDir:
    out: Path

    @property
    def folder(self) -> Path:
        return run_folder(self.out.resolve() if self.out.name in ("", "..") else self.out)

    @property
    def plan_file(self) -> Path:
        return self.folder / "run.json"

    @property
    def state_file(self) -> Path:
        return self.folder / "state.safetensors"

    def read_plan(self) -> dict[str, Any] | None:
        return read_versioned(self.plan_file) if self.plan_file.is_file() else None

    def begin(self, plan: Mapping[str, Any]) -> None:
        """Forget any earlier run for the same folder."""
        self.state_file.unlink(missing_ok=True)
        write_versioned(self.plan_file, plan)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other processes out. The folder stays behind only if there is something to resume."""
        lock = FileLock(self.folder / "lock", timeout=0)
        if self.folder.exists() and not self._is_ours():
            raise ModelError(
                f"{self.folder} is in the way of this run's checkpoints. Move it, or choose another --out."
            )
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise ModelError(f"Another process is training into {self.out}. Wait, or choose another --out.") from None
        resumable = False
        try:
            for leftover in self.folder.glob(".*"):  # These, and the drafts, are of writes that a crash cut short.
                leftover.unlink()
            for draft in self.out.resolve().parent.glob(f".{glob.escape(self.out.resolve().name)}.????????.draft"):
                shutil.rmtree(draft, ignore_errors=True)
            yield
        except BaseException as error:
            was_stopped = isinstance(error, KeyboardInterrupt | ProcessLost)
            resumable = self.state_file.exists() or (was_stopped and self.plan_file.exists())
            raise
        finally:
            lock.release()
            if not resumable:
                shutil.rmtree(self.folder, ignore_errors=True)

    def _is_ours(self) -> bool:
        ours = ("lock", self.plan_file.name, self.state_file.name)
        return self.folder.is_dir() and all(
            item.name in ours or (item.name.startswith(".") and item.is_file()) for item in self.folder.iterdir()
        )
