"""A pre-trained BERT to start from: a hub name, a Hugging Face folder, or one of our own text models."""

import os
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from addnorm.data.tokenizer import Tokenizer
from addnorm.errors import ModelError
from addnorm.files import PathLike, read_json
from addnorm.nn.bert import Bert, BertConfig, initialise
from addnorm.notices import notify
from addnorm.store import folder
from addnorm.store.hf_names import config_from_hf, weights_from_hf
from addnorm.store.hf_tokenizer import read_hf_tokenizer
from addnorm.store.hub import Source
from addnorm.store.weights import built_with, read_weights


@dataclass(frozen=True)
class Base:
    """A checkpoint whose files are all on disk, and whose weights have not been read yet."""

    name: str
    config: BertConfig
    tokenizer: Tokenizer
    weight_files: list[Path]
    is_ours: bool = False

    def __post_init__(self) -> None:
        if self.tokenizer.size > self.config.vocab_size:
            raise ModelError(
                f"{self.name} has {self.tokenizer.size:,} tokens but only {self.config.vocab_size:,} embedding rows. "
                "Use the tokenizer files that came with these weights."
            )

    def load(self, config: BertConfig) -> Bert:
        """The weights in a network of `config`, which may have fewer layers or other dropout."""
        with torch.device("meta"):
            names = list(Bert(config).state_dict())
        with folder.reading(self.name):
            saved = {name: value for file in self.weight_files for name, value in read_weights(file).items()}
            if any(name.startswith(("head.", "classifier.")) for name in saved):
                notify(f"{self.name} was fine-tuned before. Its encoder is kept; its head is left out.")
            weights: dict[str, Tensor] = (
                {name: saved[f"bert.{name}"] for name in names}
                if self.is_ours
                else weights_from_hf(saved, names, self.name)
            )
            if "pooler.weight" not in weights:
                notify(f"{self.name} has no pooler weights, so that layer starts from random ones.")
                weights |= nn.Linear(config.width, config.width).apply(initialise).state_dict(prefix="pooler.")
            return built_with(lambda: Bert(config), weights)


def _open_ours(name: str, path: Path) -> Base:
    inputs = folder.read_manifest(path)["inputs"]
    if inputs["kind"] != "text":
        raise ModelError(f"{name} is a table model and holds no BERT. Give a text model as --base.")
    tokenizer = Tokenizer((path / folder.TOKENIZER).read_text(encoding="utf-8"))
    return Base(name, BertConfig(**inputs["network"]), tokenizer, [path / folder.WEIGHTS], is_ours=True)


def _weight_files(source: Source) -> list[Path]:
    file = source.first("model.safetensors", "model.safetensors.index.json")
    if file is None:
        raise ModelError(
            f"{source.name} has no model.safetensors. A pytorch_model.bin is a pickle, which can run code, so addnorm "
            "never opens one. If you trust it, load it with transformers, call save_pretrained on the model and its "
            "tokenizer, and give that folder as --base."
        )
    if file.suffix != ".json":
        return [file]
    shards = sorted(set(read_json(file)["weight_map"].values()))
    return [source.first(shard) or source.folder / shard for shard in shards]


def open_base(name: str) -> Base:
    """Download what is missing. The architecture is checked before the weights are fetched."""
    source = Source(name)
    with folder.reading(name):
        if folder.is_model(source.folder):
            return _open_ours(name, source.folder)
        config_file = source.first("config.json")
        if config_file is None:
            raise ModelError(
                f"{name} has no config.json. Give a Hugging Face BERT, by folder or hub name, or an addnorm text model."
            )
        return Base(
            name, config_from_hf(read_json(config_file), name), read_hf_tokenizer(source), _weight_files(source)
        )


def load_bert(name: PathLike) -> tuple[Bert, Tokenizer]:
    """Load a BERT, in evaluation mode, and its tokenizer, from a hub name or a folder."""
    base = open_base(os.fspath(name))
    return base.load(base.config), base.tokenizer
