"""The training modules of BERT: on whole texts, and on the windows of documents with entities or answers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from addnorm.core.arrays import Array, Floats
from addnorm.core.progress import Tick
from addnorm.data.io.table import Rows
from addnorm.data.text.spans import Span
from addnorm.data.text.windows import Windows
from addnorm.methods.finetune.windows import predict_spans, window_targets
from addnorm.methods.neural.runtime import run_network
from addnorm.methods.neural.training import LabelledModule, RowModule
from addnorm.tasks.base.span import SpanTask, by_row
from addnorm.train.protocol import Batch, Validation


@dataclass(frozen=True)
class TextModule(RowModule):
    best_by_score = True  # BERT grows overconfident, and its loss rises, while its accuracy still improves.

    training_rows: Rows | None = None
    keeps_outputs: bool = False  # Whether a validation keeps the outputs in place of the predictions.

    @property
    def examples(self) -> Rows:
        return self.problem.train.rows if self.training_rows is None else self.training_rows

    def initial_bias(self) -> Array:
        return self.task.initial_bias(self.problem.train.truth[self.examples])

    def validate(self, network: nn.Module, rows: int, tick: Tick) -> Validation:
        validation = self.score_outputs(outputs := self.valid_outputs(network, rows, tick))
        return replace(validation, predictions=outputs) if self.keeps_outputs else validation


@dataclass(frozen=True)
class SpanModule(LabelledModule):
    """The training examples are windows. The validation rows are whole documents."""

    @property
    def task(self) -> SpanTask:
        return cast(SpanTask, self.problem.task)

    @cached_property
    def _train_targets(self) -> dict[int, Array]:
        return self.problem.once(window_targets, self.task, self.train_encoded, self.problem.train)[0]

    @cached_property
    def _valid_targets(self) -> dict[int, Array]:
        return self.problem.once(window_targets, self.task, self.valid_encoded, self.problem.valid)[0]

    @cached_property
    def examples(self) -> Rows:
        return np.array(list(self._train_targets), dtype=np.int64)

    @cached_property
    def valid_work(self) -> NDArray[np.int64]:
        return self.valid_encoded.document_lengths[self.problem.valid.rows]

    def counts(self, examples: Rows) -> dict[str, float]:
        return {"spans": self.task.loss_count([self._train_targets[window] for window in examples])}

    def loss(self, outputs: Tensor, batch: Batch) -> dict[str, Tensor]:
        targets = [self._train_targets[window] for window in batch.targets]
        return {"spans": self.task.loss(batch.inputs[0].split(outputs.float()), targets)}

    def validate(self, network: nn.Module, rows: int, tick: Tick) -> Validation:
        total, count, known = 0.0, 0, self._valid_targets

        def run(encoded: Windows, windows: Rows, tick: Tick) -> Floats:
            nonlocal total, count
            outputs = run_network(network, self.spec, encoded, windows, self.hardware.device, tick)
            each = zip(windows, torch.from_numpy(outputs).split(encoded.lengths[windows].tolist()), strict=True)
            if scored := [(part, known[window]) for window, part in each if window in known]:
                parts, targets = zip(*scored, strict=True)
                total, count = total + self.task.loss(parts, targets).item(), count + self.task.loss_count(targets)
            return np.nan_to_num(outputs)

        predictions = predict_spans(self.task, run, self.valid_encoded, self.problem.valid.rows[:rows], tick)
        metrics = self.task.score(predictions, self.problem.valid_truth(rows))
        stored = [
            (row, span.start, span.end, self.task.kinds.index(span.kind), span.confidence)
            for row, spans in enumerate(predictions)
            for span in spans
        ]
        return Validation(total / max(1, count), self.task.error(metrics), metrics, np.reshape(stored, (-1, 5)))

    def restore_predictions(self, stored: Floats, rows: int) -> Array:
        found: list[list[Span]] = [[] for _ in range(rows)]
        for (row, start, end, kind), confidence in zip(stored[:, :4].astype(int).tolist(), stored[:, 4], strict=True):
            text = self.valid_encoded.documents[self.problem.valid.rows[row]].text[start:end]
            found[row].append(Span(start, end, text, self.task.kinds[kind], float(confidence)))
        return by_row(found)
