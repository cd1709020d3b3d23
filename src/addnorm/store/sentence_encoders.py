"""The files by which `sentence-transformers` describes how an encoder's states become one vector per text."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from addnorm.core.errors import ModelError
from addnorm.core.files import write_json
from addnorm.core.messages import Message, joined, message
from addnorm.core.shapes import POOLINGS, BertConfig
from addnorm.core.stored import entry, parse
from addnorm.store.repository import Repository

_MODULES, _SETTINGS, _POOLING_FOLDER = "modules.json", "sentence_bert_config.json", "1_Pooling"
FILES = (_MODULES, _SETTINGS, _POOLING_FOLDER)
_MODEL_SETTINGS = "config_sentence_transformers.json"
_APPLIED = ("Transformer", "Pooling", "Normalize", "Dropout")  # Dropout does nothing to a finished model's vectors.
_LIBRARY = re.compile(r"^sentence_transformers\.(.*\.)?")
_FLAGS = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}


@dataclass(frozen=True)
class SentenceEncoder:
    pooling: str
    unit_length: bool
    max_length: int | None
    lowercase: bool

    def applied_to(self, config: BertConfig) -> BertConfig:
        return replace(config, pooling=self.pooling, sentence_encoder=True, unit_length=self.unit_length)


def _read_modules(source: Repository) -> list[tuple[str, str]]:
    """Return each module's class and folder. A class from outside sentence-transformers keeps its full name."""
    modules = source.optional_json(_MODULES, list[dict[str, Any]])
    return [(_LIBRARY.sub("", entry(one, "type", str)), entry(one, "path", str)) for one in modules]


def _pooling_modes(source: Repository, path: str) -> list[str]:
    """Return the modes of a pooling module, whose config has either one entry for them all or a flag for each."""
    if not (saved := source.optional_json(config := f"{path}/config.json")):
        raise ModelError(message("base-without-pooling", name=source.name, file=config))
    if modes := saved.get("pooling_mode"):
        return [modes] if isinstance(modes, str) else parse(modes, list[str])
    flags = [key for key, is_on in saved.items() if key.startswith("pooling_mode_") and is_on]
    return [_FLAGS.get(key, key.removeprefix("pooling_mode_")) for key in flags] or ["mean"]


def require_exact_vectors(source: Repository) -> None:
    """Refuse a sentence encoder whose vectors need a step that addnorm lacks. Training from it needs none of them."""
    if not (modules := _read_modules(source)):
        return
    lacking = [message("base-step-module", kind=kind) for kind, _ in modules if kind not in _APPLIED]
    modes = [mode for kind, path in modules if kind == "Pooling" for mode in _pooling_modes(source, path)]
    if modes[1:] or not set(modes) <= set(POOLINGS):
        lacking.append(message("base-step-pooling", modes=" + ".join(modes)))
    settings = source.optional_json(_MODEL_SETTINGS)
    prompts = entry(settings, "prompts", dict | None, None) or {}
    if prompt := prompts.get(entry(settings, "default_prompt_name", str | None, None)):
        lacking.append(message("base-step-prompt", prompt=repr(prompt)))
    if settings.get("truncate_dim"):
        lacking.append(Message("truncate_dim"))
    if lacking:
        raise ModelError(
            message("base-inexact-vectors", name=source.name, steps=joined("base-join-steps", dict.fromkeys(lacking)))
        )


def read_sentence_encoder(source: Repository) -> SentenceEncoder | None:
    """Return a sentence encoder's settings, or None for any other checkpoint."""
    if "Pooling" not in (paths := dict(_read_modules(source))):
        return None
    pooling = next((mode for mode in _pooling_modes(source, paths["Pooling"]) if mode in POOLINGS), "mean")
    settings = source.optional_json(_SETTINGS)
    max_length = entry(settings, "max_seq_length", int | None, None)
    if max_length is None:  # Newer versions store the limit with the tokenizer.
        max_length = entry(source.optional_json("tokenizer_config.json"), "model_max_length", int | None, None)
    return SentenceEncoder(pooling, "Normalize" in paths, max_length, bool(settings.get("do_lower_case")))


def write_sentence_encoder(config: BertConfig, max_length: int, folder: Path) -> None:
    paths = {"Transformer": "", "Pooling": _POOLING_FOLDER}
    if config.unit_length:
        paths["Normalize"] = "2_Normalize"
    modules = [
        {"idx": place, "name": str(place), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for place, (kind, path) in enumerate(paths.items())
    ]
    write_json(folder / _MODULES, modules)
    write_json(folder / _SETTINGS, {"max_seq_length": max_length, "do_lower_case": False})
    (folder / _POOLING_FOLDER).mkdir()
    flags = {flag: mode == config.pooling for flag, mode in _FLAGS.items()}
    write_json(folder / _POOLING_FOLDER / "config.json", {"word_embedding_dimension": config.width, **flags})
