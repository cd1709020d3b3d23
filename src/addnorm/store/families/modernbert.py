"""The Hugging Face names of ModernBERT, where one module serves as the pooler and as the masked LM's transform."""

from typing import Any

from addnorm.core.shapes import BertConfig
from addnorm.core.stored import entry
from addnorm.store.families.base import Family, Json, unsupported

_GLOBAL, _LOCAL = "full_attention", "sliding_attention"


def _layer_types(layers: int, global_every: int) -> list[str]:
    return [_LOCAL if place % global_every else _GLOBAL for place in range(layers)]


class _ModernBert(Family):
    def read_settings(self, hf_config: Json, source: str) -> dict[str, Any]:
        """Also read `layer_types` and `rope_parameters`, which transformers 5 writes in place of the older keys."""
        settings = super().read_settings(hf_config, source)
        if types := entry(hf_config, "layer_types", list[str] | None, None):
            settings["global_every"] = [*types[1:], _GLOBAL].index(_GLOBAL) + 1
            if types != _layer_types(len(types), settings["global_every"]):
                raise unsupported(source, "layer_types", types)
        ropes = entry(hf_config, "rope_parameters", dict[str, dict[str, Any]] | None, None) or {}
        for ours, kind in (("global_theta", _GLOBAL), ("local_theta", _LOCAL)):
            if (rope := ropes.get(kind, {})).get("rope_type", "default") != "default":
                raise unsupported(source, "rope_type", rope["rope_type"])
            settings |= {ours: rope["rope_theta"]} if "rope_theta" in rope else {}
        return settings

    def write_settings(self, config: BertConfig) -> dict[str, Any]:
        return super().write_settings(config) | {"embedding_dropout": config.dropout}


MODERNBERT = _ModernBert(
    class_prefix="ModernBert",
    weight_prefix="model.",
    settings={
        "vocab_size": "vocab_size",
        "width": "hidden_size",
        "layers": "num_hidden_layers",
        "heads": "num_attention_heads",
        "inner_width": "intermediate_size",
        "dropout": "mlp_dropout",
        "attention_dropout": "attention_dropout",
        "eps": "norm_eps",
        "max_positions": "max_position_embeddings",
        "pooling": "classifier_pooling",
        "global_every": "global_attn_every_n_layers",
        "window": "local_attention",
        "global_theta": "global_rope_theta",
        "local_theta": "local_rope_theta",
    },
    supported={
        **dict.fromkeys(("hidden_activation", "classifier_activation"), ("gelu",)),
        **dict.fromkeys(("norm_bias", "attention_bias", "mlp_bias", "classifier_bias"), (False,)),
        "decoder_bias": (True,),
        "rope_scaling": (),
    },
    implied={"segments": 0, "positions": "rotary", "activation": "geglu", "eps": 1e-5},
    modules={
        "embeddings.tokens": ["embeddings.tok_embeddings"],
        "embeddings.norm": ["embeddings.norm"],
        "encoder.norm": ["final_norm"],
    },
    layers="layers",
    layer_modules={
        "attention.qkv": ["attn.Wqkv"],
        "attention.out": ["attn.Wo"],
        "after_attention.norm": ["attn_norm"],
        "feed_forward.up": ["mlp.Wi"],
        "feed_forward.down": ["mlp.Wo"],
        "after_feed_forward.norm": ["mlp_norm"],
    },
    heads={
        "pooler.dense": "head.dense",
        "pooler.norm": "head.norm",
        "mlm": "decoder",
        "mlm.dense": "head.dense",
        "mlm.norm": "head.norm",
    },
    classifier={"head": "classifier"},
    answer_head="classifier",
    decoder="decoder",
    pools_by_mean=True,
)
