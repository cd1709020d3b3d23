"""Opening a pretrained encoder (a "base") from the hub, a Hugging Face folder or a model folder, without torch."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from addnorm.core.config import given_or
from addnorm.core.errors import ConfigError, ModelError
from addnorm.core.files import read_json, user_path
from addnorm.core.messages import message
from addnorm.core.shapes import SIZES, BertConfig
from addnorm.core.stored import entry, parse
from addnorm.data.text.tokenizer import Tokenizer
from addnorm.store import folder
from addnorm.store.bundle import is_bundle
from addnorm.store.families import TRAINED_LENGTH, architectures_of, config_from_hf
from addnorm.store.hf_tokenizer import read_hf_tokenizer
from addnorm.store.repository import Repository
from addnorm.store.sentence_encoders import read_sentence_encoder

_WEIGHT_FILES = (
    *("model.safetensors", "model.safetensors.index.json"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json"),
)


@dataclass(frozen=True)
class Base:
    """A pretrained checkpoint's config and tokenizer. The weights are fetched only by `fetch_weights`."""

    source: Repository
    config: BertConfig
    tokenizer: Tokenizer
    trained_length: int  # Position embeddings beyond this length are untrained.
    is_ours: bool = False  # True for an addnorm model folder, False for a Hugging Face checkpoint.
    hf_config: dict[str, Any] = field(default_factory=dict)  # The config.json of a Hugging Face checkpoint.
    lr_factor: float = 1.0  # Scales the fine-tuning learning rate. Muon leaves larger weights, needing larger steps.

    def __post_init__(self) -> None:
        if self.tokenizer.size > self.config.vocab_size:
            raise ModelError(
                message(
                    "base-tokens-past-embeddings",
                    name=self.name,
                    tokens=self.tokenizer.size,
                    rows=self.config.vocab_size,
                )
            )

    @property
    def name(self) -> str:
        return self.source.name

    @cached_property
    def _weight_files(self) -> list[Path]:
        return [self.source.folder / folder.WEIGHTS] if self.is_ours else _weight_files(self.source)

    def fetch_weights(self) -> list[Path]:
        with folder.reading(self.name):
            return self._weight_files

    @property
    def takes_sentence_pairs(self) -> bool:
        """Whether pre-training can include next-sentence prediction, which needs BERT's template and segments."""
        config, template = self.config, self.tokenizer.template
        return config.predicts_next_sentence and config.segments > 1 and len(template.between) == template.segment == 1

    def config_for(
        self, *, layers: int | None = None, max_length: int | None = None, freeze: int | None = None
    ) -> BertConfig:
        """Return the config with the first `layers` layers. Refuse settings that exceed the checkpoint."""
        config = self.config
        kept = given_or(layers, config.layers)
        limits = {
            "--max-length": (max_length, config.max_positions, message("base-positions-of", name=self.name)),
            "--layers": (layers, config.layers, message("base-layers-of", name=self.name)),
            "--freeze": (freeze, kept, message("base-layers-in-use")),
        }
        for flag, (asked, limit, what) in limits.items():
            if asked is not None and asked > limit:
                raise ConfigError(message("setting-past-base", flag=flag, asked=asked, limit=limit, what=what))
        return replace(config, layers=kept)


def _open_ours(source: Repository) -> Base:
    manifest = folder.read_manifest(source.folder)
    inputs, recipe = entry(manifest, "inputs", dict), entry(entry(manifest, "summary"), "recipe", dict, {})
    if (kind := entry(inputs, "kind", str)) in ("table", "ensemble", "source"):
        id = "model-kind-translation" if kind == "source" else "model-kind-table"
        raise ModelError(message("base-without-bert", name=source.name, kind=message(id)))
    config = entry(inputs, "network", BertConfig)
    tokenizer = Tokenizer(entry(folder.read_tokenizers(source.folder), folder.TOKENIZER))
    trained_length = entry(inputs, "trained_length", int, config.max_positions)
    by_muon = recipe.get("optimizer") == "muon"
    return Base(source, config, tokenizer, trained_length, is_ours=True, lr_factor=10 / 3 if by_muon else 1.0)


def with_sentence_settings(base: Base) -> Base:
    """Return a Hugging Face checkpoint with its sentence-transformers pooling, case and length, if it has them."""
    if not (sentences := read_sentence_encoder(base.source)):
        return base
    tokenizer = base.tokenizer.lowercased() if sentences.lowercase else base.tokenizer
    length = min(base.trained_length, sentences.max_length or base.trained_length)
    return replace(base, config=sentences.applied_to(base.config), tokenizer=tokenizer, trained_length=length)


def _open_checkpoint(source: Repository, hf_config: dict[str, Any]) -> Base:
    config, tokenizer = config_from_hf(hf_config, source.name), read_hf_tokenizer(source)
    trained_length = entry(hf_config, TRAINED_LENGTH, int, config.max_positions)
    base = Base(source, config, tokenizer, trained_length, hf_config=hf_config)
    # A sentence encoder is saved with no head. The hub is not asked about other models, which then open offline.
    is_bare = all(name.endswith("Model") for name in architectures_of(hf_config))
    is_pretrained = not any(name.endswith(("Classification", "Answering")) for name in architectures_of(hf_config))
    return with_sentence_settings(base) if is_bare or (is_pretrained and source.folder.is_dir()) else base


def _weight_files(source: Repository) -> list[Path]:
    file = source.first(*_WEIGHT_FILES)
    if file is None:
        raise ModelError(message("base-without-weights", name=source.name))
    if file.suffix != ".json":
        return [file]
    shards = sorted(set(entry(read_json(file), "weight_map", dict[str, str]).values()))
    return [source.first(shard) or source.folder / shard for shard in shards]


def is_checkpoint(path: Path) -> bool:
    """Return whether `path` is a Hugging Face checkpoint's folder or looks like a hub name."""
    if path.exists():
        return (path / "config.json").is_file() and not folder.is_model(path)
    # Only `owner/name` and old names such as `bert-...` count, so that a mistyped folder is not looked up on the hub.
    is_name = re.fullmatch(
        r"(bert|distilbert|roberta|xlm-roberta)-[\w.-]+|\w[\w.-]*/[\w.-]+", path.as_posix(), re.ASCII
    )
    return bool(is_name) and not folder.run_folder(path).exists() and not Path(path.parts[0]).exists()


def open_base(name: str) -> Base:
    """Open a pretrained model and check its architecture, downloading its config and tokenizer if necessary."""
    path = user_path(name)
    if path.name and not path.exists() and folder.run_folder(path).is_dir():
        folder.read_manifest(path)  # Raises the error for unfinished training.
    if name in SIZES and not path.is_dir():
        raise ModelError(message("base-is-a-size", name=name))
    source = Repository(name)
    with folder.reading(name):
        if folder.is_model(path) or is_bundle(path):
            return _open_ours(source)
        config_file = source.first("config.json")
        if config_file is None:
            raise ModelError(message("base-without-config", name=name))
        return _open_checkpoint(source, parse(read_json(config_file), dict))
