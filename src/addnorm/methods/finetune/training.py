"""The training modules of BERT: on whole texts, and on the windows of documents with entities or answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from addnorm.core.arrays import Array, Floats
from addnorm.core.notices import collect
from addnorm.core.progress import Tick, progress_bar
from addnorm.data.io.table import Rows
from addnorm.data.text.spans import Span
from addnorm.data.text.windows import Windows
from addnorm.methods.finetune.windows import predict_spans, window_targets
from addnorm.methods.neural.frozen import Frozen, frozen_encoder
from addnorm.methods.neural.runtime import run_network
from addnorm.methods.neural.training import LabelledModule, RowModule
from addnorm.nn.backbones.base import Backbone
from addnorm.nn.int8 import in_int8, quantise_layers, set_quantised
from addnorm.nn.packed import Packed
from addnorm.store.bases import Base
from addnorm.tasks.base.span import SpanTask, by_row
from addnorm.train.protocol import Batch, StepContext, Validation

# The rises in the validation loss and error that int8 may bring. Rounding alone moves both this much either way.
_LOSS_MARGIN, _ERROR_MARGIN = 0.02, 0.005


class FrozenLayers(NamedTuple):
    """The bottom layers of a base, whose outputs are cached."""

    base: Base
    depth: int
    keeps_training_rows: bool  # One epoch has no use for their states. Those of validation rows are always kept.
    int8: bool = True


@dataclass(frozen=True, kw_only=True)
class BertModule(LabelledModule):
    """A training module whose network may get its batches from frozen layers outside it."""

    frozen_layers: FrozenLayers | None = None

    @cached_property
    def frozen(self) -> Frozen:
        layers = self.frozen_layers
        assert layers
        with collect(muted=True):  # Loading the network gives the notices about its base.
            return frozen_encoder(self.problem, layers.base, layers.depth, self.hardware.device, int8=layers.int8)

    def _lifted(self, batch: Packed, *others: Tensor, is_training: bool) -> tuple[Any, ...]:
        if layers := self.frozen_layers:
            batch = self.frozen.lifted(batch, layers.depth, keeps=layers.keeps_training_rows or not is_training)
        return batch, *others

    def batches(self, rows: Rows, step: StepContext) -> list[Batch]:
        return [replace(one, inputs=self._lifted(*one.inputs, is_training=True)) for one in super().batches(rows, step)]

    def on_frozen_states(self, network: nn.Module) -> Callable[..., Tensor]:
        return lambda *inputs: network(*self._lifted(*inputs, is_training=False))

    def give_frozen_layers(self, bert: Backbone) -> None:
        if self.frozen_layers:
            self.frozen.lend_layers(bert, self.frozen_layers.depth)

    def validate_in_int8(
        self, network: nn.Module, sample: Packed, rows: int, best: Mapping[str, Any]
    ) -> Validation | None:
        """Quantise the trained layers too, and validate. If that is worse than the entry `best`, undo it."""
        if not (linears := quantise_layers(cast(Backbone, network.bert), sample)):
            return None
        with progress_bar("int8", rows, "rows") as tick:
            found = self.validate(in_int8(network), rows, tick)
        loss, error = best["valid_loss"], best["valid_error"]
        if found.loss <= loss + _LOSS_MARGIN * (loss + 0.1) and found.error <= error + _ERROR_MARGIN * max(1, error):
            return found
        for linear in linears:
            set_quantised(linear, None)
        return None


@dataclass(frozen=True)
class TextModule(BertModule, RowModule):
    best_by_score = True  # BERT grows overconfident, and its loss rises, while its accuracy still improves.

    training_rows: Rows | None = None
    keeps_outputs: bool = False  # Whether a validation keeps the outputs in place of the predictions.

    @property
    def examples(self) -> Rows:
        return self.problem.train.rows if self.training_rows is None else self.training_rows

    def initial_bias(self) -> Array:
        return self.task.initial_bias(self.problem.train.truth[self.examples])

    def validate(self, network: nn.Module, rows: int, tick: Tick) -> Validation:
        validation = self.score_outputs(outputs := self.valid_outputs(self.on_frozen_states(network), rows, tick))
        return replace(validation, predictions=outputs) if self.keeps_outputs else validation


@dataclass(frozen=True)
class SpanModule(BertModule):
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
            outputs = run_network(
                self.on_frozen_states(network), self.spec, encoded, windows, self.hardware.device, tick
            )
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
