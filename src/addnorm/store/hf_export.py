"""Writing a BERT as a folder that `transformers` loads."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor

from addnorm.files import read_json, write_json, write_text
from addnorm.shapes import BertConfig
from addnorm.store import folder
from addnorm.store.hf_names import config_to_hf, hf_weight_names
from addnorm.text.tokenizer import Tokenizer
from addnorm.version import __version__

_FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json", "vocab.txt")
_MARK = "addnorm_version"


def _is_export(path: Path) -> bool:
    with suppress(OSError, ValueError, TypeError):
        return _MARK in read_json(path / "config.json")
    return False


def _write_tokenizer(tokenizer: Tokenizer, max_length: int, draft: Path) -> None:
    saved = json.loads(tokenizer.to_text())
    normalizer, vocab = saved["normalizer"], saved["model"]["vocab"]
    roles = {"unk": tokenizer.unk_id, "cls": tokenizer.cls_id, "sep": tokenizer.sep_id}
    config = {
        "tokenizer_class": "BertTokenizer",
        "do_lower_case": normalizer["lowercase"],
        "strip_accents": normalizer["strip_accents"],
        "tokenize_chinese_chars": normalizer["handle_chinese_chars"],
        "model_max_length": max_length,
        "mask_token": tokenizer.mask_token,
        **{f"{role}_token": tokenizer.token(place) for role, place in roles.items()},
    }
    write_text(draft / "tokenizer.json", tokenizer.to_text())
    write_json(draft / "tokenizer_config.json", config)
    lines = (tokenizer.token(place) + "\n" for place in range(max(vocab.values()) + 1))
    (draft / "vocab.txt").write_bytes("".join(lines).encode())


def write_hf(
    out: Path,
    weights: Mapping[str, Tensor],
    config: BertConfig,
    tokenizer: Tokenizer,
    *,
    max_length: int,
    extras: Mapping[str, Any],
    overwrite: bool,
) -> None:
    """Write a Hugging Face folder. `weights` have addnorm's names; `extras` are added to config.json."""
    folder.check_destination(out, overwrite, _is_export)
    theirs = {
        part_name: part.detach().cpu().contiguous()
        for name, value in weights.items()
        for part_name, part in zip(hf_weight_names(name), value.chunk(len(hf_weight_names(name))), strict=True)
    }
    padding = {"pad_token_id": tokenizer.vocab.get("[PAD]", 0)}
    with folder.writing_folder(out, _FILES) as draft:
        write_json(draft / "config.json", {**config_to_hf(config), **padding, **extras, _MARK: __version__})
        _write_tokenizer(tokenizer, max_length, draft)
        save_file(theirs, draft / "model.safetensors", metadata={"format": "pt"})
