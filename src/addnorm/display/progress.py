"""Progress on stderr: a bar on a terminal, and otherwise a plain line now and then."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from addnorm.config import spell_duration
from addnorm.display.screen import log, number, shortened

if TYPE_CHECKING:
    from addnorm.train.protocol import Samples
    from addnorm.train.recipe import Recipe

_FIRST_LINE_SECONDS, _LINE_SECONDS = 5.0, 30.0


class _Status:
    """Nothing appears before `delay` seconds, so a quick job stays quiet."""

    def __init__(self, total: int | None, delay: float) -> None:
        self._bar: Progress | None = None
        if sys.stderr.isatty():
            columns = (BarColumn(bar_width=None), TextColumn("{task.description}", markup=False))
            self._bar = Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4)
            self._task = self._bar.add_task("", total=total)
        self._due = time.monotonic() + (delay if self._bar else max(delay, _FIRST_LINE_SECONDS))

    def show(self, done: int, text: Callable[[], str], *, now: bool = False) -> None:
        if not now and time.monotonic() < self._due:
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


class _TrainingWatcher:
    def __init__(self, status: _Status | None, recipe: Recipe, start: int, unit: str, shown: Sequence[str]) -> None:
        self._status, self._recipe, self._unit, self._shown = status, recipe, unit, shown
        self._start = self._step = start
        self._began = self._reported = time.monotonic()
        self._loss, self._work = 0.0, 0

    def _line(self) -> str:
        seconds, steps = max(time.monotonic() - self._began, 1e-9), self._recipe.steps
        left = spell_duration(seconds / (self._step - self._start) * (steps - self._step))
        speed = f"{self._work / seconds:,.0f} {self._unit}/s"
        return f"step {self._step:,}/{steps:,}  loss {number(self._loss)}  {speed}  {left} left"

    def stepped(self, step: int, loss: float, work: int) -> None:
        self._step = step
        self._loss += (loss - self._loss) / min(step - self._start, 20)  # About the last 20 steps.
        self._work += work
        if self._status:
            self._status.show(step, self._line, now=step == self._recipe.steps)

    def validating(self, rows_done: int) -> None:
        if self._status:
            self._status.show(self._step, lambda: f"validating {rows_done:,}/{self._recipe.valid_rows:,} rows")

    def validated(self, entry: Mapping[str, Any], samples: Samples) -> None:
        are_last = samples and entry["step"] == self._recipe.steps
        if self._status and (are_last or time.monotonic() - self._reported >= _FIRST_LINE_SECONDS):
            self._reported = time.monotonic()
            scores = [f"{name} {number(entry['metrics'][name])}" for name in self._shown if name in entry["metrics"]]
            log("  ".join([f"epoch {entry['epoch']:.3g}", f"validation loss {number(entry['valid_loss'])}", *scores]))
            for source, output, reference in ((shortened(text) for text in sample) for sample in samples):
                log(f"  {source}  ->  {output}  (reference: {reference})")


@contextmanager
def watching(recipe: Recipe, start: int, unit: str, shown: Sequence[str], verbose: bool) -> Iterator[_TrainingWatcher]:
    status = _Status(recipe.steps, delay=0.0)
    try:
        yield _TrainingWatcher(status if verbose else None, recipe, start, unit, shown)
    finally:
        status.close()


@contextmanager
def counting(doing: str, total: int | None, unit: str) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with the number done so far."""
    status, of = _Status(total, delay=2.0), f"/{total:,}" if total else ""
    try:
        yield lambda done: status.show(done, lambda: f"{doing} {done:,}{of} {unit}")
    finally:
        status.close()
