"""The default network for a table: an ensemble of MLPs whose size and schedule depend on the table."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from addnorm.core.arrays import Floats
from addnorm.core.config import Settings, given_or
from addnorm.core.errors import listing
from addnorm.core.messages import Message, message
from addnorm.core.notices import collect, notify
from addnorm.core.stored import entry, parse
from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular.anonymity import owners_of
from addnorm.data.tabular.features import Features
from addnorm.data.tabular.knots import ExactValues, Scaled, choose_knots
from addnorm.data.tabular.probes import difficulty_of, roughness_of, useless_columns
from addnorm.data.tabular.strings import StringColumn
from addnorm.methods.mlp.presets import LARGE_TABLE, EnsemblePreset, at_best_quality, choose_preset, sized
from addnorm.methods.neural.sizing import check_table_network
from addnorm.methods.neural.spec import Candidate, Head, Measure, RowSpec
from addnorm.methods.neural.tabular import TabularPreprocessor
from addnorm.train.schedule import DataSize, Defaults, Schedule, TimeBudget, schedule_by_epoch, with_steps

if TYPE_CHECKING:
    from addnorm.nn.ensemble import Ensemble
    from addnorm.train.hardware import Hardware

_SAMPLE_ROWS = 100_000  # The rows sampled to place the knots of the piecewise-linear embeddings.
_PASS_FLOATS = 4_000_000  # The most floats in the largest tensor of a forward pass on a CPU.
_SCALE_UP_SHARE = 0.75  # The share of the time left to plan for, since time grows faster than the member count.
_MOST_ROWS_TO_SELECT = 50_000  # With more rows, the network learns weak columns and rare categories by itself.
_FEW_LEVELS, _MANY_LEVELS = 8, 50
# Where most rows have copies, the quick models get one row of each owner, as the target would otherwise look easy.
_FEWEST_OWNERS, _MOST_OWNERS = 100, 0.6
_SKEWED = 0.8  # The skewness that calls for a log link.
_HIGHEST = 2.0  # With a log link, a prediction is at most this times the largest training value.
_MAX_MEMBERS, _MAX_STEP_FACTOR = 64, 4


class Target(NamedTuple):
    """What choosing an ensemble needs to know of the task."""

    classes: int  # 0 for regression.
    values: Callable[[Table], Floats]  # One number per row.
    outputs: Callable[[Table], Floats]  # A column per output: the scaled number, or a 0 or 1 for each class.


def sample_of(train: Table) -> Table:
    return train.take(np.random.default_rng(0).permutation(len(train))[:_SAMPLE_ROWS])


def _without_useless(features: Features, encoded: tuple[Scaled, Rows], outputs: Floats) -> Features:
    owners = [*features.number_columns, *(column.name for column in features.categories)]
    names, indices = list(dict.fromkeys(owners)), {name: n for n, name in enumerate(dict.fromkeys(owners))}
    found = useless_columns(*encoded, outputs, np.array([indices[name] for name in owners], np.int64))
    if useless := [names[n] for n in found if all(column.name != names[n] for column in features.strings)]:
        notify(message("columns-useless", count=len(useless), total=len(names), columns=listing(useless, 5)))
    return features.without(useless)


def _structured_categories(features: Features, train: Table) -> list[StringColumn]:
    """Return string encoders for the categories whose names say more than their identity, as `3室2厅` does."""
    encoders = []
    for column in features.categories:
        cells = train.strings(column.name).drop_nulls().unique()
        has_numbers = len(cells) >= _FEW_LEVELS and 2 * cells.str.contains(r"\d").sum() > len(cells)
        if (has_numbers or len(cells) > _MANY_LEVELS) and not cells.str.contains(r"^[\d.]+$").all():
            encoders.append(StringColumn.fit(train, column.name))
    return encoders


@dataclass(frozen=True, kw_only=True)
class EnsembleConfig:
    members: int
    ramps: int  # The linear segments in each numeric feature's piecewise-linear embedding.
    embedding: int  # The width of each column's embedding, per member.
    hidden: list[int]
    dropout: float
    # `nn.ensemble.Ensemble` explains these four. An ensemble of format 5 or earlier has none of them.
    scaled_skip: bool = False
    log_link: float | None = None
    limits: list[float] | None = None
    has_scoring_members: bool = False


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
    def fit(cls, train: Table, columns: dict[str, str], target: Target, settings: Settings) -> Self:
        """Fit the preprocessor, and choose the ensemble's columns, size and schedule from quick models of the table."""
        sample, features = sample_of(train), Features.fit(train, columns, settings.day_first)
        with collect(muted=True):
            encoded, values, outputs = features.encode(sample), target.values(sample), target.outputs(sample)
        if len(train) <= _MOST_ROWS_TO_SELECT:
            selects = given_or(settings.select_columns, not settings.weight)
            kept = _without_useless(features, encoded, outputs) if selects else features
            kept = replace(kept, strings=kept.strings + _structured_categories(kept, train))
            if kept != features:
                with collect(muted=True):
                    features, encoded = kept, kept.encode(sample)
        apart = np.sort(np.unique(owners_of(sample), return_index=True)[1])
        if sample.groups is None or not _FEWEST_OWNERS <= len(apart) <= _MOST_OWNERS * len(sample):
            apart = np.arange(len(sample))
        numbers, slots = encoded[0][apart], encoded[1][apart]
        roughness = roughness_of(numbers, slots, values[apart])
        difficulty = difficulty_of(numbers, slots, outputs[apart], roughness**2 if target.classes <= 2 else 1.0)
        preset = choose_preset(len(train), target.classes, roughness, difficulty)
        preset = sized(
            preset, len(train), features.width + len(features.categories) + len(features.strings), target.classes
        )
        if settings.quality == "best" and not settings.time:  # A budget sizes the ensemble by itself.
            preset = at_best_quality(preset, difficulty, len(train))
        spec = cls.of(TabularPreprocessor(columns, features), preset, (encoded[0], values), len(train), settings)
        return replace(spec, config=replace(spec.config, scaled_skip=True))

    @classmethod
    def of(
        cls,
        preprocessor: TabularPreprocessor,
        preset: EnsemblePreset,
        sample: tuple[Scaled, Floats],
        rows: int,
        settings: Settings,
    ) -> Self:
        """Return the spec for a preset and the user's settings. `sample` holds some rows' numbers and targets."""
        numbers, target = sample
        if settings.epochs:
            preset = preset.for_rows_seen(settings.epochs * rows)
        check_table_network(given_or(settings.hidden, preset.hidden), given_or(settings.members, preset.members))
        knots = [choose_knots(feature, preset.ramps) for feature in numbers.T]
        found = [ExactValues.find(place, numbers[:, place], at, target) for place, at in enumerate(knots)]
        return cls(
            preprocessor=replace(preprocessor, exact=[exact for exact in found if exact]),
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
            train_rows=rows,
        )

    def for_amounts(self, values: Floats, centre: float, scale: float) -> Self:
        """Keep the predictions of a target that is never negative so too, with a log link if the target is skewed."""
        if values.min() < 0 or centre <= 0:
            return self
        is_skewed = np.mean(((values - centre) / scale) ** 3) > _SKEWED
        highest = (_HIGHEST * values.max() - centre) / scale if is_skewed else float(np.finfo(np.float32).max)
        limits = [-centre / scale * (1 - 1e-6), float(highest)]  # Rounding must not take a prediction below 0.
        return replace(self, config=replace(self.config, log_link=scale / centre if is_skewed else None, limits=limits))

    def for_later_rows(self) -> Self:
        """Return the spec for a split by time, where members that lack the latest rows must not predict later ones.

        It validates only at the end, as an early step that suits one period by chance does worse on the next. A new
        network does not learn single dates by their exact value, which later rows never have.
        """
        assert self.preset
        inputs, config = self.preprocessor, replace(self.config, has_scoring_members=self.config.members > 1)
        if not self.continues:
            names = inputs.features.number_columns
            exact = [one for one in inputs.exact or [] if inputs.columns[names[one.feature]] != "date"]
            inputs = replace(inputs, exact=exact)
        return replace(self, preprocessor=inputs, preset=replace(self.preset, validations=1), config=config)

    @property
    def _column_counts(self) -> tuple[int, int, int]:
        features = self.preprocessor.features
        return features.width, len(features.categories), len(self.preprocessor.exact or [])

    @property
    def _bag_lengths(self) -> list[int]:
        return [column.length for column in self.preprocessor.features.strings]

    def describe(self) -> Message:
        config, widths = self.config, ",".join(map(str, self.config.hidden)) or "none"
        return message(
            "network-ensemble", count=config.members, hidden=widths, dropout=config.dropout, embedding=config.embedding
        )

    def build(self, head: Head) -> Ensemble:
        from addnorm.nn.ensemble import Ensemble

        slots = self.preprocessor.features.slots, self.preprocessor.exact_slots
        arguments = {"outputs": head.outputs, "output_activation": head.activation, **asdict(self.config)}
        arguments |= {"ngram_slots": self.preprocessor.ngram_slots[-1], "bag_lengths": self._bag_lengths}
        return Ensemble(columns=self._column_counts, slots=slots, **arguments)

    def _starting_network(self, head: Head, settings: Settings) -> Ensemble:
        import torch

        network = self.build(head)
        if not self.continues:
            network.numbers.set_knots([torch.tensor(at) for at in self.knots], self.roughness)
        network.lr_factors["numbers"] = self.numbers_lr
        return network

    def pass_limit(self, hardware: Hardware, training: bool) -> int:
        config = self.config
        widest = max(config.embedding * (sum(self._column_counts) + sum(self._bag_lengths)), *config.hidden, 1)
        floats = max(config.members * widest, self.preprocessor.features.width * (config.ramps + 1))
        return max(32, _PASS_FLOATS * (1 if hardware.device.type == "cpu" else 16) // floats)

    def defaults(self, size: DataSize, settings: Settings) -> Defaults:
        assert self.preset
        return self.preset.defaults(size.examples)

    def fit_to_budget(self, size: DataSize, settings: Settings, measure: Measure) -> tuple[Candidate, Schedule]:
        chosen, defaults = self.candidate(size, settings), self.defaults(size, settings)
        if settings.time and not self.continues:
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
