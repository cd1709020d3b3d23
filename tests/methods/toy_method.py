"""A whole method in one file, with no torch: the mean target of the nearest training rows."""

from dataclasses import asdict, dataclass

import numpy as np

from addnorm.core.options import Options
from addnorm.core.stored import entry
from addnorm.data.tabular.features import Features
from addnorm.methods.base import Fitted
from addnorm.methods.labelled import LabelledMethod
from addnorm.methods.predictor import LabelledPredictor
from addnorm.methods.registry import register
from addnorm.store.saved import Saved
from addnorm.tasks.regress import Regress


@dataclass(frozen=True, kw_only=True)
class NeighbourOptions(Options):
    members: int | None  # The number of neighbours.


@dataclass(frozen=True, kw_only=True)
class Neighbours(LabelledPredictor):
    types: dict[str, str]
    encoder: Features
    count: int
    points: np.ndarray
    targets: np.ndarray

    @property
    def columns(self):
        return self.types

    def predictions(self, table):
        distances = np.square(self.encoder.encode(table)[0][:, None] - self.points).sum(axis=2)
        return self.targets[distances.argsort(axis=1)[:, : self.count]].mean(axis=1)

    def saved(self):
        inputs = {"kind": "neighbours", "columns": self.types, "features": asdict(self.encoder), "count": self.count}
        return Saved(inputs, {"points": self.points, "targets": self.targets})


@register
@dataclass(frozen=True, kw_only=True)
class NeighbourMethod(LabelledMethod):
    kind = "neighbours"
    Options = NeighbourOptions

    @classmethod
    def suits(cls, source, task):
        return task is Regress

    def fit(self, problem, run):
        train = problem.train
        encoder = Features.fit(train.table, problem.columns)
        predictor = Neighbours(
            task=problem.task,
            types=problem.columns,
            encoder=encoder,
            count=self.options.members or 5,
            points=encoder.encode(train.table)[0],
            targets=train.truth[train.rows],
        )
        return Fitted(predictor=predictor, predictions=predictor.predictions(problem.valid.table))

    @classmethod
    def load(cls, task, saved, runtime):
        inputs, encoder = saved.inputs, entry(saved.inputs, "features", Features)
        return Neighbours(task=task, types=inputs["columns"], encoder=encoder, count=inputs["count"], **saved.weights)
