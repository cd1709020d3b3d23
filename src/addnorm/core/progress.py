"""Progress on stderr: a bar on a terminal, and otherwise a plain line at intervals."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING

from addnorm.core.messages import lookup, translate
from addnorm.core.terminal import log

if TYPE_CHECKING:
    from rich.progress import Progress

FIRST_LINE_SECONDS, _LINE_SECONDS = 5.0, 30.0
QUIET, BRIEF, DETAILED = 0, 1, 2
_level = ContextVar("verbosity", default=BRIEF)
_should_stop: ContextVar[Callable[[], bool]] = ContextVar("should_stop", default=lambda: False)

Tick = Callable[[int], None]  # Called with the number of rows done so far.
# While one part of a job runs, this shows what is being done to it, and the share that is done.
_part: ContextVar[Callable[[str, float], None] | None] = ContextVar("part", default=None)


@contextmanager
def verbosity(level: int) -> Iterator[None]:
    """Show no progress inside the block, or brief or detailed progress. Notices are shown at any level."""
    token = _level.set(level)
    try:
        yield
    finally:
        _level.reset(token)


class Stopped(BaseException):
    """The result of the work is no longer wanted. Like KeyboardInterrupt, this is no error for the work to handle."""


@contextmanager
def stopping_when(condition: Callable[[], bool]) -> Iterator[None]:
    """Make the work inside the block raise `Stopped` at its first tick of progress after the condition is met."""
    token = _should_stop.set(condition)
    try:
        yield
    finally:
        _should_stop.reset(token)


def stop_if_asked() -> None:
    if _should_stop.get()():
        raise Stopped


def is_detailed() -> bool:
    return _level.get() >= DETAILED


def inform(text: str) -> None:
    """Print a line of progress, unless progress is hidden."""
    if _level.get():
        log(text)


def _new_bar(total: int | None) -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = (BarColumn(bar_width=None), TextColumn("{task.description}", markup=False))
    bar = Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4)
    bar.add_task("", total=total)
    return bar


class StatusLine:
    """A progress bar, or periodic lines if stderr is no terminal. A job shorter than `delay` seconds shows nothing."""

    def __init__(self, total: int | None, delay: float) -> None:
        self._bar: Progress | None = None
        self._total, self._is_terminal = total, sys.stderr.isatty()
        self._due = time.monotonic() + (delay if self._is_terminal else max(delay, FIRST_LINE_SECONDS))

    def show(self, done: int, text: Callable[[], str], *, now: bool = False) -> None:
        stop_if_asked()
        if not _level.get() or (not now and time.monotonic() < self._due):
            return
        self._due = time.monotonic() + (0.1 if self._is_terminal else _LINE_SECONDS)
        if self._is_terminal:
            self._bar = self._bar or _new_bar(self._total)
            self._bar.update(self._bar.task_ids[0], completed=done, description=text())
            self._bar.start()
        else:
            log(text())

    def close(self) -> None:
        if self._bar:
            self._bar.stop()


class JobBar:
    """One bar, such as "predicting 5/20 rows", for a job that may be done in parts."""

    def __init__(self, total: int | None, unit: str) -> None:
        self._status, self._done = StatusLine(total, delay=2.0), 0
        self._of, self._unit = f"/{total:,}" if total else "", lookup("progress-unit", unit)

    def show(self, doing: str, done: int) -> None:
        def text() -> str:
            verb = lookup("progress-doing", doing)
            return translate("progress", doing=verb, done=f"{done:,}{self._of}", unit=self._unit)

        self._status.show(done, text)

    @contextmanager
    def part(self, doing: str, size: int) -> Iterator[None]:
        """Run the next part of the job. A `progress_bar` inside the block moves this bar, and shows none of its own."""
        token = _part.set(lambda doing, share: self.show(doing, self._done + int(share * size)))
        try:
            yield
        finally:
            _part.reset(token)
        self._done += size
        self.show(doing, self._done)

    def close(self) -> None:
        self._status.close()


@contextmanager
def progress_bar(doing: str, total: int | None, unit: str) -> Iterator[Tick]:
    """Show progress such as "predicting 5/20 rows". Yield a function to call with the number done so far."""
    if show := _part.get():
        yield lambda done: show(doing, done / total if total else 0)
    else:
        with closing(JobBar(total, unit)) as bar:
            yield partial(bar.show, doing)
