"""Reading a model, or an estimator that holds one, which a user pickled with format 5 or earlier.

Such a pickle names internal classes that have since been moved or removed. Each name gets an empty stand-in class, and
the state that the stand-ins receive is turned into the parts of a model folder.
"""

import sys
from dataclasses import asdict
from importlib import import_module
from types import ModuleType
from typing import Any

from addnorm.store.folder import SOURCE_TOKENIZER, TOKENIZER
from addnorm.tasks.base.task import Task
from addnorm.tasks.pretrain import Pretrain
from addnorm.tasks.translate import Translate

_MOVED = {
    "data.features": "CategoryColumn Features NumericColumn Scaler",
    "data.knots": "ExactValues",
    "data.subwords": "Subwords",
    "data.tokenizer": "Tokenizer",
    "model.predictor": "Predictor ImportedPredictor",
    "store.hub": "Source",
    "tasks.ensemble_inputs": "EnsembleInputs",
    "tasks.ensemble_plan": "EnsemblePlan",
    "tasks.lesson": "_finite_outputs",
    "tasks.mixed_inputs": "MixedInputs",
    "tasks.table_inputs": "TableInputs",
    "tasks.text_inputs": "TextInputs",
    "tasks.text_uses": "TextSide",
    "tasks.translation.codec": "Codec",
    "tasks.window_inputs": "WindowInputs",
}
_BERT_CLASSES = {"Bert": "bert", "Embeddings": "base"}


class _StandIn:
    pass


def _bert_class(name: str) -> type:
    """Return a class of the former `addnorm.nn.bert`. It is imported only when asked for, as it needs torch."""
    if name not in _BERT_CLASSES:
        raise AttributeError(name)
    return getattr(import_module(f"addnorm.nn.backbones.{_BERT_CLASSES[name]}"), name)


def add_aliases() -> None:
    """Register a stand-in under each old class path, so that `pickle` can resolve it."""
    for path, names in _MOVED.items():
        module = sys.modules[f"addnorm.{path}"] = ModuleType(f"addnorm.{path}")
        vars(module).update({name: type(name, (_StandIn,), {}) for name in names.split()})
    sys.modules["addnorm.nn.bert"] = module = ModuleType("addnorm.nn.bert")
    vars(module)["__getattr__"] = _bert_class
    sys.modules["addnorm.shapes"] = import_module("addnorm.core.shapes")


def _as_json(value: Any) -> Any:
    if isinstance(value, _StandIn):
        return {name: _as_json(part) for name, part in vars(value).items()}
    return [_as_json(part) for part in value] if isinstance(value, list) else value


def _inputs(old: Any) -> dict[str, Any]:
    """Return the `inputs` entry of model.json for an old object that held a preprocessor and a network's shape."""
    fields = _as_json(old)
    match type(old).__name__:
        case "EnsembleInputs":
            return {**fields, "kind": "ensemble", "network": old.shape}
        case "TableInputs":
            return {**fields, "kind": "table", "network": fields}
        case "MixedInputs":
            return {**fields, "kind": "mixed", "base": old.base_name, "table": _inputs(old.table)}
        case name:
            return {**fields, "kind": "text" if name == "TextInputs" else "windows", "base": old.base_name}


def _parts(state: dict[str, Any]) -> tuple[Task, dict[str, Any], dict[str, Any]]:
    """Return an old model's task, its `inputs` entry, and its `tokenizers` objects by file name."""
    if codec := state.get("_codec"):
        inputs = {**vars(codec), "kind": "source", "columns": state["columns"]}
        source = {} if codec.source_words is codec.target_words else {SOURCE_TOKENIZER: codec.source_words._tokenizer}
        return (
            Translate(target=codec.target, bleu_tokenizer=codec.bleu_tokenizer),
            {**inputs, "network": asdict(state["_network"].config)},
            {TOKENIZER: codec.target_words._tokenizer, **source},
        )
    if side := state.get("_side"):
        inputs = {"kind": "corpus", "trained_length": side.max_length, "network": asdict(side.bert.config)}
        return Pretrain(heads=state["_heads"]), inputs, {TOKENIZER: side.tokenizer._backend}
    task, old = state["predictor"].task, state["predictor"].inputs
    return task, _inputs(old), {TOKENIZER: old.tokenizer._backend} if hasattr(old, "tokenizer") else {}


def current_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return a pickled model's state as the arguments of `TrainedModel.from_stored`."""
    if "manifest" in state:
        return state
    task, inputs, tokenizers = _parts(state)
    return {
        "manifest": {"task": task.to_json(), "inputs": inputs, "summary": state["summary"]},
        "tokenizers": {name: tokenizer.to_str() for name, tokenizer in tokenizers.items()},
        "weights": state["_network"].state_dict(),
        "history": state["history"],
        "name": "the model",
    }
