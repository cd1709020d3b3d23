"""The speed of training on this machine: estimated from the size of the network, or measured."""

import time
from collections.abc import Callable
from dataclasses import replace
from itertools import count

import numpy as np
from torch import nn

from addnorm.train.batching import BatchSampler, batch_count
from addnorm.train.budget import Speed
from addnorm.train.distributed import SINGLE_PROCESS, DistributedContext
from addnorm.train.protocol import StepContext, TrainingModule
from addnorm.train.recipe import Recipe
from addnorm.train.step import Stepper, batch_context

_FEWEST_PASSES, _MOST_PASSES = 2, 100
_STEP_SECONDS, _UPDATE_SECONDS = 0.003, 2e-9  # The fixed cost of a step, and AdamW's cost for each weight.
_MUON_COST, _BF16_GAIN = 10, 2.0  # Muon's cost over AdamW's, and the speed of bf16 hardware over fp32.


def estimate_speed(
    network: nn.Module, module: TrainingModule, recipe: Recipe, forward_seconds: Callable[[int], float], processes: int
) -> Speed:
    """Estimate the time of a training step and of a validation row on a CPU, from the numbers of weights alone."""
    layers = [part for part in network.modules() if not isinstance(part, nn.Embedding)]
    weights = [one for part in layers for one in part.parameters(recurse=False)]
    count, trained = sum(one.numel() for one in weights), sum(one.numel() for one in weights if one.requires_grad)
    steps_per_epoch = batch_count(len(module.train_work), recipe.rows_per_step)
    count = trained + round((count - trained) * module.frozen_cost(recipe.steps / steps_per_epoch))
    forward = forward_seconds(count)
    per_work = forward * (1 + 2 * trained / count) / (_BF16_GAIN if module.hardware.precision == "bf16" else 1)
    updated = sum(one.numel() for one in network.parameters() if one.requires_grad)
    fixed = _STEP_SECONDS + _UPDATE_SECONDS * (updated + _MUON_COST * trained * (recipe.optimizer == "muon"))
    work = module.train_work.sum() / steps_per_epoch
    return Speed(float(per_work * work / processes + fixed), float(forward * module.valid_work.mean()))


def measure_speed(
    network: nn.Module,
    module: TrainingModule,
    recipe: Recipe,
    seconds: float,
    context: DistributedContext = SINGLE_PROCESS,
) -> Speed:
    """Time a training step and a validation row, by training at a learning rate of 0 for about `seconds`."""

    def timed(action: Callable[[], object]) -> float:
        start = time.perf_counter()
        action()
        module.hardware.wait()
        return time.perf_counter() - start

    buffers = [buffer.clone() for buffer in network.buffers()]  # Restored below, so that the network is unchanged.
    stepper = Stepper(network.train(), module, replace(recipe, weight_decay=0.0))
    order = BatchSampler(len(module.train_work), recipe.rows_per_step, recipe.seed, recipe.lean_order)
    step_context = StepContext(np.random.default_rng(0), done=1.0)
    # The first pass pays for one-off set-up, so it is not timed.
    stepper.backward(module.batches(np.arange(min(2, order.rows)), step_context))
    stepper.update(0.0)

    work_done: list[int] = []
    pass_seconds, update_seconds = [], []
    steps = count()

    def one_pass() -> None:
        batch = module.batches(order.at(next(steps))[: recipe.batch_size], step_context)[0]
        stepper.backward([batch])
        work_done.append(batch.work)

    most = min(_MOST_PASSES, recipe.steps // 20)
    deadline = time.perf_counter() + seconds
    while len(work_done) < _FEWEST_PASSES or (len(work_done) < most and time.perf_counter() < deadline):
        pass_seconds.append(timed(one_pass))
        update_seconds.append(timed(lambda: stepper.update(0.0)))
    settled = slice(len(work_done) // 2, None)  # The first passes also pay for fresh memory and new kernels.
    per_work = float(np.median(np.divide(pass_seconds, work_done)[settled]))
    for buffer, before in zip(network.buffers(), buffers, strict=True):
        buffer.copy_(before)

    # Time as many validation rows as make up the work of one training pass, or of up to 20 if passes are quick.
    enough = np.mean(work_done) * np.clip(seconds / 10 / np.median(pass_seconds), 1, 20)
    rows = min(recipe.valid_rows, 1 + int(np.searchsorted(np.cumsum(module.valid_work[: recipe.valid_rows]), enough)))
    valid_seconds = timed(lambda: module.validate(network.eval(), rows, lambda _: None))
    context, trained = batch_context(network, context), sum(p.numel() for p in network.parameters() if p.requires_grad)
    fixed = float(np.median(update_seconds[settled])) + context.exchange_seconds(trained, module.hardware.device)
    return Speed(
        step=per_work * module.train_work.sum() / order.steps_per_epoch / context.size + fixed,
        valid_row=valid_seconds / module.valid_work[:rows].sum() * module.valid_work.mean(),
    )
