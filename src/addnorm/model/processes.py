"""Sharing `predict` among the processes that torchrun starts on one machine. Nothing here imports torch.

Every process reads all the chunks, and they take turns to predict one. The main process, of rank 0, writes the output.
Each of the others posts it one letter at a time: a file with a line of JSON, and then any predictions as Arrow data.
The letters lie in the private folder that torchrun makes for the run. If a process dies, torchrun stops the others.
"""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from addnorm.core.errors import AddnormError, ConfigError, DataError, ProcessLost
from addnorm.core.files import writing
from addnorm.core.messages import Message, message
from addnorm.core.messages.storage import message_ids, with_messages
from addnorm.core.notices import collect
from addnorm.core.progress import QUIET, verbosity
from addnorm.train.distributed import torchrun_size

Prediction = tuple[pl.DataFrame, list[Message]]  # A chunk's columns, and the notices about it.

_POLL_SECONDS = 0.005


@dataclass(frozen=True)
class Processes:
    rank: int = 0
    size: int = 1
    folder: Path = Path()
    launcher: int = field(default_factory=os.getppid)

    @classmethod
    def current(cls) -> "Processes":
        if (size := torchrun_size()) == 1:
            return ALONE
        error_file = os.environ.get("TORCHELASTIC_ERROR_FILE")  # It is FOLDER/RANK/error.json.
        if not error_file or os.environ.get("LOCAL_WORLD_SIZE") != str(size):
            raise ConfigError(message("predict-on-one-machine"))
        return cls(int(os.environ["LOCAL_RANK"]), size, Path(error_file).parents[1])

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def _letter(self, rank: int) -> Path:
        return self.folder / f"predictions-{rank}"

    def _wait_until(self, is_ready: Callable[[], bool]) -> None:
        while not is_ready():
            if os.getppid() != self.launcher:  # With torchrun gone, nothing would stop this process.
                raise ProcessLost(message("run-process-lost"))
            time.sleep(_POLL_SECONDS)

    def _post(self, content: dict[str, Any], columns: pl.DataFrame | None = None) -> None:
        letter = self._letter(self.rank)
        self._wait_until(lambda: not letter.exists())
        line = json.dumps([content, message_ids(content)]).encode() + b"\n"
        with writing(letter):
            draft = letter.with_suffix(".draft")
            draft.write_bytes(line if columns is None else line + columns.write_ipc(None).getvalue())
            draft.replace(letter)

    def _receive(self, rank: int, chunk: list[int] | None) -> tuple[dict[str, Any], bytes]:
        """Return a process's next letter, which must be about the chunk of this number and length, or else its last."""
        self._wait_until((letter := self._letter(rank)).exists)
        line, _, columns = letter.read_bytes().partition(b"\n")
        letter.unlink()
        if "error" in (content := with_messages(*json.loads(line))):
            raise AddnormError(content["error"])
        if content.get("chunk") != chunk:
            raise DataError(message("files-changed"))
        return content, columns

    def share(self, number: int, rows: int, predict: Callable[[], Prediction]) -> Prediction | None:
        """Predict the chunk of this number if it is this process's turn. Only the main process gets the result."""
        if self.is_main and (rank := number % self.size):
            content, columns = self._receive(rank, [number, rows])
            return pl.read_ipc(columns), content["notices"]
        if self.is_main:
            return predict()
        if number % self.size == self.rank:
            found, notices = predict()
            self._post({"chunk": [number, rows], "notices": notices}, found)
        return None

    def finish(self) -> None:
        """Let the main process go on only once all the others have succeeded."""
        if not self.is_main:
            self._post({})
        for rank in range(1, self.size) if self.is_main else []:
            self._receive(rank, None)

    @contextmanager
    def speaking_as_one(self) -> Iterator[None]:
        """Leave it to the main process to show the block's progress, its notices and any bad input."""
        if self.is_main:
            yield
            return
        try:
            with collect(muted=True), verbosity(QUIET):
                yield
        except AddnormError as error:
            self._post({"error": error.message})


ALONE = Processes()
