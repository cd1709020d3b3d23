"""Warnings about a validation set whose score would mislead."""

from collections.abc import Mapping

import numpy as np

from addnorm.config import Settings
from addnorm.io.table import Subset, Table
from addnorm.messages import message
from addnorm.notices import collect, notify
from addnorm.tabular.dates import parse_dates
from addnorm.tabular.schema import infer_column
from addnorm.tasks.base.labelled import LabelledTask
from addnorm.tasks.classify import RARE_SHARE, Classify

_SAMPLE_ROWS, _FEWEST_TIMES, _MOST_OUT_OF_ORDER = 5000, 10, 0.02
_ENOUGH_RARE_ROWS = 20


def _is_in_time_order(table: Table, name: str, settings: Settings) -> bool:
    with collect(muted=True):
        days = parse_dates(
            table.take(np.arange(0, len(table), 1 + len(table) // _SAMPLE_ROWS)), name, settings.day_first
        ).days
    steps = np.sign(np.diff(days[~np.isnan(days)]))
    forward, backward = (steps > 0).sum(), (steps < 0).sum()
    return bool(
        forward + backward >= _FEWEST_TIMES and min(forward, backward) <= _MOST_OUT_OF_ORDER * (forward + backward)
    )


def warn_of_misleading_split(
    train: Subset, valid: Subset, inputs: Mapping[str, str], task: LabelledTask, settings: Settings
) -> None:
    """Warn if random rows validate a file that is ordered in time, or if the validation set has few of a rare class."""
    if valid.whole is train.whole and settings.split_by_time is None:
        sample = train.whole.head(_SAMPLE_ROWS)
        with collect(muted=True):
            ignored = {name: infer_column(sample, name).type for name in sample.find_all(settings.ignore, "to ignore")}
        dates = (name for name, kind in {**inputs, **ignored}.items() if kind == "date")
        if name := next((name for name in dates if _is_in_time_order(train.whole, name, settings)), None):
            notify(message("rows-in-time-order", column=name))
    if isinstance(task, Classify) and not settings.folds:
        with collect(muted=True):
            counts, held = np.bincount(task.encode(train.table)), task.encode(valid.table)
        rare = int((held != counts.argmax()).sum())
        if counts.max() >= (1 - RARE_SHARE) * counts.sum() and rare < _ENOUGH_RARE_ROWS:
            notify(message("valid-few-rare-rows", count=rare, name=task.classes[counts.argmax()]))
