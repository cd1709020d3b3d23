"""Two-way tables between addnorm's and Hugging Face's names for BERT's settings and weights."""

from collections.abc import Mapping
from typing import Any

from addnorm.errors import ModelError
from addnorm.shapes import BertConfig
from addnorm.stored import entry, parse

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
# Where several Hugging Face modules map to one addnorm module, their weights are concatenated in the listed order.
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
HEAD_MODULES = {
    "mlm": "cls.predictions",
    "mlm.dense": "cls.predictions.transform.dense",
    "mlm.norm": "cls.predictions.transform.LayerNorm",
    "nsp": "cls.seq_relationship",
    "head": "classifier",
    "qa_head": "qa_outputs",
}
TRAINED_LENGTH = "addnorm_trained_length"  # A key that addnorm adds to an exported config.json.
_SUPPORTED = {"hidden_act": ("gelu", "relu"), "position_embedding_type": ("absolute",), "is_decoder": (False,)}


def config_from_hf(hf_config: Mapping[str, Any], source: str) -> BertConfig:
    """Convert a Hugging Face config.json, refusing unsupported models by its content and never by their name."""
    architectures = entry(hf_config, "architectures", list[str] | None, None) or []
    kind = hf_config.get("model_type") or next((name for name in architectures if not name.startswith("Bert")), "bert")
    if kind != "bert" or "hidden_size" not in hf_config:
        named = f"is a {kind} model" if kind != "bert" else "does not describe a BERT"
        raise ModelError(
            f"{source} {named}{''.join(f' ({name})' for name in architectures[:1])}; addnorm loads only the BERT "
            "architecture. Choose a base such as google-bert/bert-base-chinese or google-bert/bert-base-uncased."
        )
    for key, values in _SUPPORTED.items():
        if hf_config.get(key) not in (None, *values):
            raise ModelError(
                f"{source} has {key}={hf_config[key]!r}, which addnorm does not implement. Choose another base."
            )
    return parse({ours: hf_config[name] for ours, name in SETTINGS.items() if name in hf_config}, BertConfig)


def config_to_hf(config: BertConfig) -> dict[str, Any]:
    """Convert a config to Hugging Face's. Sinusoidal positions need no setting: they are exported as weights."""
    return {"model_type": "bert", **{name: getattr(config, ours) for ours, name in SETTINGS.items()}}


def hf_weight_names(name: str) -> list[str]:
    """Return the Hugging Face weight names that make up an addnorm weight, such as `bert.pooler.bias`."""
    module, leaf = name.removeprefix("bert.").rsplit(".", 1)
    if module in HEAD_MODULES:
        return [f"{HEAD_MODULES[module]}.{leaf}"]
    if module in MODULES:
        return [f"bert.{hf_name}.{leaf}" for hf_name in MODULES[module]]
    _, _, layer, module = module.split(".", 3)
    return [f"bert.encoder.layer.{layer}.{hf_name}.{leaf}" for hf_name in LAYER_MODULES[module]]


def normalise_hf_name(name: str) -> str:
    """Normalise a Hugging Face weight name: add `bert.` for a bare encoder, and rename LayerNorm's gamma and beta."""
    name = f"bert.{name}" if name.startswith(("embeddings.", "encoder.", "pooler.")) else name
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")
