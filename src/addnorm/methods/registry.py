"""`METHODS`, and rebuilding a predictor or a method from what was stored."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeVar

from addnorm.core.config import Settings
from addnorm.core.files import user_path
from addnorm.core.messages import message
from addnorm.core.stored import DamagedFile, entry
from addnorm.data.text.seen import TrainingRecord
from addnorm.methods.base import Method
from addnorm.methods.cascade.predictor import CASCADE, CascadePredictor, NgramPredictor
from addnorm.methods.neural.embedding import EncoderPredictor, EncoderSpec
from addnorm.methods.neural.text import TextSpec
from addnorm.methods.passages.predictor import PASSAGES, PassagePredictor
from addnorm.methods.predictor import Predictor
from addnorm.methods.runtime import Runtime, no_runtime
from addnorm.store import folder
from addnorm.store.int8 import with_float_weights
from addnorm.store.saved import Saved
from addnorm.tasks import stored_task
from addnorm.tasks.base.task import Task
from addnorm.tasks.problem.earlier import EarlierModel

if TYPE_CHECKING:
    from addnorm.methods.cascade.method import CascadeMethod

# Each method by its `kind`: the class, or its name in this package, so that a model imports only its own method.
# The last method that `suits` a job takes it. If none does, the columns choose among the first five.
METHODS: dict[str, type[Method[Any]] | str] = {
    "ensemble": "trees.method.BlendMethod",
    "table": "mlp.plain.PlainMethod",
    "text": "finetune.method.FineTuneMethod",
    "windows": "finetune.tagger.TaggerMethod",
    "mixed": "mixed.method.MixedMethod",
    "corpus": "pretraining.method.PretrainingMethod",
    "source": "translation.method.TranslationMethod",
    "series": "forecast.method.ForecastMethod",
    "bi_encoder": "match.method.MatchMethod",
    "probe": "probe.method.ProbeMethod",
    "entities": "entities.method.EntityMethod",
    "few_entities": "entities.few.FewEntitiesMethod",
}
MethodClass = TypeVar("MethodClass", bound=type[Method[Any]])


def register(method: MethodClass) -> MethodClass:
    """Add a method that is defined outside this package to `METHODS`. Use it as a class decorator."""
    METHODS[method.kind] = method
    return method


def method_of(kind: str) -> type[Method[Any]]:
    return resolve_name(f"addnorm.methods.{found}") if isinstance(found := METHODS[kind], str) else found


def cascade_for(inner: Method[Any]) -> type[CascadeMethod]:
    """Return the method that puts an n-gram model before this one. For text alone, that is the whole ladder."""
    from addnorm.methods.cascade.method import CascadeMethod
    from addnorm.methods.ladder.method import LadderMethod

    return LadderMethod if inner.kind == TextSpec.kind else CascadeMethod


def _stored_method(inputs: Mapping[str, Any]) -> type[Method[Any]]:
    if (kind := entry(inputs, "kind", str)) not in METHODS:
        raise DamagedFile(message("stored-unknown-method", kind=kind))
    return method_of(kind)


def load_predictor(task: Task, saved: Saved, runtime: Runtime) -> Predictor:
    if saved.inputs.get("kind") == EncoderSpec.kind:
        return EncoderPredictor.load(saved, runtime)
    predictor: Predictor
    if saved.inputs.get("kind") == NgramPredictor.kind:
        predictor = NgramPredictor.load(task, saved)
    else:
        predictor = _stored_method(saved.inputs).load(task, saved, runtime)
        predictor = CascadePredictor.load(predictor, saved) if CASCADE in saved.inputs else predictor
    return PassagePredictor.load(predictor, saved) if PASSAGES in saved.inputs else predictor


def planned_method(plan: Mapping[str, Any], settings: Settings) -> Method[Any]:
    """Rebuild the method of an unfinished run."""
    from addnorm.methods.passages.method import PassageMethod

    method = _stored_method(inputs := entry(plan, "inputs", dict)).from_plan(plan, settings)
    method = cascade_for(method).around(method, settings).with_stored(plan) if CASCADE in inputs else method
    return PassageMethod.planned(method, plan) if PASSAGES in inputs else method


def open_earlier(name: str | None) -> EarlierModel | None:
    """Open the model `--base` without its weights, if it is one of addnorm's."""
    if name is None or not folder.is_model(path := user_path(name)):
        return None
    manifest = folder.read_manifest(path)
    with folder.reading(path):
        task, saved = stored_task(manifest), Saved.read(path, manifest)
        return EarlierModel(
            name=name,
            task=task,
            saved=replace(saved, weights={}),
            read_weights=lambda: with_float_weights(Saved.read(path, manifest).weights),
            columns=load_predictor(task, saved, no_runtime).columns,
            record=entry(saved.inputs, "reference", TrainingRecord, None),
            warm_start=_stored_method(saved.inputs).warm_start,
        )
