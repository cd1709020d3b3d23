"""A Hugging Face checkpoint's tokenizer, with the settings that `transformers` would give it."""

from pathlib import Path
from typing import Any

from tokenizers import AddedToken

from addnorm.errors import ModelError
from addnorm.files import read_json
from addnorm.store.hub import Repository
from addnorm.stored import entry, parse
from addnorm.text.tokenizer import SPECIAL_TOKENS, Tokenizer

_TOKEN_FIELDS = ("content", "single_word", "lstrip", "rstrip", "normalized", "special")


def read_vocab(path: Path) -> dict[str, int]:
    """Read a vocab.txt, splitting only at newlines: bert-base-chinese has tokens that `splitlines` would break."""
    lines = path.read_bytes().decode("utf-8-sig").removesuffix("\n").split("\n")
    return {line.removesuffix("\r"): place for place, line in enumerate(lines)}


def _refuse(source: Repository, kind: str) -> ModelError:
    return ModelError(
        f"{source.name} uses a {kind} tokenizer; addnorm implements BERT's WordPiece. Choose another base."
    )


def read_hf_tokenizer(source: Repository) -> Tokenizer:
    config_file = source.first("tokenizer_config.json", optional=True)
    config: dict[str, Any] = parse(read_json(config_file), dict) if config_file else {}
    if any(kind in (named := config.get("tokenizer_class") or "") for kind in ("Japanese", "RoFormer")):
        raise _refuse(source, named)  # These tokenizers first split words with a dictionary.
    file = source.first("tokenizer.json", "vocab.txt")
    if file is None:
        raise ModelError(f"{source.name} has neither tokenizer.json nor vocab.txt. Add its tokenizer files.")

    normalizer: dict[str, Any] = {}
    if file.name == "tokenizer.json":
        saved = read_json(file)
        model = entry(saved, "model", dict)
        if "continuing_subword_prefix" not in model or "merges" in model:
            raise _refuse(source, model.get("type", "SentencePiece"))
        vocab, added = entry(model, "vocab", dict[str, int]), entry(saved, "added_tokens", list[dict[str, Any]])
        normalizer = entry(saved, "normalizer", dict[str, Any] | None) or {}
    else:
        vocab = read_vocab(file)
        numbered = entry(config, "added_tokens_decoder", dict[str, dict[str, Any]], {})
        added = [{**token, "id": int(place)} for place, token in numbered.items()]
        if not added and (added_file := source.first("added_tokens.json", optional=True)):
            added = [{"content": token, "id": place} for token, place in parse(read_json(added_file), dict).items()]

    if "mask_token" not in config and SPECIAL_TOKENS["mask"] not in vocab:  # Older checkpoints name it elsewhere.
        names_file = source.first("special_tokens_map.json", optional=True)
        config = (parse(read_json(names_file), dict) if names_file else {}) | config
    special = {role: config.get(f"{role}_token") or usual for role, usual in SPECIAL_TOKENS.items()}
    return Tokenizer.of(
        vocab,
        lowercase=config.get("do_lower_case", normalizer.get("lowercase", True)),
        strip_accents=config.get("strip_accents", normalizer.get("strip_accents")),
        split_chinese=config.get("tokenize_chinese_chars", normalizer.get("handle_chinese_chars", True)),
        special={
            role: entry(token, "content") if isinstance(token, dict) else token for role, token in special.items()
        },
        added=[
            AddedToken(**{key: token[key] for key in _TOKEN_FIELDS if key in token})
            for token in sorted(added, key=lambda token: entry(token, "id", int))
        ],
    )
