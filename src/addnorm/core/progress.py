"""Progress on stderr: a bar on a terminal, and otherwise a plain line at intervals."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from addnorm.core.messages import lookup, translate
from addnorm.core.terminal import log

FIRST_LINE_SECONDS, _LINE_SECONDS = 5.0, 30.0
QUIET, BRIEF, DETAILED = 0, 1, 2
_level = ContextVar("verbosity", default=BRIEF)
_should_stop: ContextVar[Callable[[], bool]] = ContextVar("should_stop", default=lambda: False)

Tick = Callable[[int], None]  # Called with the number of rows done so far.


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


class StatusLine:
    """A progress bar, or periodic lines if stderr is no terminal. A job shorter than `delay` seconds shows nothing."""

    def __init__(self, total: int | None, delay: float) -> None:
        self._bar: Progress | None = None
        if sys.stderr.isatty():
            columns = (BarColumn(bar_width=None), TextColumn("{task.description}", markup=False))
            self._bar = Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4)
            self._task = self._bar.add_task("", total=total)
        self._due = time.monotonic() + (delay if self._bar else max(delay, FIRST_LINE_SECONDS))

    def show(self, done: int, text: Callable[[], str], *, now: bool = False) -> None:
        stop_if_asked()
        if not _level.get() or (not now and time.monotonic() < self._due):
            return
        self._due = time.monotonic() + (0.1 if self._bar else _LINE_SECONDS)
        if self._bar:
            self._bar.update(self._task, completed=done, description=text())
            self._bar.start()
        else:
            log(text())

    def close(self) -> None:
        if self._bar:
            self._bar.stop()


@contextmanager
def progress_bar(doing: str, total: int | None, unit: str) -> Iterator[Tick]:
    """Show progress such as "predicting 5/20 rows". Yield a function to call with the number done so far."""
    status, of = StatusLine(total, delay=2.0), f"/{total:,}" if total else ""
    verb, noun = lookup("progress-doing", doing), lookup("progress-unit", unit)
    try:
        yield lambda done: status.show(done, lambda: translate("progress", doing=verb, done=f"{done:,}{of}", unit=noun))
    finally:
        status.close()
