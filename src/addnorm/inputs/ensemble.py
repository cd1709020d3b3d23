"""The default network for a table: an ensemble of MLPs whose size and schedule depend on the table."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from addnorm.config import Settings, given_or
from addnorm.inputs.base import Candidate, Head, Measure, RowSpec
from addnorm.inputs.ensemble_presets import LARGE_TABLE, EnsemblePreset, choose_preset
from addnorm.inputs.tabular import TabularPreprocessor
from addnorm.io.table import Table
from addnorm.messages import Message, message
from addnorm.notices import collect, notify
from addnorm.stored import entry, parse
from addnorm.tabular.features import Features
from addnorm.tabular.knots import ExactValues, Scaled, choose_knots
from addnorm.tabular.noise import roughness_of
from addnorm.train.schedule import DataSize, Defaults, Schedule, TimeBudget, schedule_by_epoch, with_steps

if TYPE_CHECKING:
    from addnorm.metrics import Floats
    from addnorm.nn.ensemble import Ensemble
    from addnorm.train.hardware import Hardware

_SAMPLE_ROWS = 100_000  # The rows sampled to place the knots of the piecewise-linear embeddings.
_PASS_FLOATS = 4_000_000  # The most floats in the largest tensor of a forward pass on a CPU.
_SCALE_UP_SHARE = 0.75  # The share of the time left to plan for, since time grows faster than the member count.
_MAX_MEMBERS, _MAX_STEP_FACTOR = 64, 4


@dataclass(frozen=True, kw_only=True)
class EnsembleConfig:
    members: int
    ramps: int  # The linear segments in each numeric feature's piecewise-linear embedding.
    embedding: int  # The width of each column's embedding, per member.
    hidden: list[int]
    dropout: float


@dataclass(frozen=True, kw_only=True)
class EnsembleSpec(RowSpec):
    kind = "ensemble"
    best_by_score = False  # The best accuracy over many validations is mostly noise.
    training_fields = ("knots", "roughness", "numbers_lr")

    preprocessor: TabularPreprocessor
    config: EnsembleConfig
    knots: list[Scaled] = field(default_factory=list)  # Per numeric feature. A saved model has them in its weights.
    roughness: float = 0.0  # `EnsemblePreset` explains `roughness` and `numbers_lr`.
    numbers_lr: float = 1.0
    # Only planning uses `preset` and `train_rows`.
    preset: EnsemblePreset | None = None
    train_rows: int = 0

    @classmethod
    def fit(
        cls,
        train: Table,
        columns: dict[str, str],
        target_of: Callable[[Table], Floats],
        classes: int,
        settings: Settings,
    ) -> Self:
        """Fit the preprocessor and size the ensemble. `target_of` gives a number per row; regression has 0 classes."""
        features = Features.fit(train, columns, settings.day_first)
        sample = train.take(np.random.default_rng(0).permutation(len(train))[:_SAMPLE_ROWS])
        with collect(muted=True):
            (numbers, slots), target = features.encode(sample), target_of(sample)
        roughness = roughness_of(numbers, slots, target)
        preset = choose_preset(len(train), numbers.shape[1] + slots.shape[1], classes, roughness)
        if settings.epochs:
            preset = preset.for_rows_seen(settings.epochs * len(train))
        knots = [choose_knots(feature, preset.ramps) for feature in numbers.T]
        found = [ExactValues.find(place, numbers[:, place], at, target) for place, at in enumerate(knots)]
        return cls(
            preprocessor=TabularPreprocessor(columns, features, [exact for exact in found if exact]),
            config=EnsembleConfig(
                members=given_or(settings.members, preset.members),
                ramps=max(map(len, knots), default=1) - 1,
                embedding=preset.embedding,
                hidden=list(given_or(settings.hidden, preset.hidden)),
                dropout=given_or(settings.dropout, preset.dropout),
            ),
            knots=knots,
            roughness=preset.roughness,
            numbers_lr=preset.numbers_lr,
            preset=preset,
            train_rows=len(train),
        )

    @property
    def _column_counts(self) -> tuple[int, int, int]:
        features = self.preprocessor.features
        return features.width, len(features.categories), len(self.preprocessor.exact or [])

    def describe(self) -> Message:
        config, widths = self.config, ",".join(map(str, self.config.hidden)) or "none"
        return message(
            "network-ensemble", count=config.members, hidden=widths, dropout=config.dropout, embedding=config.embedding
        )

    def build(self, head: Head) -> Ensemble:
        from addnorm.nn.ensemble import Ensemble

        slots = self.preprocessor.features.slots, self.preprocessor.exact_slots
        arguments = {"outputs": head.outputs, "output_activation": head.activation, **asdict(self.config)}
        return Ensemble(columns=self._column_counts, slots=slots, **arguments)

    def _starting_network(self, head: Head, settings: Settings) -> Ensemble:
        import torch

        network = self.build(head)
        network.numbers.set_knots([torch.tensor(at) for at in self.knots], self.roughness)
        network.lr_factors["numbers"] = self.numbers_lr
        return network

    def pass_limit(self, hardware: Hardware, training: bool) -> int:
        config = self.config
        widest = max(config.embedding * sum(self._column_counts), *config.hidden, 1)
        floats = max(config.members * widest, self.preprocessor.features.width * (config.ramps + 1))
        return max(32, _PASS_FLOATS * (1 if hardware.device.type == "cpu" else 16) // floats)

    def defaults(self, size: DataSize, settings: Settings) -> Defaults:
        assert self.preset
        return self.preset.defaults(size.examples)

    def fit_to_budget(self, size: DataSize, settings: Settings, measure: Measure) -> tuple[Candidate, Schedule]:
        chosen, defaults = self.candidate(size, settings), self.defaults(size, settings)
        if settings.time:
            members, steps = self._scaled_up(chosen, measure(chosen))
            if members != self.config.members:
                larger = replace(self, config=replace(self.config, members=members))
                chosen = chosen._replace(spec=larger, settings=replace(settings, members=members))
            chosen = chosen._replace(recipe=with_steps(chosen.recipe, steps, defaults, settings))
        return chosen, schedule_by_epoch(measure(chosen), chosen.recipe, defaults)

    def _scaled_up(self, usual: Candidate, budget: TimeBudget) -> tuple[int, int]:
        """Return the member count and the steps, scaled up to use spare time. Values that the user set are kept."""
        members, settings, steps = self.config.members, usual.settings, usual.recipe.steps
        room, step_factor = _SCALE_UP_SHARE * budget.left / budget.speed.seconds(usual.recipe), 1.0
        if self.train_rows >= LARGE_TABLE and not settings.has_length and room > 1:
            step_factor = min(_MAX_STEP_FACTOR, room if settings.members or room < 2 else math.sqrt(room))
        more = settings.members or max(members, min(_MAX_MEMBERS, 2 * int(members * room / step_factor / 2)))
        if (scaled_up := (more, int(steps * step_factor))) != (members, steps):
            notify(message("time-to-spare", members=more, steps=scaled_up[1], usual_members=members, usual_steps=steps))
        return scaled_up

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "network": asdict(self.config)}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], tokenizers: Mapping[str, str]) -> Self:
        entry(saved, "exact", list)
        return cls(preprocessor=parse(saved, TabularPreprocessor), config=entry(saved, "network", EnsembleConfig))
