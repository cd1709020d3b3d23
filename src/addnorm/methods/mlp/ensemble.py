"""The default method for a table: an ensemble of MLPs whose size and schedule depend on the table."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np

from addnorm.core.arrays import Floats
from addnorm.core.config import given_or
from addnorm.core.messages import message
from addnorm.core.notices import collect, notify
from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular.anonymity import owners_of
from addnorm.data.tabular.features import Features
from addnorm.data.tabular.knots import ExactValues, Scaled, choose_knots
from addnorm.data.tabular.probes import difficulty_of, roughness_of
from addnorm.methods.base import Fitted
from addnorm.methods.mlp.base import TableMethod, TablePredictor
from addnorm.methods.mlp.columns import old_slots, structured_categories, with_new_categories, without_useless
from addnorm.methods.mlp.presets import (
    LARGE_TABLE,
    EnsemblePreset,
    at_best_quality,
    choose_preset,
    preset_to_go_on,
    sized,
)
from addnorm.methods.mlp.spec import EnsembleConfig, EnsembleSpec
from addnorm.methods.neural.method import Budget
from addnorm.methods.neural.sizing import check_table_network
from addnorm.methods.neural.tabular import TabularPreprocessor
from addnorm.tasks.base.row import RowTask
from addnorm.tasks.base.task import Head
from addnorm.tasks.problem.earlier import EarlierModel
from addnorm.tasks.problem.labelled import LabelledProblem
from addnorm.tasks.regress import Regress
from addnorm.train.schedule import DataSize, Defaults, TimeBudget, TrainingOptions, schedule_by_epoch, with_steps

if TYPE_CHECKING:
    from torch import nn

    from addnorm.methods.mlp.training import EnsembleModule
    from addnorm.train.hardware import Hardware
    from addnorm.train.run import Run
    from addnorm.train.state import State


_SAMPLE_ROWS = 100_000  # The rows sampled to place the knots of the piecewise-linear embeddings.
_SCALE_UP_SHARE = 0.75  # The share of the time left to plan for, since time grows faster than the member count.
_MOST_ROWS_TO_SELECT = 50_000  # With more rows, the network learns weak columns and rare categories by itself.
# Where most rows have copies, the quick models get one row of each owner, as the target would otherwise look easy.
_FEWEST_OWNERS, _MOST_OWNERS = 100, 0.6
_MAX_MEMBERS, _MAX_STEP_FACTOR = 64, 4


@dataclass(frozen=True, kw_only=True)
class EnsembleOptions(TrainingOptions):
    members: int | None
    hidden: tuple[int, ...] | None
    quality: str | None
    select_columns: bool | None


def sample_of(train: Table) -> Table:
    return train.take(np.random.default_rng(0).permutation(len(train))[:_SAMPLE_ROWS])


def target_values(task: RowTask, table: Table) -> Floats:
    """Return the target as one number for each row."""
    truth = task.encode(table)
    return task.as_numbers(truth)[:, 0] if task.label_names or truth.ndim > 1 else truth.astype(np.float64)


@dataclass(frozen=True, kw_only=True)
class EnsembleMethod(TableMethod[EnsembleSpec]):
    kind = EnsembleSpec.kind
    Options: ClassVar[type[Any]] = EnsembleOptions
    Spec = EnsembleSpec
    training_fields: ClassVar[tuple[str, ...]] = ("knots", "roughness", "numbers_lr")

    options: EnsembleOptions
    knots: list[Scaled] = field(default_factory=list)  # Per numeric feature. A saved model has them in its weights.
    roughness: float = 0.0  # `EnsemblePreset` explains `roughness` and `numbers_lr`.
    numbers_lr: float = 1.0
    folds: Rows | None = None  # For cross-fitting: the fold of each row of the training table, or -1.
    # Only planning uses the fields below.
    preset: EnsemblePreset | None = None
    train_rows: int = 0

    @classmethod
    def propose(cls, problem: LabelledProblem, options: EnsembleOptions) -> Self:
        train = problem.train.whole if problem.by_time else problem.train.table
        if problem.earlier:
            method = cls._going_on(problem.earlier, train, options)
        else:
            method = cls.for_rows(problem, train, options)
        return method._for_later_rows() if problem.by_time else method

    @classmethod
    def for_rows(cls, problem: LabelledProblem, train: Table, options: EnsembleOptions) -> Self:
        """Fit the preprocessor, and choose the ensemble's columns, size and schedule from quick models of `train`."""
        task, columns, settings = problem.row_task, problem.table_columns, problem.settings
        sample, features = sample_of(train), Features.fit(train, columns, settings.day_first)
        with collect(muted=True):
            encoded, values = features.encode(sample), target_values(task, sample)
            outputs, classes = task.as_numbers(task.encode(sample)), len(task.label_names or [])
        if len(train) <= _MOST_ROWS_TO_SELECT:
            selects = given_or(options.select_columns, not settings.weight)
            kept = without_useless(features, encoded, outputs) if selects else features
            kept = replace(kept, strings=kept.strings + structured_categories(kept, train))
            if kept != features:
                with collect(muted=True):
                    features, encoded = kept, kept.encode(sample)

        apart = np.sort(np.unique(owners_of(sample), return_index=True)[1])
        if sample.groups is None or not _FEWEST_OWNERS <= len(apart) <= _MOST_OWNERS * len(sample):
            apart = np.arange(len(sample))
        numbers, slots = encoded[0][apart], encoded[1][apart]
        roughness = roughness_of(numbers, slots, values[apart])
        difficulty = difficulty_of(numbers, slots, outputs[apart], roughness**2 if classes <= 2 else 1.0)
        preset = choose_preset(len(train), classes, roughness, difficulty)
        preset = sized(preset, len(train), features.width + len(features.categories) + len(features.strings), classes)
        if options.quality == "best" and not options.time:  # A budget sizes the ensemble by itself.
            preset = at_best_quality(preset, len(train))

        method = cls.of(TabularPreprocessor(columns, features), preset, (encoded[0], values), len(train), options)
        spec = replace(method.spec, config=replace(method.spec.config, scaled_skip=True))
        if isinstance(task, Regress) and not problem.text_columns:  # BERT's correction would undo the limits.
            with collect(muted=True):
                spec = spec.for_amounts(task.encode(train), task.centre, task.scale)
        return replace(method, network=spec)

    @classmethod
    def of(
        cls,
        preprocessor: TabularPreprocessor,
        preset: EnsemblePreset,
        sample: tuple[Scaled, Floats],
        rows: int,
        options: EnsembleOptions,
    ) -> Self:
        """Return the method for a preset and the user's settings. `sample` holds some rows' numbers and targets."""
        numbers, target = sample
        if options.epochs:
            preset = preset.for_rows_seen(options.epochs * rows)
        members, hidden = given_or(options.members, preset.members), list(given_or(options.hidden, preset.hidden))
        check_table_network(hidden, members)
        knots = [choose_knots(feature, preset.ramps) for feature in numbers.T]
        found = [ExactValues.find(place, numbers[:, place], at, target) for place, at in enumerate(knots)]
        config = EnsembleConfig(
            members=members,
            ramps=max(map(len, knots), default=1) - 1,
            embedding=preset.embedding,
            hidden=hidden,
            dropout=given_or(options.dropout, preset.dropout),
        )
        return cls(
            options=options,
            network=EnsembleSpec(
                preprocessor=replace(preprocessor, exact=[one for one in found if one]), config=config
            ),
            knots=knots,
            roughness=preset.roughness,
            numbers_lr=preset.numbers_lr,
            preset=preset,
            train_rows=rows,
        )

    @classmethod
    def _going_on(cls, start: EarlierModel, train: Table, options: EnsembleOptions) -> Self:
        """Return a trained ensemble with a short schedule for these rows, and with their new categories added."""
        earlier = cls.earlier_spec(start)
        preset, features = preset_to_go_on(len(train)), with_new_categories(earlier.preprocessor.features, train)
        spec = replace(earlier, preprocessor=replace(earlier.preprocessor, features=features), trees=None)
        method = cls(options=options, network=spec, numbers_lr=preset.numbers_lr)
        return replace(method, preset=preset, train_rows=len(train), start=start)

    def _for_later_rows(self) -> Self:
        """Return the method for a split by time, where members that lack the latest rows must not predict later ones.

        It validates only at the end, as an early step that suits one period by chance does worse on the next. A new
        network does not learn single dates by their exact value, which later rows never have.
        """
        assert self.preset
        inputs, config = self.spec.preprocessor, self.spec.config
        if not self.start:
            names = inputs.features.number_columns
            exact = [one for one in inputs.exact or [] if inputs.columns[names[one.feature]] != "date"]
            inputs = replace(inputs, exact=exact)
        spec = EnsembleSpec(preprocessor=inputs, config=replace(config, has_scoring_members=config.members > 1))
        return replace(self, network=spec, preset=replace(self.preset, validations=1))

    def reads(self) -> set[str]:
        unread = (
            {"quality", "select_columns"} if self.start else {"quality"} if self.options.quality == "fast" else set()
        )
        return super().reads() - unread

    def module(self, problem: LabelledProblem, hardware: Hardware) -> EnsembleModule:
        from addnorm.methods.mlp.training import EnsembleModule

        return EnsembleModule(hardware, self.spec, problem, self.folds)

    def initialise(self, problem: LabelledProblem, head: Head) -> nn.Module:
        import torch

        from addnorm.methods.neural.warm_start import load_earlier, with_output_bias

        network, config = self.spec.build(head), self.spec.config
        network.lr_factors["numbers"] = self.numbers_lr
        with_output_bias(network, head)
        if earlier := self.start:
            slots = old_slots(self.earlier_spec(earlier).preprocessor.features, self.spec.preprocessor.features)
            skip, grown = ["skip"] * config.scaled_skip, {"categories.weight": slots}
            load_earlier(network, earlier, problem.task, members=config.members, more_outputs=skip, rows=grown)
        elif config.variants:
            roughness = self.roughness * torch.tensor([one.roughness for one in config.variants] * config.embedding)
            network.numbers.set_knots([torch.tensor(at) for at in self.knots], roughness[:, None])
            network.divide_by_rates()
        else:
            network.numbers.set_knots([torch.tensor(at) for at in self.knots], self.roughness)
        return network

    def defaults(self, size: DataSize) -> Defaults:
        assert self.preset
        return self.preset.defaults(size.examples)

    def within_budget(self, size: DataSize, budget: Budget) -> Self:
        chosen, defaults = self.without_time_limit(size), self.defaults(size)
        if self.options.time and not self.start:
            members, steps = chosen._scaled_up(budget(chosen))
            if members != self.spec.config.members:
                larger = replace(self.spec, config=replace(self.spec.config, members=members))
                chosen = replace(chosen, network=larger, options=replace(self.options, members=members))
            chosen = chosen.with_recipe(with_steps(chosen.recipe, steps, defaults, self.options))
        return replace(chosen, schedule=schedule_by_epoch(budget(chosen), chosen.recipe, defaults))

    def _scaled_up(self, budget: TimeBudget) -> tuple[int, int]:
        """Return the member count and the steps, scaled up to use spare time. Values that the user set are kept."""
        members, options, steps = self.spec.config.members, self.options, self.recipe.steps
        room, step_factor = _SCALE_UP_SHARE * budget.left / budget.speed.seconds(self.recipe), 1.0
        if self.train_rows >= LARGE_TABLE and not options.has_length and room > 1:
            step_factor = min(_MAX_STEP_FACTOR, room if options.members or room < 2 else math.sqrt(room))
        more = options.members or max(members, min(_MAX_MEMBERS, 2 * int(members * room / step_factor / 2)))
        if (scaled_up := (more, int(steps * step_factor))) != (members, steps):
            notify(message("time-to-spare", members=more, steps=scaled_up[1], usual_members=members, usual_steps=steps))
        return scaled_up

    def plan_facts(self, problem: LabelledProblem, run: Run) -> dict[str, Any]:
        held_out = self.module(problem, run.hardware).held_out_members  # Stored under the key "scouts".
        return super().plan_facts(problem, run) | ({"scouts": held_out} if held_out < self.spec.config.members else {})

    def fit(self, problem: LabelledProblem, run: Run) -> Fitted:
        from addnorm.methods.mlp.runtime import FirstMembers

        fitted, count = super().fit(problem, run), self.module(problem, run.hardware).held_out_members
        if count == self.spec.config.members:
            return fitted
        whole = cast(TablePredictor, fitted.predictor)
        return replace(fitted, held_out_predictor=replace(whole, forward=FirstMembers(whole.network, self.spec, count)))

    def cross_fitted(self, problem: LabelledProblem, run: Run, folds: Rows | None = None) -> tuple[Rows, State]:
        """Train members that each leave out one fold of the training rows. Return each row's fold, or else -1, too."""
        from addnorm.nn.ensemble import FOLDS
        from addnorm.train.run import Run

        rows, by_row = problem.train.rows, np.full(len(problem.train.whole), -1)
        by_row[rows] = problem.folds(rows, FOLDS, self.options.seed) if folds is None else folds
        method = replace(self, folds=by_row)
        method = method.without_time_limit(method.module(problem, run.hardware).size)
        return by_row, method.train(problem, Run(run.hardware))

    def repeat_settings(self, problem: LabelledProblem) -> dict[str, Any]:
        """Add the batch size if `--epochs` was given, since that can lower it and the steps alone would not."""
        return super().repeat_settings(problem) | (
            {"batch_size": self.recipe.batch_size} if self.options.epochs else {}
        )
