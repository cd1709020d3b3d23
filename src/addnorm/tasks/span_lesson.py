"""Training on entities or answers. The training examples are windows; the validation rows are whole documents."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from addnorm.errors import DataError, plural
from addnorm.io.table import Rows
from addnorm.metrics import Floats, Metrics
from addnorm.notices import notify
from addnorm.tasks.base import Array, Tick
from addnorm.tasks.lesson import Examples, TaskLesson, run_network
from addnorm.tasks.span_task import SpanTask, by_row
from addnorm.tasks.window_inputs import WindowInputs
from addnorm.text.spans import Span
from addnorm.text.windows import Windows
from addnorm.train.hardware import Hardware
from addnorm.train.protocol import Batch, Validation

Targets = dict[int, Array]  # By window.


def _targets(task: SpanTask, examples: Examples) -> tuple[Targets, int, int]:
    """Also the number of spans that tokens cannot express, and of those that no window holds."""
    windows: Windows = examples.encoded
    targets: Targets = {}
    inexact = unheld = 0
    for row in examples.rows:
        each, count = task.window_targets(windows.documents[row], examples.truth[row])
        targets.update(enumerate(each, int(windows.firsts[row])))
        inexact, unheld = (inexact + count, unheld) if each else (inexact, unheld + count)
    return targets, inexact, unheld


@dataclass(frozen=True)
class SpanLesson(TaskLesson):
    task: SpanTask
    train_targets: Targets = field(default_factory=dict)
    valid_targets: Targets = field(default_factory=dict)

    @classmethod
    def of(cls, task: SpanTask, inputs: WindowInputs, train: Examples, valid: Examples, hardware: Hardware) -> Self:
        (seen, inexact, unheld), (held, *_) = _targets(task, train), _targets(task, valid)
        if not task.loss_count(list(seen.values())):
            raise DataError(
                f"No training row has a target that fits in {inputs.max_length} tokens. Raise --max-length."
            )
        if inexact:
            notify(
                f"{plural(inexact, 'span')} in the training rows cannot be given exactly, as an edge lies inside a "
                f"{'word' if task.whole_words else 'word piece'}. The tokens around an edge are learnt instead; the "
                "scores keep to the span as given."
            )
        if unheld:
            notify(
                f"No window of {inputs.max_length} tokens holds the whole answer of {plural(unheld, 'training row')}, "
                "so those are not trained on. A larger --max-length holds longer answers."
            )
        return cls(
            task, inputs.sized_for(train.encoded), train, valid, hardware, train_targets=seen, valid_targets=held
        )

    @cached_property
    def examples(self) -> Rows:
        return np.array(list(self.train_targets), dtype=np.int64)

    @cached_property
    def valid_work(self) -> NDArray[np.int64]:
        return self.valid.encoded.document_lengths[self.valid.rows]

    def counts(self, examples: Rows) -> dict[str, float]:
        return {"spans": self.task.loss_count([self.train_targets[window] for window in examples])}

    def loss(self, outputs: Tensor, batch: Batch) -> dict[str, Tensor]:
        targets = [self.train_targets[window] for window in batch.targets]
        return {"spans": self.task.loss(batch.inputs[0].split(outputs.float()), targets)}

    def validate(self, network: nn.Module, rows: int, tick: Tick) -> Validation:
        total, count = 0.0, 0

        def run(encoded: Windows, windows: Rows, tick: Tick) -> Floats:
            nonlocal total, count
            outputs = run_network(network, self.inputs, encoded, windows, self.hardware.device, tick)
            each = zip(windows, torch.from_numpy(outputs).split(encoded.lengths[windows].tolist()), strict=True)
            if scored := [(part, self.valid_targets[window]) for window, part in each if window in self.valid_targets]:
                parts, targets = zip(*scored, strict=True)
                total, count = total + self.task.loss(parts, targets).item(), count + self.task.loss_count(targets)
            return np.nan_to_num(outputs)

        predictions = self.task.predict(run, self.valid.encoded, self.valid.rows[:rows], tick)
        if self.seen is not None:
            self.seen.append(predictions)
        metrics = self.task.score(predictions, self.valid_truth(rows))
        stored = [
            (row, span.start, span.end, self.task.kinds.index(span.kind), span.confidence)
            for row, spans in enumerate(predictions)
            for span in spans
        ]
        return Validation(total / max(1, count), self.task.error(metrics), metrics, np.reshape(stored, (-1, 5)))

    def restored(self, stored: Floats, rows: int) -> Array:
        found: list[list[Span]] = [[] for _ in range(rows)]
        for (row, start, end, kind), confidence in zip(stored[:, :4].astype(int).tolist(), stored[:, 4], strict=True):
            text = self.valid.encoded.documents[self.valid.rows[row]].text[start:end]
            found[row].append(Span(start, end, text, self.task.kinds[kind], float(confidence)))
        return by_row(found)

    def error(self, predictions: Array, truth: Array, metrics: Metrics | None = None) -> float:
        return self.task.error(metrics or self.task.score(predictions, truth))
