"""Training on entities or answers. The training examples are windows; the validation rows are whole documents."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from addnorm.core.arrays import Array, Floats
from addnorm.core.progress import Tick
from addnorm.data.io.table import Rows
from addnorm.data.text.spans import Span
from addnorm.data.text.windows import Windows
from addnorm.methods.neural.labelled import LabelledModule
from addnorm.methods.neural.runtime import run_network
from addnorm.tasks.base.span import SpanTask, by_row
from addnorm.train.protocol import Batch, Validation


@dataclass(frozen=True)
class SpanModule(LabelledModule):
    task: SpanTask

    @cached_property
    def examples(self) -> Rows:
        return np.array(list(self.dataset.train.window_targets), dtype=np.int64)

    @cached_property
    def valid_work(self) -> NDArray[np.int64]:
        return self.dataset.valid.encoded.document_lengths[self.dataset.valid.rows]

    def counts(self, examples: Rows) -> dict[str, float]:
        return {"spans": self.task.loss_count([self.dataset.train.window_targets[window] for window in examples])}

    def loss(self, outputs: Tensor, batch: Batch) -> dict[str, Tensor]:
        targets = [self.dataset.train.window_targets[window] for window in batch.targets]
        return {"spans": self.task.loss(batch.inputs[0].split(outputs.float()), targets)}

    def validate(self, network: nn.Module, rows: int, tick: Tick) -> Validation:
        total, count, known = 0.0, 0, self.dataset.valid.window_targets

        def run(encoded: Windows, windows: Rows, tick: Tick) -> Floats:
            nonlocal total, count
            outputs = run_network(network, self.spec, encoded, windows, self.hardware.device, tick)
            each = zip(windows, torch.from_numpy(outputs).split(encoded.lengths[windows].tolist()), strict=True)
            if scored := [(part, known[window]) for window, part in each if window in known]:
                parts, targets = zip(*scored, strict=True)
                total, count = total + self.task.loss(parts, targets).item(), count + self.task.loss_count(targets)
            return np.nan_to_num(outputs)

        predictions = self.task.predict(run, self.dataset.valid.encoded, self.dataset.valid.rows[:rows], tick)
        metrics = self.task.score(predictions, self.valid_truth(rows))
        stored = [
            (row, span.start, span.end, self.task.kinds.index(span.kind), span.confidence)
            for row, spans in enumerate(predictions)
            for span in spans
        ]
        return Validation(total / max(1, count), self.task.error(metrics), metrics, np.reshape(stored, (-1, 5)))

    def restore_predictions(self, stored: Floats, rows: int) -> Array:
        found: list[list[Span]] = [[] for _ in range(rows)]
        for (row, start, end, kind), confidence in zip(stored[:, :4].astype(int).tolist(), stored[:, 4], strict=True):
            text = self.dataset.valid.encoded.documents[self.dataset.valid.rows[row]].text[start:end]
            found[row].append(Span(start, end, text, self.task.kinds[kind], float(confidence)))
        return by_row(found)
