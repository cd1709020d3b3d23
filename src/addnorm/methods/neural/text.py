"""An encoder with a head on its pooled vector, for one or more text columns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

from addnorm.core.messages import Message, message
from addnorm.core.shapes import BertConfig
from addnorm.core.stored import entry
from addnorm.methods.neural.sizing import training_rate
from addnorm.methods.neural.spec import RowSpec
from addnorm.methods.neural.tokens import TextPreprocessor, stored_tokenizer
from addnorm.tasks.base.task import Head

if TYPE_CHECKING:
    from torch import nn

    from addnorm.nn import Backbone
    from addnorm.train.hardware import Hardware

_CPU_PASS_TOKENS = 1100  # For BERT-base: enough tokens for the matmuls to reach full throughput, in under 1 GB.
_GPU_PASS_TOKENS = 8192


def tokens_per_pass(width: int, hardware: Hardware) -> int:
    if hardware.device.type != "cpu":
        return _GPU_PASS_TOKENS
    return _CPU_PASS_TOKENS * max(1, 768 // width) * (2 if hardware.precision == "bf16" else 1)


def with_dropout(config: BertConfig, dropout: float | None) -> BertConfig:
    return config if dropout is None else replace(config, dropout=dropout, attention_dropout=dropout)


@dataclass(frozen=True, kw_only=True)
class TextSpec(RowSpec):
    """The spec of a BERT for text."""

    kind = "text"
    preprocessor_class: ClassVar[type[TextPreprocessor]] = TextPreprocessor

    preprocessor: TextPreprocessor
    config: BertConfig
    base_name: str | None = None  # The pre-trained model whose weights training started from, if any.

    def describe(self) -> Message:
        id = "network-bert-from-base" if self.base_name else "network-bert-random"
        return message(id, family=self.config.family_name, base=self.base_name, size=self.describe_size())

    def describe_size(self) -> Message:
        config = self.config
        return message("network-size", count=config.layers, width=config.width, limit=self.preprocessor.max_length)

    def add_head(self, bert: Backbone, head: Head) -> nn.Module:
        from addnorm.nn import BertClassifier

        return BertClassifier(bert, head.outputs, output_activation=head.activation)

    def build(self, head: Head) -> nn.Module:
        from addnorm.nn.backbones import build_backbone

        return self.add_head(build_backbone(self.config), head)

    def pass_limit(self, hardware: Hardware, training: bool) -> int:
        return tokens_per_pass(self.config.width, hardware)

    def forward_seconds(self, weights: int) -> float:
        return 2 * weights / training_rate(self.config.width)

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "base": self.base_name, "network": asdict(self.config)}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], tokenizers: Mapping[str, str]) -> Self:
        config, columns = entry(saved, "network", BertConfig), entry(saved, "columns", dict[str, str])
        limit, truncate = entry(saved, "max_length", int), entry(saved, "truncate", str)
        tokenizer = stored_tokenizer(tokenizers, config)
        preprocessor = cls.preprocessor_class(columns, tokenizer, limit, truncate, config.segments)
        return cls(preprocessor=preprocessor, config=config, base_name=entry(saved, "base", str | None))
