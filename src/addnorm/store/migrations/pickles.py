"""Opening a model, or an estimator that holds one, which a user pickled with format 6 or earlier.

Such a pickle names internal classes that have since been moved or removed. When `pickle` asks for one of their modules,
`OldModules` supplies it. Most classes become empty stand-ins, whose state is turned into the parts of a model folder.
"""

import sys
from collections.abc import Sequence
from dataclasses import asdict
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_STAND_INS = {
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
    "tasks.translation": "",
    "tasks.translation.codec": "Codec",
    "tasks.window_inputs": "WindowInputs",
}
_MODELS = {
    "model.labelled": "LabelledModel",
    "model.language": "LanguageModel",
    "model.translation": "TranslationModel",
}
_MOVED = {  # Each class's module today.
    "nn.bert": {"Bert": "nn.backbones.bert", "Embeddings": "nn.backbones.base"},
    "shapes": dict.fromkeys(("BertConfig", "EncoderConfig", "Seq2SeqConfig"), "core.shapes"),
}
_TOKENIZER, _SOURCE_TOKENIZER = "tokenizer.json", "source-tokenizer.json"


class _StandIn:
    pass


class _OldModel:
    """Turns into today's `Model` as it receives its state."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        model = import_module("addnorm.model.base").restore(_current_state(state))  # As a pickle of today names it.
        self.__class__, self.__dict__ = type(model), vars(model)


class OldModules(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        is_old = package == "addnorm" and module in (*_STAND_INS, *_MODELS, *_MOVED)
        return ModuleSpec(name, self, is_package=True) if is_old else None

    def exec_module(self, module: ModuleType) -> None:
        path, names = module.__name__.partition(".")[2], vars(module)
        names.update({name: type(name, (_StandIn,), {}) for name in _STAND_INS.get(path, "").split()})
        names.update(dict.fromkeys(_MODELS.get(path, "").split(), _OldModel))
        names.update(
            {name: getattr(import_module(f"addnorm.{new}"), name) for name, new in _MOVED.get(path, {}).items()}
        )


def answer_old_pickles() -> None:
    sys.meta_path.append(OldModules())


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


def _parts(state: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """Return the `task` and the `inputs` entries of a model of format 5, and its tokenizers by file name."""
    if codec := state.get("_codec"):
        inputs = {**vars(codec), "kind": "source", "columns": state["columns"]}
        source = {} if codec.source_words is codec.target_words else {_SOURCE_TOKENIZER: codec.source_words._tokenizer}
        return (
            {"name": "translate", "target": codec.target, "bleu_tokenizer": codec.bleu_tokenizer},
            {**inputs, "network": asdict(state["_network"].config)},
            {_TOKENIZER: codec.target_words._tokenizer, **source},
        )
    if side := state.get("_side"):
        inputs = {"kind": "corpus", "trained_length": side.max_length, "network": asdict(side.bert.config)}
        return {"name": "pretrain", "heads": state["_heads"]}, inputs, {_TOKENIZER: side.tokenizer._backend}
    task, old = state["predictor"].task, state["predictor"].inputs
    return task.to_json(), _inputs(old), {_TOKENIZER: old.tokenizer._backend} if hasattr(old, "tokenizer") else {}


def _current_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return a pickled model's state in the form that `restore` takes."""
    if "manifest" in state:
        return {"ngrams": {}} | state | {"manifest": {"format": 6, **state["manifest"]}}
    task, inputs, tokenizers = _parts(state)
    return {
        "manifest": {"format": 5, "task": task, "inputs": inputs, "summary": state["summary"]},
        "tokenizers": {name: tokenizer.to_str() for name, tokenizer in tokenizers.items()},
        "weights": state["_network"].state_dict(),
        "ngrams": {},
        "history": state["history"],
        "name": "the model",
    }
