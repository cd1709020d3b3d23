"""What the ensemble and the plain MLP share: their predictor, and the base class of their methods."""

import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from addnorm.core.arrays import Floats
from addnorm.data.io.table import Rows
from addnorm.data.tabular.features import Features
from addnorm.methods.neural.method import LabelledNetworkMethod
from addnorm.methods.neural.predictor import RowPredictor
from addnorm.methods.neural.spec import RowSpec
from addnorm.methods.predictor import Arrays, Explainer
from addnorm.tasks.problem.earlier import EarlierModel, WarmStart
from addnorm.tasks.problem.labelled import LabelledProblem

AnyTableSpec = TypeVar("AnyTableSpec", bound=RowSpec)


@dataclass(frozen=True, kw_only=True)
class TablePredictor(RowPredictor):
    spec: Any  # An `EnsembleSpec` or an `MlpSpec`.

    @property
    def features(self) -> Features:
        return self.spec.preprocessor.features

    def in_double_precision(self) -> Self:
        from addnorm.methods.mlp.runtime import DoublePrecision

        return replace(self, forward=DoublePrecision(copy.deepcopy(self.network).cpu().double(), self.spec))

    def explainer(self) -> Explainer:
        def outputs(variants: Arrays, rows: Rows) -> Floats:
            return self.forward(variants, np.arange(len(rows)), lambda _: None)

        return Explainer(None, partial(self.spec.preprocessor.variants, outputs=outputs))


@dataclass(frozen=True, kw_only=True)
class TableMethod(LabelledNetworkMethod[AnyTableSpec]):
    Predictor = TablePredictor
    warm_start = WarmStart.NETWORK
    unused_note = "table"

    start: EarlierModel | None = None  # The model whose network goes on training, in the size that it has.

    def reads(self) -> set[str]:
        return super().reads() - ({"dropout"} if self.start else set())

    def set_up(self, problem: LabelledProblem) -> Self:
        return LabelledNetworkMethod.set_up(replace(self, start=problem.earlier), problem)  # A resumed run lacks it.

    @classmethod
    def earlier_spec(cls, earlier: EarlierModel) -> AnyTableSpec:
        return cls.Spec.from_json(earlier.saved.inputs, {})

    def preview(self, problem: LabelledProblem) -> dict[str, Any]:
        self.spec.preprocessor.encode(problem.train.whole)  # For the notices on unreadable cells and rare categories.
        return self.facts(problem)
