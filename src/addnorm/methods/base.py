"""`Method`: one way of learning. Each has a folder beside this file, and an entry in `registry.METHODS`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from addnorm.core.arrays import Array
from addnorm.core.config import Settings
from addnorm.core.errors import listing
from addnorm.core.messages import lookup
from addnorm.core.notices import notify
from addnorm.core.options import Options
from addnorm.core.stored import entry
from addnorm.data.io.table import Rows, Table
from addnorm.methods.predictor import LabelledPredictor, Predictor
from addnorm.methods.runtime import Runtime
from addnorm.store.saved import Saved
from addnorm.tasks.base.task import Task
from addnorm.tasks.forecast import Forecasts
from addnorm.tasks.problem.base import Problem
from addnorm.tasks.problem.earlier import WarmStart
from addnorm.tasks.problem.source import Source

if TYPE_CHECKING:
    from addnorm.train.run import Run

AnyProblem = TypeVar("AnyProblem", bound=Problem)


class Baseline(NamedTuple):
    """The predictions of a simple model that the method has to beat."""

    name: str
    description: str
    predictions: Array  # One for each validation row.
    kept: Mapping[str, Any] = {}  # What the model keeps of the baseline, by field of `Reference`, to score other rows.


class EasyRows(NamedTuple):
    """The rows that a cascade's n-gram model answers alone, of which its cross-validation scores the training ones."""

    rows: Rows  # Of the training table.
    predictions: Array  # For those, out of fold.
    is_valid_easy: Array  # A mask of the validation rows that were scored.


@dataclass(frozen=True, kw_only=True)
class Fitted:
    """What `Method.fit` returns."""

    predictor: Predictor
    predictions: Array | None = None  # For the first validation rows, from a model that did not train on them.
    results: dict[str, Any] = field(default_factory=dict)  # Entries for the model's summary.
    history: Sequence[Mapping[str, Any]] = ()  # One entry for each validation during training.
    baselines: Sequence[Baseline] = ()  # Those that came out of fitting, beside `Method.baselines`.
    held_out_predictor: LabelledPredictor | None = None  # The part that never saw the validation rows, if not all.
    method: Method[Any] | None = None  # The method that repeats the model, if the plan's tried others beside it.
    easy: EasyRows | None = None  # Only if the training rows are drawn like the validation rows.
    # `Method.score` sets these two: the validation rows that were scored, and the table that training drew on.
    rows: Table | None = None
    trained_on: Table | None = None
    forecasts: Forecasts | None = None  # Those of a forecaster's back-test.


@dataclass(frozen=True, kw_only=True)
class Method(ABC, Generic[AnyProblem]):
    """How to learn. A method is immutable, and its fields are the plan that an unfinished run saves.

    A new run calls `propose`, `set_up`, `baselines`, `prepare`, `advance`, `fit` and `score`, in that order. `inspect`
    stops after `propose`. A resumed run calls `from_plan` in place of `propose`, and skips `prepare`.
    """

    kind: ClassVar[str]  # The name of the method in stored files.
    Options: ClassVar[type[Any]] = Options  # The settings that the method reads.
    Problem: ClassVar[type[Any]]
    training_fields: ClassVar[tuple[str, ...]] = ()  # The fields that a plan stores: JSON values or arrays.
    warm_start: ClassVar[WarmStart] = WarmStart.ENCODER
    suits_cascade: ClassVar[bool] = False  # Whether an n-gram model is put before it, unless `ngrams` is off.
    precision: ClassVar[str] = "fp32"  # The default for the setting `precision`.
    unused_note: ClassVar[str] = "other"  # The note on an unread setting is the message `unused-settings-` and this.

    options: Any

    @classmethod
    def suits(cls, source: Source, task: type[Task]) -> bool:
        """Return whether the method takes this job. If none does, the columns choose among the MLP and BERT."""
        return False

    @classmethod
    def propose(cls, problem: AnyProblem, options: Any) -> Self:
        """Decide what can be decided without torch and without downloading."""
        return cls(options=options)

    def reads(self) -> set[str]:
        """Return the names of the settings that have an effect on this method."""
        return set(self.Options.names())

    def note_unread(self, names: Sequence[str]) -> None:
        """Tell the user that these settings, which they gave, have no effect."""
        notify(lookup("unused-settings", self.unused_note, settings=listing(names)))

    def set_up(self, problem: AnyProblem) -> Self:
        """Open what the method builds on, and encode the data. Bad input is thus refused before any slow work."""
        return self

    def baselines(self, problem: AnyProblem) -> list[Baseline]:
        """Return the baselines' predictions. They are made before `prepare`, so that the time budget includes them."""
        return []

    def prepare(self, problem: AnyProblem, run: Run) -> Self:
        """Fit any helper models, and fix the schedule."""
        return self

    def advance(self, problem: AnyProblem, run: Run) -> Self:
        """Do any first stage of learning that decides the rest of the plan. A changed method is saved as the plan."""
        return self

    @abstractmethod
    def facts(self, problem: AnyProblem) -> dict[str, Any]:
        """Return the method's entries in the description of the run, as far as `propose` knows them.

        They must include `network`, which names the model in a few words.
        """

    def preview(self, problem: AnyProblem) -> dict[str, Any]:
        """Return the method's entries in what `inspect` shows."""
        return self.facts(problem)

    def plan_facts(self, problem: AnyProblem, run: Run) -> dict[str, Any]:
        """Return the method's entries in the description of the run, once it is prepared."""
        return self.facts(problem)

    @abstractmethod
    def fit(self, problem: AnyProblem, run: Run) -> Fitted:
        """Learn from the problem. Under torchrun every process calls this, and only rank 0's result is used."""

    @abstractmethod
    def score(self, problem: AnyProblem, fitted: Fitted) -> Fitted:
        """Add the scores of the model and of `fitted.baselines` to the results."""

    @classmethod
    @abstractmethod
    def load(cls, task: Any, saved: Saved, runtime: Runtime) -> Predictor:
        """Rebuild the predictor whose `saved` gave this. `runtime` runs a network, for a method that has one."""

    def decided(self) -> dict[str, Any]:
        """Return the settings that the method reads, with the values that it has chosen for them."""
        return vars(self.options)

    def repeat_settings(self, problem: AnyProblem) -> dict[str, Any]:
        """Return the further settings that repeat this run on any machine, with no time budget."""
        return {}

    def fingerprint(self) -> Any:
        """Return, as JSON, whatever the plan relies on and does not store, such as a base model's vocabulary."""
        return None

    def to_plan(self) -> dict[str, Any]:
        """Return the method's entries in a saved plan. Only those under `training` and `ngrams` may hold arrays."""
        return {"inputs": {"kind": self.kind}, "training": {name: getattr(self, name) for name in self.training_fields}}

    @classmethod
    def from_plan(cls, plan: Mapping[str, Any], settings: Settings) -> Self:
        training = entry(plan, "training", dict)
        return cls(options=cls.Options.of(settings), **{name: training.get(name) for name in cls.training_fields})
