"""The training loop, which every network and task shares."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn

from addnorm.core.errors import ProcessLost, WriteError
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.train.batching import BatchSampler
from addnorm.train.distributed import SINGLE_PROCESS, DistributedContext
from addnorm.train.interrupts import Stopped, deferred_interrupts
from addnorm.train.protocol import Callback, TrainingModule, Validation
from addnorm.train.recipe import Recipe
from addnorm.train.state import State
from addnorm.train.step import Stepper, diverged

_CURVE_POINTS = 30


class Trainer:
    """Trains `network` in place, resuming from `checkpoint` if that file exists."""

    def __init__(
        self,
        network: nn.Module,
        module: TrainingModule,
        recipe: Recipe,
        checkpoint: Path | None = None,
        context: DistributedContext = SINGLE_PROCESS,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        self.callbacks = callbacks
        self.context = context
        self.module = module
        self.recipe = recipe
        self.hardware = module.hardware
        self.checkpoint = checkpoint
        self.order = BatchSampler(len(module.train_work), recipe.rows_per_step, recipe.seed, recipe.lean_order)
        self.stepper = Stepper(network, module, recipe, context)
        self.state = State(network, self.stepper.optimizers)
        with context.broadcast_file(checkpoint) as saved:
            if saved:
                self.state.load(saved)

    def run(self, save_every: float = math.inf) -> State:
        """Train until the last step or early stopping, and leave the best weights in the network."""
        progress, recipe = self.state.progress, self.recipe
        saved_at = time.monotonic()
        began = saved_at - progress.seconds
        self.state.network.train()
        for callback in self.callbacks:
            callback.started(progress.step, recipe.steps)
        with deferred_interrupts(self.checkpoint is not None or self.context.size > 1) as is_interrupted:
            try:
                while progress.validated_step < recipe.steps and not 0 < recipe.patience <= progress.since_best:
                    if self.context.all_sum(is_interrupted())[0]:
                        raise Stopped
                    due = min(progress.validated_step + recipe.validate_every, recipe.steps)
                    if progress.step < due:
                        self._step()
                    else:
                        self._validate(is_interrupted)
                    progress.seconds = time.monotonic() - began
                    if time.monotonic() - saved_at >= save_every and progress.validated_step < recipe.steps:
                        self._save()
                        saved_at = time.monotonic()
            except (Stopped, ProcessLost):
                self._save()
                raise
        if progress.since_best:
            self.state.network.load_state_dict(self.state.best_weights)
        self.state.network.eval()
        return self.state

    def _step(self) -> None:
        progress = self.state.progress
        context = self.stepper.context  # Each process gets its own dropout seed.
        self.hardware.seed(
            int(np.random.SeedSequence([self.recipe.seed, progress.step]).generate_state(context.size)[context.rank])
        )
        batches = self.stepper.passes(self.order.at(progress.step), progress.step)
        loss = self.stepper.backward(batches)
        if not math.isfinite(loss):
            raise diverged(message("run-loss"), self.recipe)
        self.stepper.update(self.recipe.lr_factor(progress.step))
        progress.stepped(loss, math.ceil(self.recipe.steps / _CURVE_POINTS))
        for callback in self.callbacks:
            callback.stepped(progress.step, loss, context.size * sum(batch.work for batch in batches))

    def _validate(self, is_interrupted: Callable[[], bool]) -> None:
        """Validate in the process of rank 0 and broadcast the result, so that all processes stop early together."""

        def tick(rows_done: int) -> None:
            if is_interrupted():
                raise Stopped
            for callback in self.callbacks:
                callback.validating(rows_done)

        state, progress = self.state, self.state.progress
        if self.context.is_main:
            result = self.module.validate(state.network.eval(), self.recipe.valid_rows, tick)
            state.network.train()
            self.context.broadcast([result.loss, result.error])
        else:
            loss, error = self.context.broadcast(None)
            result = Validation(loss, error, {}, np.empty(0))
        if not math.isfinite(result.loss):
            raise diverged(message("run-validation-loss"), self.recipe)
        entry = {
            "step": progress.step,
            "epoch": round(progress.step / self.order.steps_per_epoch, 3),
            "seconds": round(progress.seconds, 1),
            "train_loss": progress.loss_sum / (progress.step - progress.validated_step),
            "valid_loss": result.loss,
            "valid_error": result.error,
            "metrics": result.metrics,
        }
        progress.history.append(entry)
        progress.validated_step, progress.loss_sum = progress.step, 0.0
        if progress.since_best == 0:
            state.best_predictions = torch.from_numpy(result.predictions)
            if progress.step < self.recipe.steps:  # The last weights need no copy.
                state.keep_as_best()
        for callback in self.callbacks:
            callback.validated(entry, result)

    def _save(self) -> None:
        if self.checkpoint is not None:
            try:
                self.state.save(self.checkpoint)
            except WriteError as error:
                notify(message("checkpoint-unwritten", path=self.checkpoint.parent, error=error.reason.strerror))
