"""From a survey of the data to a network and its lesson."""

from dataclasses import replace

import torch
from torch import nn

from addnorm.config import Settings
from addnorm.display.callback import showing_progress
from addnorm.fitting.schedule import full_recipe
from addnorm.store.bases import open_base
from addnorm.tasks.base import Baseline, Inputs
from addnorm.tasks.ensemble_inputs import EnsembleInputs, fit_table_inputs
from addnorm.tasks.ensemble_lesson import EnsembleLesson, FoldLesson
from addnorm.tasks.lesson import Examples, RowLesson, TaskLesson
from addnorm.tasks.mixed_inputs import MixedInputs
from addnorm.tasks.row_task import RowTask
from addnorm.tasks.span_lesson import SpanLesson
from addnorm.tasks.span_task import SpanTask
from addnorm.tasks.survey import Survey
from addnorm.tasks.text_inputs import TextInputs
from addnorm.tasks.window_inputs import WindowInputs
from addnorm.train.budget import Clock
from addnorm.train.hardware import Hardware, choose_device
from addnorm.train.loop import Trainer


def usual_quality(settings: Settings) -> str:
    return settings.quality_on(choose_device(settings.device).type == "cpu")


def _material(found: Survey, inputs: Inputs, settings: Settings) -> tuple[Examples, Examples, Hardware]:
    task, train, valid = found.task, found.train, found.valid
    seen = (inputs.encode(train.whole), task.encode(train.whole))
    held = seen if valid.whole is train.whole else (inputs.encode(valid.whole), task.encode(valid.whole))
    precision = inputs.defaults(len(train.rows)).precision if settings.precision == "auto" else settings.precision
    return Examples(*seen, train.rows), Examples(*held, valid.rows), Hardware.choose(settings.device, precision)


def _mixed_lesson(found: Survey, task: RowTask, text: TextInputs, settings: Settings) -> RowLesson:
    """The table's ensemble trains here, in seconds. It follows from the seed, so a resumed run gets the same one."""
    own = Settings(seed=settings.seed, day_first=settings.day_first, device=settings.device)
    others = {name: kind for name, kind in found.inputs.items() if kind != "text"}
    inputs = MixedInputs.beside(text, EnsembleInputs.fit(found.train.table, others, task, own))
    train, valid, hardware = _material(found, inputs, settings)
    seen, held = (replace(part, encoded=part.encoded.arrays) for part in (train, valid))
    alone = FoldLesson(task, inputs.table, seen, held, hardware, found.class_weights)
    recipe = full_recipe(alone, alone.defaults, own)
    with showing_progress(recipe, 0, "rows", [], verbose=False) as callback:
        state = Trainer(prepare_network(alone, own), alone, recipe, hardware).run(callback)
    train.encoded.folds[:] = alone.folds
    baseline = Baseline("table-only", "the other columns alone", state.best_predictions.numpy())
    inputs = replace(inputs, table_weights=state.network.state_dict())
    return RowLesson(task, inputs, train, valid, hardware, found.class_weights, own_baselines=(baseline,))


def prepare_lesson(found: Survey, settings: Settings, clock: Clock) -> TaskLesson:
    task, base = found.task, None
    with clock.paused():
        if found.base and (base := open_base(found.base)) and settings.pretrained is not False:
            base.fetch_weights()
    if isinstance(task, SpanTask):
        windows = WindowInputs.fit(found.train.table, found.inputs, settings, base)
        return SpanLesson.of(task, windows, *_material(found, windows, settings))
    assert isinstance(task, RowTask)
    inputs: Inputs
    if found.is_text:
        inputs = TextInputs.fit(found.train.table, found.inputs, settings, base)
        if found.is_mixed:
            return _mixed_lesson(found, task, inputs, settings)
    else:
        inputs = fit_table_inputs(found.train.table, found.inputs, task, settings)
    lesson = RowLesson(task, inputs, *_material(found, inputs, settings), found.class_weights)
    return EnsembleLesson.of(lesson) if isinstance(inputs, EnsembleInputs) else lesson


def prepare_network(lesson: TaskLesson, settings: Settings) -> nn.Module:
    """It starts out predicting the mean or the classes' shares, which also keeps a final ReLU alive."""
    lesson.hardware.seed(settings.seed)
    network = lesson.inputs.start(lesson.task, settings)
    last = [module for module in network.modules() if isinstance(module, nn.Linear)][-1]
    bias = lesson.inputs.initial_bias(lesson.task, lesson.train.truth[lesson.rows_apart])
    with torch.no_grad():
        last.bias.view(-1, len(bias)).copy_(torch.from_numpy(bias))
    return network.to(lesson.hardware.device)


def run_baselines(found: Survey, lesson: TaskLesson, settings: Settings) -> list[Baseline]:
    return [*found.task.baselines(found.train.table, found.valid.table, found.inputs, settings), *lesson.own_baselines]
