"""The Hugging Face names of BERT, of ERNIE, which adds a task embedding, and of RoBERTa and XLM-RoBERTa."""

from dataclasses import replace
from typing import Any

from addnorm.core.shapes import BertConfig
from addnorm.core.stored import entry
from addnorm.store.families.base import Family, Json

BERT = Family(
    class_prefix="Bert",
    weight_prefix="bert.",
    settings={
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
    },
    supported={"hidden_act": ("gelu", "relu"), "position_embedding_type": ("absolute",), "is_decoder": (False,)},
    modules={
        "embeddings.tokens": ["embeddings.word_embeddings"],
        "embeddings.segments": ["embeddings.token_type_embeddings"],
        "embeddings.positions": ["embeddings.position_embeddings"],
        "embeddings.tasks": ["embeddings.task_type_embeddings"],
        "embeddings.norm": ["embeddings.LayerNorm"],
        "pooler": ["pooler.dense"],
    },
    layers="encoder.layer",
    layer_modules={
        "attention.qkv": ["attention.self.query", "attention.self.key", "attention.self.value"],
        "attention.out": ["attention.output.dense"],
        "after_attention.norm": ["attention.output.LayerNorm"],
        "feed_forward.up": ["intermediate.dense"],
        "feed_forward.down": ["output.dense"],
        "after_feed_forward.norm": ["output.LayerNorm"],
    },
    heads={
        "mlm": "cls.predictions",
        "mlm.dense": "cls.predictions.transform.dense",
        "mlm.norm": "cls.predictions.transform.LayerNorm",
        "nsp": "cls.seq_relationship",
    },
    classifier={"head": "classifier"},
    decoder="cls.predictions.decoder",
)


class _Ernie(Family):
    def read_settings(self, hf_config: Json, source: str) -> dict[str, Any]:
        tasks = hf_config.get("task_type_vocab_size", 3) if hf_config.get("use_task_id") else 0
        return {**super().read_settings(hf_config, source), "tasks": tasks}

    def write_settings(self, config: BertConfig) -> dict[str, Any]:
        tasks = {"use_task_id": True, "task_type_vocab_size": config.tasks} if config.tasks else {}
        return super().write_settings(config) | tasks


ERNIE = replace(_Ernie(**vars(BERT)), class_prefix="Ernie", weight_prefix="ernie.")


class _Roberta(Family):
    """Positions are numbered from just after the padding id."""

    def read_settings(self, hf_config: Json, source: str) -> dict[str, Any]:
        first, rows = entry(hf_config, "pad_token_id", int, 1) + 1, entry(hf_config, "max_position_embeddings", int)
        return {**super().read_settings(hf_config, source), "first_position": first, "max_positions": rows - first}

    def write_settings(self, config: BertConfig) -> dict[str, Any]:
        rows = config.first_position + config.max_positions
        positions = {"max_position_embeddings": rows, "pad_token_id": config.first_position - 1}
        return super().write_settings(config) | positions


ROBERTA = replace(
    _Roberta(**vars(BERT)),
    class_prefix="Roberta",
    weight_prefix="roberta.",
    supported={**BERT.supported, "hidden_act": ("gelu",)},  # transformers' masked LM head always uses GELU.
    heads={"mlm": "lm_head", "mlm.dense": "lm_head.dense", "mlm.norm": "lm_head.layer_norm"},
    classifier={"pooler": "classifier.dense", "head": "classifier.out_proj"},
    decoder="lm_head.decoder",
)
XLM_ROBERTA = replace(ROBERTA, class_prefix="XLMRoberta")
