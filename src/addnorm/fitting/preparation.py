"""From a survey of the data to a network and its lesson."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from addnorm.config import Settings
from addnorm.data.split import split_rows
from addnorm.metrics import Floats
from addnorm.store.bases import open_base
from addnorm.tasks.base import Inputs, Task
from addnorm.tasks.baselines import constant_predictions, linear_predictions
from addnorm.tasks.ensemble_inputs import EnsembleInputs, fit_table_inputs
from addnorm.tasks.ensemble_lesson import EnsembleLesson
from addnorm.tasks.lesson import Examples, RowLesson
from addnorm.tasks.survey import Survey
from addnorm.tasks.text_inputs import TextInputs
from addnorm.train.budget import Clock
from addnorm.train.hardware import Hardware, choose_device

# What the linear baseline may read, in cells or characters: in all, and per second of a --time budget.
_BASELINE_SIZE, _BASELINE_RATE = 3_000_000, 10_000


def usual_quality(settings: Settings) -> str:
    return settings.quality_on(choose_device(settings.device).type == "cpu")


def prepare_lesson(found: Survey, settings: Settings, clock: Clock) -> RowLesson:
    inputs: Inputs
    if not found.is_text:
        inputs = fit_table_inputs(found.train.table, found.inputs, found.task, settings)
    else:
        with clock.paused():
            base = open_base(found.base) if found.base else None
            if base and settings.pretrained is not False:
                base.fetch_weights()
        inputs = TextInputs.fit(found.train.table, found.inputs, settings, base)
    task, train, valid = found.task, found.train, found.valid
    seen = (inputs.encode(train.whole), task.encode(train.whole))
    held = seen if valid.whole is train.whole else (inputs.encode(valid.whole), task.encode(valid.whole))
    precision = inputs.defaults(len(train.rows)).precision if settings.precision == "auto" else settings.precision
    hardware = Hardware.choose(settings.device, precision)
    parts = Examples(*seen, train.rows), Examples(*held, valid.rows)
    lesson = RowLesson(task, inputs, *parts, hardware, found.class_weights)
    return EnsembleLesson.of(lesson) if isinstance(inputs, EnsembleInputs) else lesson


def prepare_network(lesson: RowLesson, settings: Settings) -> nn.Module:
    """It starts out predicting the mean or the classes' shares, which also keeps a final ReLU alive."""
    lesson.hardware.seed(settings.seed)
    network = lesson.inputs.start(lesson.task, settings)
    last = [module for module in network.modules() if isinstance(module, nn.Linear)][-1]
    bias = lesson.task.start_bias(lesson.train.truth[lesson.rows_apart])
    with torch.no_grad():
        last.bias.view(-1, len(bias)).copy_(torch.from_numpy(bias))
    return network.to(lesson.hardware.device)


@dataclass(frozen=True)
class Baseline:
    name: str
    description: str
    predictions: Floats  # For the validation rows.

    def scored(self, task: Task, truth: NDArray[Any]) -> dict[str, Any]:
        return {"description": self.description, "metrics": task.score(self.predictions[: len(truth)], truth)}


def run_baselines(found: Survey, settings: Settings) -> list[Baseline]:
    task, train, valid = found.task, found.train.table, found.valid.table
    constant = Baseline(task.constant_name, task.constant_name, constant_predictions(task, train, len(valid)))
    is_text = found.is_text
    size = sum(int(train.strings(name).str.len_chars().sum()) if is_text else len(train) for name in found.inputs)
    allowed = min(_BASELINE_SIZE, _BASELINE_RATE * (settings.time or np.inf))
    description = "linear on character n-grams" if is_text else "linear"
    if size > allowed and (rows := max(1000, int(len(train) * allowed / size))) < len(train):
        train = train.take(split_rows(task.strata(train, task.target), len(train) - rows, settings.seed)[0])
        description += f" ({len(train):,} rows)"
    return [constant, Baseline("linear", description, linear_predictions(task, found.inputs, train, valid))]
