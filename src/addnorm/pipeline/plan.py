"""`Plan`: every decision about a run. The plan is saved before training, and a resumed run only reads it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from addnorm.core.arrays import Array
from addnorm.core.config import Settings
from addnorm.core.messages import Message
from addnorm.core.messages.storage import message_ids, with_messages
from addnorm.core.notices import notify
from addnorm.core.stored import entry
from addnorm.methods.base import Method
from addnorm.methods.registry import planned_method
from addnorm.store import folder
from addnorm.store.checkpoint import SavedRun
from addnorm.tasks import stored_task
from addnorm.tasks.base.task import DataFormat
from addnorm.tasks.problem.base import DataChanged, Problem
from addnorm.tasks.problem.source import Source

if TYPE_CHECKING:
    from addnorm.train.run import Run


@dataclass(frozen=True)
class Plan:
    problem: Problem
    method: Method[Any]
    facts: dict[str, Any] = field(default_factory=dict)  # The description of the run, for its plan and its summary.
    notices: tuple[Message, ...] = ()  # Those about the data, which a resumed run shows again.

    @property
    def settings(self) -> Settings:
        """The user's settings, with the values that the method has chosen for those that it reads."""
        return replace(self.problem.settings, **self.method.decided())

    def with_method(self, method: Method[Any], run: Run) -> Self:
        """Return the plan with a method that is prepared, and with that method's facts."""
        return replace(self, method=method, facts=self.facts | method.plan_facts(self.problem, run))

    def fingerprint(self) -> str:
        """Return a hash of the inputs that the plan does not store: the data and the base model's vocabulary."""
        parts = [self.problem.fingerprint(), self.method.fingerprint()]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    def to_stored(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return the plan as JSON, and the arrays that the JSON refers to by name."""
        arrays: dict[str, Array] = {}
        own = {"tokenizers": {}, "ngrams": {}, **self.method.to_plan()}
        described = {"facts": self.facts, "notices": self.notices}
        parts = {"ngrams": own["ngrams"], "training": own["training"], "split": self.problem.split()}
        return {
            "task": self.problem.task.to_json(),
            **own,
            "inputs": {"columns": self.problem.columns, **own["inputs"]},
            **_without_arrays(parts, arrays),
            "continues": self.problem.earlier is not None,
            **described,
            "messages": message_ids(described),
        }, arrays

    @classmethod
    def from_stored(cls, run: SavedRun, arrays: Mapping[str, Array], source: Source, name: str) -> Self:
        """Read the plan of the checkpoint `name`, and the data as it specifies. Raise if the data has changed."""
        with folder.reading(name):
            saved = {"ngrams": {}, "continues": False, **with_messages(run.plan, run.plan.get("messages"))}
            saved |= {part: _with_arrays(entry(saved, part, dict), arrays) for part in ("ngrams", "training", "split")}
            task, method = stored_task(saved), planned_method(saved | {"schedule": run.schedule}, source.settings)
            facts, notices = entry(saved, "facts", dict), entry(saved, "notices", tuple[str, ...])
        for notice in notices:
            notify(notice)
        if (source.table is None) != (task.data_format == DataFormat.CORPUS):  # `fit` for `pretrain`, or the reverse.
            raise DataChanged
        problem = method.Problem.restore(source, task, saved)
        plan = cls(problem, method.set_up(problem), facts, notices)
        if plan.fingerprint() != run.fingerprint:
            raise DataChanged
        return plan


def _without_arrays(value: Any, arrays: dict[str, Array]) -> Any:
    """Move each array in `value` to `arrays`, and leave `{"array": name}` in its place."""
    if isinstance(value, np.ndarray):
        arrays[name := str(len(arrays))] = np.require(value, requirements="C")
        return {"array": name}
    if isinstance(value, dict):
        return {key: _without_arrays(part, arrays) for key, part in value.items()}
    return [_without_arrays(part, arrays) for part in value] if isinstance(value, list) else value


def _with_arrays(value: Any, arrays: Mapping[str, Array]) -> Any:
    if isinstance(value, dict):
        if "array" in value:
            return entry(arrays, value["array"])
        return {key: _with_arrays(part, arrays) for key, part in value.items()}
    return [_with_arrays(part, arrays) for part in value] if isinstance(value, list) else value
