"""How much a row of each class counts in the loss."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.errors import ConfigError, suggestion
from addnorm.io.categories import category_keys
from addnorm.metrics import Floats
from addnorm.notices import notify
from addnorm.tasks.base import Task
from addnorm.tasks.classify import Classify


def class_weights(task: Task, truth: NDArray[np.int64], wanted: str | dict[str, float]) -> Floats:
    """`balanced` makes every class count the same in all. The weights of the rows in `truth` average 1."""
    if not isinstance(task, Classify):
        raise ConfigError(
            f"--class-weight suits classes, not --task {task.name}. Leave it out, or add --task classify."
        )
    counts = np.bincount(truth, minlength=len(task.classes))
    usual = counts.sum() / np.count_nonzero(counts)  # For a class that only the validation rows have.
    weights = np.where(counts, usual / counts.clip(1), 1.0)
    if isinstance(wanted, dict):
        weights, known = np.ones(len(counts)), category_keys(pl.Series(task.classes)).to_list()
        for (name, weight), key in zip(wanted.items(), category_keys(pl.Series(list(wanted))), strict=True):
            if key not in known:
                raise ConfigError(
                    f"--class-weight names {name!r}, which is no class of {task.target!r}. "
                    f"{suggestion(name, task.classes)}"
                )
            weights[known.index(key)] = weight
    notify("With class weights, the probabilities lean towards the heavier classes, and are no longer frequencies.")
    return weights * counts.sum() / (weights * counts).sum()
