"""Our names for BERT's settings and weights beside Hugging Face's. The tables read both ways."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from addnorm.errors import ModelError, listing
from addnorm.nn.bert import BertConfig

SETTINGS = {
    "vocab_size": "vocab_size",
    "width": "hidden_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "inner_width": "intermediate_size",
    "activation": "hidden_act",
    "dropout": "hidden_dropout_prob",
    "attention_dropout": "attention_probs_dropout_prob",
    "eps": "layer_norm_eps",
    "max_positions": "max_position_embeddings",
    "segments": "type_vocab_size",
}
# Where they have several modules for one of ours, ours is theirs stacked in this order.
MODULES = {
    "embeddings.tokens": ["embeddings.word_embeddings"],
    "embeddings.segments": ["embeddings.token_type_embeddings"],
    "embeddings.positions": ["embeddings.position_embeddings"],
    "embeddings.norm": ["embeddings.LayerNorm"],
    "pooler": ["pooler.dense"],
}
LAYER_MODULES = {
    "attention.qkv": ["attention.self.query", "attention.self.key", "attention.self.value"],
    "attention.out": ["attention.output.dense"],
    "after_attention.norm": ["attention.output.LayerNorm"],
    "feed_forward.up": ["intermediate.dense"],
    "feed_forward.down": ["output.dense"],
    "after_feed_forward.norm": ["output.LayerNorm"],
}
_SUPPORTED = {"hidden_act": ("gelu", "relu"), "position_embedding_type": ("absolute",), "is_decoder": (False,)}


def config_from_hf(theirs: Mapping[str, Any], source: str) -> BertConfig:
    """Judge a checkpoint by what its config.json says, never by its name."""
    architectures = theirs.get("architectures") or []
    kind = theirs.get("model_type") or next((name for name in architectures if not name.startswith("Bert")), "bert")
    if kind != "bert" or "hidden_size" not in theirs:
        named = f"is a {kind} model" if kind != "bert" else "does not describe a BERT"
        raise ModelError(
            f"{source} {named}{''.join(f' ({name})' for name in architectures[:1])}; addnorm loads only the BERT "
            "architecture. Choose a base such as google-bert/bert-base-chinese or google-bert/bert-base-uncased."
        )
    for key, values in _SUPPORTED.items():
        if theirs.get(key) not in (None, *values):
            raise ModelError(
                f"{source} has {key}={theirs[key]!r}, which addnorm does not implement. Choose another base."
            )
    return BertConfig(**{ours: theirs[name] for ours, name in SETTINGS.items() if name in theirs})


def their_names(name: str) -> list[str]:
    """The Hugging Face weights that make up one of ours."""
    module, leaf = name.rsplit(".", 1)
    if module in MODULES:
        return [f"{theirs}.{leaf}" for theirs in MODULES[module]]
    _, _, layer, module = module.split(".", 3)
    return [f"encoder.layer.{layer}.{theirs}.{leaf}" for theirs in LAYER_MODULES[module]]


def _current_name(name: str) -> str:
    """Older checkpoints call a LayerNorm's weight and bias gamma and beta."""
    name = name.removeprefix("bert.")
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")


def weights_from_hf(theirs: Mapping[str, Tensor], names: list[str], source: str) -> dict[str, Tensor]:
    """Our weights of these names. Only the pooler may be absent; heads and stray buffers are passed over."""
    found = {_current_name(name): value for name, value in theirs.items()}
    wanted = {name: their_names(name) for name in names if "pooler.dense.weight" in found or "pooler" not in name}
    if missing := [part for parts in wanted.values() for part in parts if part not in found]:
        raise ModelError(
            f"{source} lacks the weights {listing(missing, 3)}. Download it again, or choose another base."
        )
    return {name: torch.cat([found.pop(part).float() for part in parts]) for name, parts in wanted.items()}
