"""Timing a few passes on this machine, before the schedule is chosen."""

import time
from collections.abc import Callable
from dataclasses import replace
from itertools import count

import numpy as np
from torch import nn

from addnorm.train.batching import Order
from addnorm.train.budget import Speed
from addnorm.train.distributed import ALONE, Team
from addnorm.train.hardware import Hardware
from addnorm.train.protocol import Lesson, Moment
from addnorm.train.recipe import Recipe
from addnorm.train.step import Stepper, sharing

_FEWEST_PASSES, _MOST_PASSES = 2, 100


def measure_speed(
    network: nn.Module, lesson: Lesson, recipe: Recipe, hardware: Hardware, seconds: float, team: Team = ALONE
) -> Speed:
    """Train at a learning rate of 0 for about `seconds`. The network is left exactly as it was."""

    def timed(action: Callable[[], object]) -> float:
        start = time.perf_counter()
        action()
        hardware.wait()
        return time.perf_counter() - start

    buffers = [buffer.clone() for buffer in network.buffers()]
    stepper = Stepper(network.train(), lesson, replace(recipe, weight_decay=0.0), hardware)
    order = Order(len(lesson.train_work), recipe.rows_per_step, recipe.seed, recipe.lean_order)
    moment = Moment(np.random.default_rng(0), done=1.0)
    stepper.backward(lesson.batches(np.arange(min(2, order.rows)), moment))  # The first pass pays for one-off set-up.
    stepper.update(0.0)

    work_done: list[int] = []
    pass_seconds, update_seconds = [], []
    steps = count()

    def one_pass() -> None:
        batch = lesson.batches(order.at(next(steps))[: recipe.batch_size], moment)[0]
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

    # As many validation rows as hold the work of a training pass, or of up to twenty where passes are quick.
    enough = np.mean(work_done) * np.clip(seconds / 10 / np.median(pass_seconds), 1, 20)
    rows = min(recipe.valid_rows, 1 + int(np.searchsorted(np.cumsum(lesson.valid_work[: recipe.valid_rows]), enough)))
    valid_seconds = timed(lambda: lesson.validate(network.eval(), rows, lambda _: None))
    team, trained = sharing(network, team), sum(p.numel() for p in network.parameters() if p.requires_grad)
    fixed = float(np.median(update_seconds[settled])) + team.exchange_seconds(trained, hardware.device)
    return Speed(
        step=per_work * lesson.train_work.sum() / order.steps_per_epoch / team.size + fixed,
        valid_row=valid_seconds / lesson.valid_work[:rows].sum() * lesson.valid_work.mean(),
    )
