"""The files by which `sentence-transformers` describes how an encoder's states become one vector per text."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from addnorm.errors import ModelError, listing
from addnorm.files import read_json, write_json
from addnorm.messages import message
from addnorm.notices import notify
from addnorm.shapes import POOLINGS, BertConfig
from addnorm.store.hub import Repository
from addnorm.stored import entry, parse

_MODULES, _SETTINGS, _POOLING_FOLDER = "modules.json", "sentence_bert_config.json", "1_Pooling"
FILES = (_MODULES, _SETTINGS, _POOLING_FOLDER)
_FLAGS = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}


@dataclass(frozen=True)
class SentenceEncoder:
    pooling: str
    unit_length: bool
    max_length: int | None
    lowercase: bool

    def applied_to(self, config: BertConfig) -> BertConfig:
        return replace(config, pooling=self.pooling, sentence_encoder=True, unit_length=self.unit_length)


def _read_optional(source: Repository, name: str) -> dict[str, Any]:
    file = source.first(name, optional=True)
    return parse(read_json(file), dict) if file else {}


def _pooling_modes(saved: dict[str, Any]) -> list[str]:
    """Return the modes of a pooling module, whose config has either one entry for them all or a flag for each."""
    if modes := saved.get("pooling_mode"):
        return [modes] if isinstance(modes, str) else parse(modes, list[str])
    return [_FLAGS.get(key, key) for key, is_on in saved.items() if key.startswith("pooling_mode_") and is_on]


def read_sentence_encoder(source: Repository) -> SentenceEncoder | None:
    """Return a sentence encoder's settings, or None for any other checkpoint."""
    if (file := source.first(_MODULES, optional=True)) is None:
        return None
    modules = parse(read_json(file), list[dict[str, Any]])
    paths = {entry(one, "type", str).rpartition(".")[2]: entry(one, "path", str) for one in modules}
    if "Pooling" not in paths:
        return None
    if not (saved := _read_optional(source, config := f"{paths['Pooling']}/config.json")):
        raise ModelError(
            f"{source.name} lacks {config}, which says how its vectors are pooled. Download that file too."
        )
    modes = _pooling_modes(saved) or ["mean"]
    pooling = next((mode for mode in modes if mode in POOLINGS), "mean")
    skipped = [mode for mode in modes if mode != pooling]
    if skipped := skipped + [name for name in paths if name not in ("Transformer", "Pooling", "Normalize")]:
        notify(message("sentence-modules-skipped", name=source.name, modules=listing(skipped), pooling=pooling))
    settings = _read_optional(source, _SETTINGS)
    max_length = entry(settings, "max_seq_length", int | None, None)
    if max_length is None:  # Newer versions store the limit with the tokenizer.
        max_length = entry(_read_optional(source, "tokenizer_config.json"), "model_max_length", int | None, None)
    return SentenceEncoder(pooling, "Normalize" in paths, max_length, bool(settings.get("do_lower_case")))


def write_sentence_encoder(config: BertConfig, max_length: int, folder: Path) -> None:
    paths = {"Transformer": "", "Pooling": _POOLING_FOLDER} | (
        {"Normalize": "2_Normalize"} if config.unit_length else {}
    )
    modules = [
        {"idx": place, "name": str(place), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for place, (kind, path) in enumerate(paths.items())
    ]
    write_json(folder / _MODULES, modules)
    write_json(folder / _SETTINGS, {"max_seq_length": max_length, "do_lower_case": False})
    (folder / _POOLING_FOLDER).mkdir()
    flags = {flag: mode == config.pooling for flag, mode in _FLAGS.items()}
    write_json(folder / _POOLING_FOLDER / "config.json", {"word_embedding_dimension": config.width, **flags})
