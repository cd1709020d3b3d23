"""Writing an encoder as a folder that `transformers` loads."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from addnorm.core.files import read_json, write_json
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.core.shapes import BertConfig
from addnorm.data.text.tokenizer import Tokenizer
from addnorm.store import folder, sentence_encoders
from addnorm.store.families import FAMILIES
from addnorm.store.families.base import ANSWERS, SEQUENCES, TOKENS
from addnorm.store.hf_tokenizer import write_hf_tokenizer
from addnorm.version import __version__

_FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json", "vocab.txt")
_MARK = "addnorm_version"
_GAIN = 1000.0  # See `_with_mean_layer`.


def _is_export(path: Path) -> bool:
    with suppress(OSError, ValueError, TypeError):
        return _MARK in read_json(path / "config.json")
    return False


def _with_mean_layer(weights: Mapping[str, Tensor], config: BertConfig) -> dict[str, Tensor]:
    """Add a layer that gives every token, and so [CLS], the normalised mean of the states.

    With queries and keys of zero, attention takes the mean. The residual connection cannot be switched off, so it is
    made negligible: the layer's input is divided by `_GAIN`, and its values and outputs are each multiplied by it.
    """
    last, new = (f"bert.encoder.layers.{place}." for place in (config.layers - 1, config.layers))
    added = {name.replace(last, new): torch.zeros_like(value) for name, value in weights.items() if last in name}
    added[f"{new}attention.qkv.weight"][2 * config.width :].fill_diagonal_(_GAIN)
    added[f"{new}attention.out.weight"].fill_diagonal_(_GAIN)
    for norm in ("after_attention", "after_feed_forward"):
        added[f"{new}{norm}.norm.weight"].fill_(1)
    smaller = {name: value / _GAIN for name, value in weights.items() if name.startswith(f"{last}after_feed_forward")}
    return {**weights, **smaller, **added}


def write_hf(
    out: Path,
    weights: Mapping[str, Tensor],
    config: BertConfig,
    tokenizer: Tokenizer,
    *,
    head: str,
    max_length: int,
    extras: Mapping[str, Any],
    overwrite: bool,
) -> None:
    """Write a Hugging Face folder. `weights` have addnorm's names; `extras` are added to config.json.

    `head` is the end of the name of the transformers class that loads the folder, such as `ForMaskedLM`.
    """
    folder.check_destination(out, overwrite, _is_export)
    family = FAMILIES[config.family]
    if head == SEQUENCES and config.pooling == "mean" and not family.pools_by_mean:
        notify(message("hf-mean-layer"))
        weights, config = _with_mean_layer(weights, config), replace(config, layers=config.layers + 1)
    theirs = {  # Where ModernBERT's pooler and masked LM head share a name, the head comes later and wins.
        part_name: part.detach().cpu().contiguous()
        for name, value in weights.items()
        if (names := family.weight_names(name, head))
        for part_name, part in zip(names, value.chunk(len(names)), strict=True)
    }
    described = {"pad_token_id": tokenizer.role_id("pad") or 0, **family.write_settings(config), **extras}
    described |= {"architectures": [family.class_prefix + head], _MARK: __version__}
    if config.family == "modernbert":  # Its config's own defaults may lie outside a smaller vocabulary.
        described |= {f"{role}_token_id": tokenizer.cls_id for role in ("bos", "cls")}
        described |= {f"{role}_token_id": tokenizer.sep_id for role in ("eos", "sep")}
    with folder.writing_folder(out, (*_FILES, *sentence_encoders.FILES)) as draft:
        write_json(draft / "config.json", described)
        write_hf_tokenizer(tokenizer, max_length, config.segments > 1, draft)
        if config.sentence_encoder and head not in (SEQUENCES, TOKENS, ANSWERS):
            sentence_encoders.write_sentence_encoder(config, max_length, draft)
        save_file(theirs, draft / "model.safetensors", metadata={"format": "pt"})
