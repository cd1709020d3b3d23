"""`NetworkMethod`: the base class of the methods that train one network by steps. It imports no torch at load."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

from addnorm.core.arrays import Floats
from addnorm.core.config import Settings
from addnorm.core.messages import Message, joined
from addnorm.core.stored import entry
from addnorm.methods.base import AnyProblem, Baseline, Fitted, Method
from addnorm.methods.labelled import LabelledMethod
from addnorm.methods.neural.predictor import NetworkPredictor
from addnorm.methods.neural.spec import NetworkSpec, RowSpec, encoded_table
from addnorm.methods.runtime import Runtime
from addnorm.store.saved import Saved
from addnorm.tasks.base.task import Head, Task
from addnorm.tasks.problem.labelled import LabelledProblem
from addnorm.train.recipe import Recipe
from addnorm.train.schedule import (
    DataSize,
    Defaults,
    Schedule,
    TimeBudget,
    TrainingOptions,
    full_recipe,
    schedule_by_epoch,
)

if TYPE_CHECKING:
    from torch import nn

    from addnorm.methods.neural.training import LabelledModule, NetworkModule
    from addnorm.train.hardware import Hardware
    from addnorm.train.run import Run
    from addnorm.train.state import State

AnySpec = TypeVar("AnySpec", bound=NetworkSpec)
AnyRowSpec = TypeVar("AnyRowSpec", bound=RowSpec)
Budget = Callable[[Any], TimeBudget]  # Takes a `NetworkMethod` with a recipe, and finds the speed of its steps.


@dataclass(frozen=True, kw_only=True)
class NetworkMethod(Method[AnyProblem], Generic[AnyProblem, AnySpec]):
    Spec: ClassVar[type[Any]]
    Predictor: ClassVar[type[Any]]
    precision = "auto"

    options: TrainingOptions
    network: AnySpec | None = None  # Known after `set_up` at the latest.
    schedule: Schedule | None = None  # Known after `prepare`.

    @property
    def spec(self) -> AnySpec:
        assert self.network
        return self.network

    @property
    def recipe(self) -> Recipe:
        assert self.schedule
        return self.schedule.recipe

    @abstractmethod
    def module(self, problem: AnyProblem, hardware: Hardware) -> NetworkModule: ...

    @abstractmethod
    def initialise(self, problem: AnyProblem, head: Head) -> nn.Module:
        """Build the network with the weights that training starts from."""

    @abstractmethod
    def defaults(self, size: DataSize) -> Defaults: ...

    def start_network(self, problem: AnyProblem, module: NetworkModule) -> nn.Module:
        """Return the network that training starts from. The seed alone decides its random weights."""
        head = problem.task.head._replace(bias=module.initial_bias())
        module.hardware.seed(self.options.seed)
        return self.initialise(problem, head).to(module.hardware.device)

    # The schedule

    def with_recipe(self, recipe: Recipe) -> Self:
        return replace(self, schedule=Schedule(recipe, 0.0))

    def without_time_limit(self, size: DataSize) -> Self:
        """Return the method with the network and the recipe that the options ask for."""
        return self.with_recipe(full_recipe(size, self.defaults(size), self.options))

    def within_budget(self, size: DataSize, budget: Budget) -> Self:
        """Return the method with a network and a schedule that fit the time budget."""
        chosen = self.without_time_limit(size)
        return replace(chosen, schedule=schedule_by_epoch(budget(chosen), chosen.recipe, self.defaults(size)))

    def time_budget(self, problem: AnyProblem, run: Run, *, is_timed: bool) -> TimeBudget:
        from addnorm.methods.neural.timing import estimate, measure

        start = partial(self.start_network, problem, module := self.module(problem, run.hardware))
        return (measure if is_timed else estimate)(module, start, self.recipe, self.options, run)

    def prepare(self, problem: AnyProblem, run: Run) -> Self:
        """Fix the schedule. Only `--time` lets a timing decide; otherwise it gives just the time shown."""
        size, is_timed = self.module(problem, run.hardware).size, bool(self.options.time)
        chosen = self.within_budget(size, lambda one: one.time_budget(problem, run, is_timed=is_timed))
        if is_timed:
            return chosen
        seconds = chosen.time_budget(problem, run, is_timed=True).speed.seconds(chosen.recipe)
        return replace(chosen, schedule=Schedule(chosen.recipe, seconds))

    def facts(self, problem: AnyProblem) -> dict[str, Any]:
        return {"network": self.spec.describe()}

    def plan_facts(self, problem: AnyProblem, run: Run) -> dict[str, Any]:
        assert self.schedule
        return self.facts(problem) | {
            "network": self.spec.describe(),
            "recipe": asdict(self.recipe) | self.recipe_facts(),
            "epochs": round(self.module(problem, run.hardware).size.epochs(self.recipe), 2),
            "estimated_seconds": round(self.schedule.seconds, 1),
        }

    def recipe_facts(self) -> dict[str, Any]:
        """Return what the summary's `recipe` has beside the training loop's own hyperparameters."""
        return {}

    # Training

    def trained(self, task: Task, state: State, **more: Any) -> Fitted:
        """Return the result of a finished training loop. `more` sets other fields of `Fitted`."""
        from addnorm.methods.neural.runtime import TorchForward

        predictor = self.Predictor(task=task, spec=self.spec, forward=TorchForward(state.network, self.spec))
        progress, best = state.progress, state.progress.best
        results = {
            "metrics": best["metrics"],
            "best_step": best["step"],
            "last_step": progress.step,
            "loss_curve": [[step, float(f"{loss:.4g}")] for step, loss in progress.curve],
            "training_seconds": round(progress.seconds, 1),
        }
        return Fitted(predictor=predictor, results=results, history=progress.history, **more)

    def train(self, problem: AnyProblem, run: Run) -> State:
        module = self.module(problem, run.hardware)
        return run.train(self.start_network(problem, module), module, self.recipe)

    def repeat_settings(self, problem: AnyProblem) -> dict[str, Any]:
        return {"steps": self.recipe.steps}

    # Storage

    @classmethod
    def load(cls, task: Any, saved: Saved, runtime: Runtime) -> NetworkPredictor:
        spec = cls.Spec.from_json(saved.inputs, saved.tokenizers)
        return cls.Predictor(task=task, spec=spec, forward=runtime(spec, task.head, saved.weights))

    def to_plan(self) -> dict[str, Any]:
        tokenizers, schedule = self.spec.preprocessor.tokenizer_files(), asdict(self.schedule) if self.schedule else {}
        return super().to_plan() | {"inputs": self.spec.to_json(), "tokenizers": tokenizers, "schedule": schedule}

    @classmethod
    def from_plan(cls, plan: Mapping[str, Any], settings: Settings) -> Self:
        spec = cls.Spec.from_json(plan["inputs"], entry(plan, "tokenizers", dict[str, str]))
        schedule = entry(plan, "schedule", Schedule) if plan["schedule"] else None
        return replace(super().from_plan(plan, settings), network=spec, schedule=schedule)


@dataclass(frozen=True, kw_only=True)
class LabelledNetworkMethod(NetworkMethod[LabelledProblem, AnyRowSpec], LabelledMethod[LabelledProblem]):
    """A method that trains a network on the rows of a labelled table."""

    @abstractmethod
    def module(self, problem: LabelledProblem, hardware: Hardware) -> LabelledModule: ...

    def set_up(self, problem: LabelledProblem) -> Self:
        for part in (problem.train, problem.valid):
            encoded_table(problem, self.spec.preprocessor, part)
        return self

    def facts(self, problem: LabelledProblem) -> dict[str, Any]:
        networks = ["BERT"] * bool(problem.text_columns) + ["MLP"] * bool(problem.table_columns)
        return {"network": joined("join-names", map(Message, networks)), "base": None}

    def with_helpers(self, problem: LabelledProblem, run: Run) -> Self:
        """Return the method with the helper models that its network builds on. They are fitted only once."""
        return self

    def helper_baselines(self) -> list[Baseline]:
        """Return the predictions of the helper models alone."""
        return []

    def prepare(self, problem: LabelledProblem, run: Run) -> Self:
        return NetworkMethod.prepare(self.with_helpers(problem, run), problem, run)

    def fit(self, problem: LabelledProblem, run: Run) -> Fitted:
        state, module = self.train(problem, run), self.module(problem, run.hardware)
        if not run.context.is_main:  # Only rank 0 validates.
            return self.trained(problem.task, state)
        fitted = self.trained(problem.task, state, baselines=self.helper_baselines())
        return self.with_validation(fitted, module, state.best_predictions.numpy())

    def with_validation(self, fitted: Fitted, module: LabelledModule, stored: Floats) -> Fitted:
        """Return the result with the predictions of the validation that its weights had."""
        return replace(fitted, predictions=module.restore_predictions(stored, self.recipe.valid_rows))

    def repeat_settings(self, problem: LabelledProblem) -> dict[str, Any]:
        rows = self.recipe.valid_rows
        return super().repeat_settings(problem) | ({"valid_rows": rows} if rows < len(problem.valid.rows) else {})
