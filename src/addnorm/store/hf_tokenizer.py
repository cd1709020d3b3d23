"""Reading and writing a Hugging Face checkpoint's tokenizer, with the settings that `transformers` would give it."""

import json
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import AddedToken, decoders, models, pre_tokenizers, processors

from addnorm.core.errors import ModelError
from addnorm.core.files import read_json, write_json, write_text
from addnorm.core.messages import message
from addnorm.core.stored import DamagedFile, entry
from addnorm.data.text.tokenizer import SPECIAL_TOKENS, Tokenizer
from addnorm.store.repository import Repository

_CONFIG = "tokenizer_config.json"
_TOKEN_FIELDS = ("content", "single_word", "lstrip", "rstrip", "normalized", "special")
_AS_SAVED = ("PreTrainedTokenizerFast", "TokenizersBackend")  # These classes take tokenizer.json as it is.


def read_vocab(path: Path) -> dict[str, int]:
    """Read a vocab.txt, splitting only at newlines: bert-base-chinese has tokens that `splitlines` would break."""
    lines = path.read_bytes().decode("utf-8-sig").removesuffix("\n").split("\n")
    return {line.removesuffix("\r"): place for place, line in enumerate(lines)}


def read_hf_tokenizer(source: Repository) -> Tokenizer:
    """Return the checkpoint's tokenizer.json unchanged, unless it is BERT's or the checkpoint has only older files."""
    config = source.optional_json(_CONFIG)
    if any(kind in (named := config.get("tokenizer_class") or "") for kind in ("Japanese", "RoFormer")):
        raise ModelError(message("base-tokenizer-with-dictionary", name=source.name, tokenizer=named))
    file = source.first("tokenizer.json", "vocab.txt", "vocab.json")
    if file is None:
        raise ModelError(message("base-without-tokenizer", name=source.name))
    if file.name == "vocab.json":
        return _read_byte_level(source, file, config)
    if file.name == "tokenizer.json":
        tokenizer = Tokenizer(file.read_text(encoding="utf-8"))
        if not tokenizer.is_wordpiece or named in _AS_SAVED:
            return tokenizer
    return read_bert_tokenizer(source)


def _read_byte_level(source: Repository, vocab: Path, config: dict[str, Any]) -> Tokenizer:
    """Build RoBERTa's tokenizer from vocab.json and merges.txt."""
    try:
        backend = tokenizers.Tokenizer(models.BPE.from_file(str(vocab), str(source.first("merges.txt"))))
    except Exception as error:  # The library raises no narrower type.
        raise DamagedFile(message("stored-vocabulary-unreadable", error=error)) from None
    ends: Any = [(token, entry(backend.get_vocab(), token)) for token in ("</s>", "<s>")]
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=bool(config.get("add_prefix_space")))
    backend.post_processor, backend.decoder = processors.RobertaProcessing(*ends), decoders.ByteLevel()
    backend.add_special_tokens(["<s>", "<pad>", "</s>", "<unk>", AddedToken("<mask>", lstrip=True)])
    return Tokenizer(backend.to_str())


def read_bert_tokenizer(source: Repository) -> Tokenizer:
    """Build BERT's tokenizer around the checkpoint's vocabulary. As in transformers, tokenizer_config.json decides."""
    config, file = source.optional_json(_CONFIG), source.first("tokenizer.json", "vocab.txt")
    assert file
    normalizer: dict[str, Any] = {}
    if file.name == "tokenizer.json":
        saved = read_json(file)
        model = entry(saved, "model", dict)
        vocab, added = entry(model, "vocab", dict[str, int]), entry(saved, "added_tokens", list[dict[str, Any]])
        normalizer = entry(saved, "normalizer", dict[str, Any] | None) or {}
    else:
        vocab = read_vocab(file)
        numbered = entry(config, "added_tokens_decoder", dict[str, dict[str, Any]], {})
        added = [{**token, "id": int(place)} for place, token in numbered.items()]
        added = added or [{"content": token, "id": n} for token, n in source.optional_json("added_tokens.json").items()]

    if "mask_token" not in config and SPECIAL_TOKENS["mask"] not in vocab:  # Older checkpoints name it elsewhere.
        config = source.optional_json("special_tokens_map.json") | config
    special = {role: config.get(f"{role}_token") or usual for role, usual in SPECIAL_TOKENS.items()}
    return Tokenizer.of(
        vocab,
        lowercase=config.get("do_lower_case", normalizer.get("lowercase", True)),
        strip_accents=config.get("strip_accents", normalizer.get("strip_accents")),
        split_chinese=config.get("tokenize_chinese_chars", normalizer.get("handle_chinese_chars", True)),
        special={role: entry(one, "content") if isinstance(one, dict) else one for role, one in special.items()},
        added=[
            AddedToken(**{key: token[key] for key in _TOKEN_FIELDS if key in token})
            for token in sorted(added, key=lambda token: entry(token, "id", int))
        ],
    )


def write_hf_tokenizer(tokenizer: Tokenizer, max_length: int, has_segments: bool, folder: Path) -> None:
    roles = {role: tokenizer.role_id(role) for role in SPECIAL_TOKENS}
    config: dict[str, Any] = {f"{role}_token": tokenizer.token(at) for role, at in roles.items() if at is not None}
    if tokenizer.is_berts:
        saved = json.loads(tokenizer.to_text())
        normalizer, size = saved["normalizer"], max(saved["model"]["vocab"].values()) + 1
        config |= {
            "tokenizer_class": "BertTokenizer",
            "do_lower_case": normalizer["lowercase"],
            "strip_accents": normalizer["strip_accents"],
            "tokenize_chinese_chars": normalizer["handle_chinese_chars"],
        }
        (folder / "vocab.txt").write_bytes("".join(tokenizer.token(place) + "\n" for place in range(size)).encode())
    else:
        config["tokenizer_class"] = _AS_SAVED[0]
    inputs = ["input_ids", *["token_type_ids"] * has_segments, "attention_mask"]
    write_text(folder / "tokenizer.json", tokenizer.to_text())
    write_json(folder / _CONFIG, {**config, "model_input_names": inputs, "model_max_length": max_length})
