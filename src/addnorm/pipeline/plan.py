"""`Plan`: every decision about a run. The plan is saved before training, and a resumed run only reads it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from addnorm.core.arrays import Array
from addnorm.core.config import Settings
from addnorm.core.errors import DataError
from addnorm.core.messages import Message
from addnorm.core.messages.storage import message_ids, with_messages
from addnorm.core.stored import entry, parse
from addnorm.methods.neural.examples import Dataset
from addnorm.methods.neural.spec import NetworkSpec
from addnorm.methods.specs import stored_spec
from addnorm.store.bases import open_base
from addnorm.store.checkpoint import SavedRun
from addnorm.tasks import stored_task
from addnorm.tasks.base.task import Task
from addnorm.train.recipe import Recipe
from addnorm.train.schedule import Schedule




@dataclass(frozen=True, kw_only=True)
class Plan:
    task: Task
    spec: NetworkSpec
    settings: Settings  # The user's settings, plus the values chosen to fit the time budget.
    split: dict[str, Any]  # The result of `Dataset.split`.
    facts: dict[str, Any]  # The description of the run, which is printed and copied into the model's summary.
    notices: tuple[Message, ...] = ()  # Notices from profiling the data, which a resumed run shows again.
    schedule: Schedule | None = None  # None until the plan has been fitted to the time budget.

    @property
    def recipe(self) -> Recipe:
        assert self.schedule
        return self.schedule.recipe

    def fingerprint(self, dataset: Dataset) -> str:
        """Return a hash of the inputs that the plan does not store: the data and the base model's vocabulary."""
        base = self.spec.base if self.spec.base_name else None
        parts = [dataset.fingerprint(), base and base.tokenizer.vocab]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    def to_stored(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return the JSON for `SavedRun.plan`, and the arrays that the JSON refers to by name."""
        arrays: dict[str, Array] = {}
        spec, described = self.spec, {"facts": self.facts, "notices": self.notices}
        return {
            "task": self.task.to_json(),
            "inputs": spec.to_json(),
            "tokenizers": spec.preprocessor.tokenizer_files(),
            "ngrams": _without_arrays(spec.ngram_arrays(), arrays),
            "training": _without_arrays({name: getattr(spec, name) for name in spec.training_fields}, arrays),
            "continues": spec.continues,
            "split": _without_arrays(self.split, arrays),
            **described,
            "messages": message_ids(described),
        }, arrays

    @classmethod
    def from_stored(cls, run: SavedRun, arrays: Mapping[str, Array], settings: Settings) -> Self:
        saved = with_messages(run.plan, run.plan.get("messages"))
        ngrams, training = _with_arrays(saved.get("ngrams", {}), arrays), entry(saved, "training", dict)
        spec = stored_spec(saved, entry(saved, "tokenizers", dict[str, str]), ngrams)
        spec = replace(spec, **{name: _with_arrays(training.get(name), arrays) for name in spec.training_fields})
        spec = replace(spec, continues=entry(saved, "continues", bool, False))
        return cls(
            task=stored_task(saved),
            spec=replace(spec, base=open_base(spec.base_name)) if spec.base_name else spec,
            settings=settings,
            split=_with_arrays(entry(saved, "split", dict), arrays),
            facts=entry(saved, "facts", dict),
            notices=entry(saved, "notices", tuple[str, ...]),
            schedule=parse(run.schedule, Schedule),
        )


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
