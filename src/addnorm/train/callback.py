"""The callback that shows training progress on stderr."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from addnorm.core.config import duration
from addnorm.core.messages import lookup, message, translate
from addnorm.core.progress import FIRST_LINE_SECONDS, StatusLine, inform, is_detailed
from addnorm.core.terminal import number, shortened
from addnorm.train.protocol import Callback, Validation
from addnorm.train.recipe import Recipe


class ProgressCallback(Callback):
    """A callback that shows the step, the loss, the speed in `unit`s a second, and in detail each validation."""

    def __init__(self, recipe: Recipe, unit: str, metrics: Sequence[str]) -> None:
        self._status, self._recipe, self._unit, self._metrics = StatusLine(recipe.steps, 0.0), recipe, unit, metrics
        self._loss, self._work = 0.0, 0

    def close(self) -> None:
        self._status.close()

    def _line(self) -> str:
        seconds, steps = max(time.monotonic() - self._began, 1e-9), self._recipe.steps
        left = duration(seconds / (self._step - self._start) * (steps - self._step))
        speed = message("progress-speed", speed=self._work / seconds, unit=lookup("progress-unit", self._unit))
        return translate("progress-step", step=self._step, steps=steps, loss=number(self._loss), speed=speed, left=left)

    def started(self, step: int, steps: int) -> None:
        self._start = self._step = step
        self._began = self._reported = time.monotonic()

    def stepped(self, step: int, loss: float, work: int) -> None:
        self._step = step
        self._loss += (loss - self._loss) / min(step - self._start, 20)  # The mean of about the last 20 steps.
        self._work += work
        self._status.show(step, self._line, now=step == self._recipe.steps)

    def validating(self, rows_done: int) -> None:
        total = self._recipe.valid_rows
        self._status.show(self._step, lambda: translate("progress-validating", done=rows_done, total=total))

    def validated(self, entry: Mapping[str, Any], validation: Validation) -> None:
        has_last_samples = validation.samples and entry["step"] == self._recipe.steps
        if is_detailed() and (has_last_samples or time.monotonic() - self._reported >= FIRST_LINE_SECONDS):
            self._reported, metrics = time.monotonic(), validation.metrics
            scores = [f"{name} {number(metrics[name])}" for name in self._metrics if name in metrics]
            start = translate("progress-validated", epoch=entry["epoch"], loss=number(validation.loss))
            inform("  ".join([start, *scores]))
            for source, output, reference in (map(shortened, sample) for sample in validation.samples):
                inform("  " + translate("progress-sample", source=source, output=output, reference=reference))
