"""Numbers, dates and categories, into an ensemble of MLPs whose size and schedule follow the table."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from addnorm.config import PLAIN_MLP, given_or
from addnorm.errors import plural
from addnorm.notices import collect
from addnorm.tabular.features import Features
from addnorm.tabular.knots import ExactValues, Scaled, choose_knots, value_slots
from addnorm.tabular.noise import roughness_of
from addnorm.tasks.base import Defaults
from addnorm.tasks.ensemble_plan import EnsemblePlan, plan_ensemble
from addnorm.tasks.table_inputs import ArrayInputs, TableInputs

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from addnorm.config import Settings
    from addnorm.io.table import Table
    from addnorm.nn.ensemble import Ensemble
    from addnorm.tasks.base import Task
    from addnorm.tasks.row_task import RowTask
    from addnorm.train.hardware import Hardware

_SAMPLE_ROWS = 100_000  # Enough to place the knots.
_PASS_FLOATS = 4_000_000  # In the largest tensor of a pass.


@dataclass
class EnsembleInputs(ArrayInputs):
    kind = "ensemble"

    columns: dict[str, str]
    features: Features
    exact: list[ExactValues]
    shape: dict[str, Any]
    # These two serve training alone. The knots are saved among the weights.
    plan: EnsemblePlan | None = None
    knots: list[Scaled] = field(default_factory=list)

    @classmethod
    def fit(cls, train: Table, columns: dict[str, str], task: RowTask, settings: Settings) -> Self:
        features = Features.fit(train, columns, settings.day_first)
        sample = train.take(np.random.default_rng(0).permutation(len(train))[:_SAMPLE_ROWS])
        with collect(muted=True):
            (numbers, slots), truth = features.encode(sample), task.encode(sample)
        classes = len(task.label_names or [])
        target = task.as_numbers(truth)[:, 0] if classes else truth.astype(np.float64)
        roughness = roughness_of(numbers, slots, target)
        plan = plan_ensemble(len(train), numbers.shape[1] + slots.shape[1], classes, roughness)
        if settings.epochs:
            plan = plan.for_rows_seen(settings.epochs * len(train))
        knots = [choose_knots(feature, plan.ramps) for feature in numbers.T]
        found = [ExactValues.find(place, numbers[:, place], at, target) for place, at in enumerate(knots)]
        shape = {
            "members": given_or(settings.members, plan.members),
            "ramps": max(map(len, knots), default=1) - 1,
            "embedding": plan.embedding,
            "hidden": list(given_or(settings.hidden, plan.hidden)),
            "dropout": given_or(settings.dropout, plan.dropout),
        }
        return cls(columns, features, [exact for exact in found if exact], shape, plan, knots)

    def describe(self) -> str:
        shape, widths = self.shape, ",".join(map(str, self.shape["hidden"])) or "none"
        layers = f"hidden {widths}, dropout {shape['dropout']:g}, each column embedded in {shape['embedding']}"
        return f"ensemble of {plural(shape['members'], 'MLP')}: {layers}"

    def encode(self, table: Table) -> tuple[NDArray[Any], ...]:
        numbers, slots = self.features.encode(table)
        return numbers, slots, value_slots(numbers, self.exact)

    def random_rows(self, rows: int, longest: int, rng: np.random.Generator) -> tuple[NDArray[Any], ...]:
        return *self.features.random_rows(rows, rng), rng.integers(self._value_slots or 1, size=(rows, len(self.exact)))

    @property
    def _value_slots(self) -> int:
        return sum(1 + len(exact.values) for exact in self.exact)

    @property
    def _columns(self) -> tuple[int, int, int]:
        return self.features.width, len(self.features.categories), len(self.exact)

    def pass_limit(self, hardware: Hardware, training: bool) -> int:
        shape = self.shape
        widest = max(shape["embedding"] * sum(self._columns), *shape["hidden"], 1)
        floats = max(shape["members"] * widest, self.features.width * (shape["ramps"] + 1))
        return max(32, _PASS_FLOATS * (1 if hardware.device.type == "cpu" else 16) // floats)

    def build(self, task: Task) -> Ensemble:
        from addnorm.nn.ensemble import Ensemble

        slots = self.features.slots, self._value_slots
        ends: dict[str, Any] = {"outputs": task.outputs, "output_activation": task.output_activation}
        return Ensemble(columns=self._columns, slots=slots, **ends, **self.shape)

    def start(self, task: Task, settings: Settings) -> Ensemble:
        import torch

        assert self.plan
        network = self.build(task)
        network.numbers.bend_at([torch.from_numpy(at) for at in self.knots], self.plan.roughness)
        network.lr_factors["numbers"] = self.plan.numbers_lr
        return network

    def defaults(self, rows: int) -> Defaults:
        assert self.plan
        return self.plan.defaults(rows)

    def to_json(self) -> dict[str, Any]:
        encoding = {"features": self.features.to_json(), "exact": [asdict(exact) for exact in self.exact]}
        return {"kind": self.kind, "columns": self.columns, **encoding, "network": self.shape}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], tokenizer: str | None) -> Self:
        exact = [ExactValues(**one) for one in saved["exact"]]
        return cls(saved["columns"], Features.from_json(saved["features"]), exact, saved["network"])


def fit_table_inputs(train: Table, columns: dict[str, str], task: RowTask, settings: Settings) -> ArrayInputs:
    if settings.among(PLAIN_MLP):
        return TableInputs.fit(train, columns, settings)
    return EnsembleInputs.fit(train, columns, task, settings)
