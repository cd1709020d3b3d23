"""`Run`: what a method gets from the command that runs it. The training loop is one of its tools."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from torch import nn

from addnorm.train.budget import Clock
from addnorm.train.callback import ProgressCallback
from addnorm.train.distributed import SINGLE_PROCESS, DistributedContext
from addnorm.train.hardware import Hardware
from addnorm.train.loop import Trainer
from addnorm.train.protocol import Callback, TrainingModule
from addnorm.train.recipe import Recipe
from addnorm.train.state import State


@dataclass(frozen=True)
class Run:
    """The hardware, the clock, the checkpoints and the processes. By default, one process that saves nothing."""

    hardware: Hardware
    clock: Clock = field(default_factory=Clock)
    checkpoint: Path | None = None  # The file of the training state. Only rank 0 has one.
    save_every: float = math.inf  # Seconds.
    context: DistributedContext = SINGLE_PROCESS
    callbacks: Sequence[Callback] = ()

    def train(self, network: nn.Module, module: TrainingModule, recipe: Recipe) -> State:
        """Train the network in place, resuming from the checkpoint if it exists."""
        with closing(ProgressCallback(recipe, module.work_unit, module.shown_metrics)) as progress:
            trainer = Trainer(network, module, recipe, self.checkpoint, self.context, [*self.callbacks, progress])
            state = trainer.run(self.save_every)
        for callback in self.callbacks:
            callback.finished(state)
        return state
