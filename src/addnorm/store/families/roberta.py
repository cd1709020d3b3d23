"""The Hugging Face names of RoBERTa and XLM-RoBERTa, whose positions are numbered from just after the padding id."""

from dataclasses import replace
from typing import Any

from addnorm.core.shapes import BertConfig
from addnorm.core.stored import entry
from addnorm.store.families.base import Family, Json
from addnorm.store.families.bert import BERT


class _Roberta(Family):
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
