"""The blend of boosted trees and MLPs. The trees are fitted first, and their weight once the MLPs have trained."""

# N rows, O outputs, C candidates

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from addnorm.core.arrays import Floats
from addnorm.core.messages import lookup, message
from addnorm.core.progress import progress_bar
from addnorm.core.terminal import number
from addnorm.data.io.table import Rows
from addnorm.data.tabular.split import out_of_fold
from addnorm.methods.base import Fitted
from addnorm.methods.blending import Targets, shrunk_weight
from addnorm.methods.mlp.base import TablePredictor
from addnorm.methods.mlp.columns import old_slots
from addnorm.methods.mlp.ensemble import EnsembleMethod, EnsembleOptions
from addnorm.methods.mlp.spec import TreesConfig
from addnorm.methods.mlp.variants import Selection, with_selected_members
from addnorm.methods.neural.spec import encoded_table
from addnorm.methods.trees.fitting import DEPTH, Booster, Examples, Trees, tree_sums
from addnorm.store import folder
from addnorm.tasks.problem.labelled import LabelledProblem, LabelledRows

if TYPE_CHECKING:
    from addnorm.train.run import Run

_MOST_ROUNDS, _MOST_TREES, _ROUNDS_TO_GO_ON, _RATE = 400, 1000, 100, 0.08
_MOST_OUTPUTS = 12  # Each output needs its own trees. With more, they are slow, and far behind the MLPs.
_FEWEST_ROWS, _MOST_ROWS, _MOST_CELLS, _MOST_ROWS_TO_REFIT = 50, 200_000, 5_000_000, 20_000
_LEAST_WEIGHT = 0.1  # Trees with less are dropped: they would slow every prediction, for next to nothing.
_TREE_SECONDS, _CELL_SECONDS, _TIME_SHARE = 0.003, 1e-8, 0.4  # The usual cost of a tree, and its share of `--time`.


@dataclass(frozen=True, kw_only=True)
class BlendOptions(EnsembleOptions):
    trees: bool | None


@dataclass(frozen=True, kw_only=True)
class BlendMethod(EnsembleMethod):
    Options = BlendOptions
    training_fields = (*EnsembleMethod.training_fields, "held_out_trees", "final_trees", "trees_weight")

    options: BlendOptions
    held_out_trees: Trees | None = None  # They never saw the validation rows.
    final_trees: Trees | None = None  # Fitted again on all the rows, if that is worth its time.
    trees_weight: float | None = None  # From the cross-validation that selected the members, if there was one.

    def _rounds(self, problem: LabelledProblem) -> int:
        return min(_ROUNDS_TO_GO_ON if self.start else _MOST_ROUNDS, _MOST_TREES // problem.task.head.outputs)

    def _most_rows(self, problem: LabelledProblem) -> tuple[int, int]:
        """Return the rows that the trees learn from, and their number of features."""
        features = self.spec.preprocessor.features
        width = features.width + len(features.categories) * problem.task.head.outputs
        return min(len(problem.train.whole), _MOST_ROWS, max(10_000, _MOST_CELLS // (width or 1))), width

    @property
    def _earlier(self) -> TreesConfig | None:
        return self.earlier_spec(self.start).trees if self.start else None

    @property
    def _selects(self) -> bool:
        return self.options.quality == "best" and not (self.options.time or self.start)

    def _goes_on(self, problem: LabelledProblem) -> bool:
        """Return whether an earlier model has trees for the same outputs and loss."""
        if not (self.start and self._earlier) or (self._earlier.log_link and problem.task.metric == "mae"):
            return False
        return self.start.task.output_names == problem.task.output_names

    def _obstacle(self, problem: LabelledProblem) -> str | None:
        """Return the end of the id of the message that says why there are no trees, or None if there are."""
        (rows, width), outputs, options = self._most_rows(problem), problem.task.head.outputs, self.options
        seconds = self._rounds(problem) * outputs * (_TREE_SECONDS + _CELL_SECONDS * rows * width)
        obstacles = {
            "off": options.trees is False,
            "columns": not width,
            "base": self.start and not self._goes_on(problem),  # New trees would know only the new rows.
            "rows": rows < _FEWEST_ROWS and not self.start,
            "classes": outputs > _MOST_OUTPUTS and not self.start,
            "time": options.time and not self.start and seconds > _TIME_SHARE * options.time,
        }
        return next(
            (name for name, holds in obstacles.items() if holds and (name == "columns" or not options.trees)), None
        )

    def _earlier_trees(self, problem: LabelledProblem) -> Trees | None:
        if not (self.start and self._goes_on(problem)):
            return None
        with folder.reading(self.start.name):
            weights = self.start.read_weights().items()
        trees = {name.removeprefix("trees."): values for name, values in weights if name.startswith("trees.")}
        slots = old_slots(self.earlier_spec(self.start).preprocessor.features, self.spec.preprocessor.features)
        return trees | {"codes": trees["codes"][slots]}

    def _booster(self, problem: LabelledProblem) -> Booster:
        task, rounds, link = problem.row_task, self._rounds(problem), self.spec.config.log_link
        is_median, earlier = task.metric == "mae", self._earlier if self._goes_on(problem) else None
        link = earlier.log_link if earlier else None if is_median else link
        loss = "poisson" if link else "absolute_error" if is_median else "squared_error"
        rate = _RATE * (1 if self.start else (_MOST_ROUNDS / rounds) ** 0.5)
        return Booster(
            task=task,
            slots=self.spec.preprocessor.features.slots,
            loss="log_loss" if task.label_names else loss,
            log_link=link,
            rate=rate,
            rounds=(rounds,),
            seed=self.options.seed,
        )

    def _examples(self, problem: LabelledProblem, part: LabelledRows, rows: Rows) -> Examples:
        numbers, slots, _ = encoded_table(problem, self.spec.preprocessor, part)
        return Examples(numbers[rows], slots[rows], part.truth[rows], problem.weights_of(part, rows))

    def _sample(self, problem: LabelledProblem, rows: Rows) -> Examples:
        some = np.random.default_rng(self.options.seed).permutation(rows)[: self._most_rows(problem)[0]]
        return self._examples(problem, problem.train, np.sort(some))

    def with_helpers(self, problem: LabelledProblem, run: Run) -> Self:
        method, selection = with_selected_members(self, problem, run) if self._selects else (self, None)
        if self._obstacle(problem):
            return method
        booster, valid = replace(self._booster(problem), start=self._earlier_trees(problem)), problem.valid.rows
        valid = valid[problem.row_task.is_learnable(problem.valid.truth[valid])]
        with progress_bar("boosting", 2, "fits") as tick:
            checking = self._examples(problem, problem.valid, valid) if len(valid) else None
            trees, booster = booster.fit(self._sample(problem, problem.train.rows), checking)
            method, every_row = replace(method, held_out_trees=trees or None), np.arange(len(problem.train.whole))
            tick(1)
            if trees and problem.is_one_table and (problem.by_time or len(every_row) <= _MOST_ROWS_TO_REFIT):
                method = replace(method, final_trees=booster.fit(self._sample(problem, every_row))[0])
        if trees and selection:
            return replace(method, trees_weight=self._cross_validated_weight(problem, booster, selection))
        return method

    def _cross_validated_weight(self, problem: LabelledProblem, booster: Booster, selection: Selection) -> float:
        examples = self._examples(problem, problem.train, selection.rows)

        def predict(rest: Rows, held_out: Rows) -> Floats:
            trees = booster.fit(self._sample(problem, selection.rows[rest]))[0]
            return booster.linked(tree_sums(trees, examples.take(held_out))) if trees else selection.outputs[held_out]

        targets = Targets(problem.row_task, examples.truth, examples.weights)
        return shrunk_weight(targets, selection.outputs, out_of_fold(selection.folds, predict))

    def _with_trees(self, problem: LabelledProblem, predictor: Any, trees: Trees, weight: float) -> TablePredictor:
        """Return a predictor of the same members, which shares their weights, blended with these trees."""
        import torch

        from addnorm.methods.neural.runtime import device_of

        sizes = {"trees": len(trees["leaves"]), "depth": DEPTH, "codes": trees["codes"].shape[1]}
        spec = replace(
            predictor.spec, trees=TreesConfig(**sizes, log_link=self._booster(problem).log_link, weight=weight)
        )
        network = copy.copy(predictor.network)
        network._modules = dict(network._modules)
        network.add_trees(forest := spec.forest(problem.task.head).to(device_of(network)), weight)
        forest.load_state_dict({name: torch.tensor(values) for name, values in trees.items()})
        return replace(predictor, spec=spec, forward=replace(predictor.forward, network=network, spec=spec))

    def fit(self, problem: LabelledProblem, run: Run) -> Fitted:
        fitted = super().fit(problem, run)
        if not self.held_out_trees or fitted.predictions is None:
            return fitted
        task, rows = problem.row_task, problem.valid.rows[: len(fitted.predictions)]
        held_out = cast(TablePredictor, fitted.held_out_predictor or fitted.predictor)
        examples = self._examples(problem, problem.valid, rows)
        encoded = encoded_table(problem, self.spec.preprocessor, problem.valid)
        forward = self._with_trees(problem, held_out, self.held_out_trees, 1.0).forward
        mlps_NO, trees_NO = (one(encoded, rows, lambda _: None) for one in (held_out.forward, forward))
        targets = Targets(task, examples.truth, examples.weights)
        prior = self._earlier.weight if self._earlier and self._goes_on(problem) else 0.5
        weight = prior if "on_training_rows" in problem.facts else shrunk_weight(targets, mlps_NO, trees_NO, prior)
        if self.trees_weight is not None:  # It rests on more rows, but they also selected the members.
            weight = round((weight + self.trees_weight) / 2, 2)
        weight = weight * (weight >= _LEAST_WEIGHT)
        parts = {}
        for name, outputs_NO, share in (("mlps", mlps_NO, 1 - weight), ("trees", trees_NO, weight)):
            own = task.activate(outputs_NO)
            parts[name] = {
                "weight": round(share, 2),
                "metrics": task.tuned(own, examples.truth).score(own, examples.truth),
            }
        if not weight:
            return replace(fitted, results=fitted.results | {"parts": parts, "network": self.spec.describe()})
        predictor = self._with_trees(problem, fitted.predictor, self.final_trees or self.held_out_trees, weight)
        return replace(
            fitted,
            predictor=predictor,
            held_out_predictor=self._with_trees(problem, held_out, self.held_out_trees, weight),
            predictions=task.activate(mlps_NO + weight * (trees_NO - mlps_NO)),
            results=fitted.results | {"parts": parts, "network": predictor.spec.describe()},
        )

    def reads(self) -> set[str]:
        return super().reads() - ({"quality"} if self.options.time else set())  # A budget sizes the ensemble itself.

    def facts(self, problem: LabelledProblem) -> dict[str, Any]:
        if (obstacle := self._obstacle(problem)) == "off":
            return super().facts(problem)
        return super().facts(problem) | {
            "trees": lookup("plan-no-trees", obstacle) if obstacle else message("plan-trees")
        }

    def plan_facts(self, problem: LabelledProblem, run: Run) -> dict[str, Any]:
        facts, task = super().plan_facts(problem, run), problem.row_task
        if not (trees := self.held_out_trees):
            return facts
        examples = self._examples(problem, problem.valid, problem.valid.rows[: self.recipe.valid_rows])
        own = task.activate(self._booster(problem).linked(tree_sums(trees, examples)))
        metric = task.main_metric(metrics := task.tuned(own, examples.truth).score(own, examples.truth))
        fitted = message(
            "plan-trees-fitted",
            count=len(trees["leaves"]),
            metric=lookup("metric-name", metric),
            value=number(metrics[metric]),
        )
        return facts | {"trees": fitted}

    def repeat_settings(self, problem: LabelledProblem) -> dict[str, Any]:
        """Add what `--time` has ruled out, as the command has steps in its place."""
        settings = super().repeat_settings(problem) | ({"trees": False} if self._obstacle(problem) == "time" else {})
        return settings | ({"quality": "balanced"} if self.options.time and self.options.quality else {})
