"""The progress of training, on stderr."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from addnorm.config import spell_duration
from addnorm.progress import FIRST_LINE_SECONDS, StatusLine
from addnorm.terminal import log, number, shortened
from addnorm.train.protocol import Samples
from addnorm.train.recipe import Recipe


class ProgressCallback:
    def __init__(self, status: StatusLine | None, recipe: Recipe, start: int, unit: str, shown: Sequence[str]) -> None:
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
        if self._status and (are_last or time.monotonic() - self._reported >= FIRST_LINE_SECONDS):
            self._reported = time.monotonic()
            scores = [f"{name} {number(entry['metrics'][name])}" for name in self._shown if name in entry["metrics"]]
            log("  ".join([f"epoch {entry['epoch']:.3g}", f"validation loss {number(entry['valid_loss'])}", *scores]))
            for source, output, reference in ((shortened(text) for text in sample) for sample in samples):
                log(f"  {source}  ->  {output}  (reference: {reference})")


@contextmanager
def showing_progress(
    recipe: Recipe, start: int, unit: str, shown: Sequence[str], verbose: bool
) -> Iterator[ProgressCallback]:
    status = StatusLine(recipe.steps, delay=0.0)
    try:
        yield ProgressCallback(status if verbose else None, recipe, start, unit, shown)
    finally:
        status.close()
