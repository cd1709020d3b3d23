"""BERT with its masked LM and next-sentence heads, for pre-training on a corpus."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Self

from addnorm.core.messages import Message, message
from addnorm.core.shapes import BertConfig
from addnorm.core.stored import entry
from addnorm.data.text.tokenizer import Tokenizer
from addnorm.methods.neural.sizing import describe_shape, training_rate
from addnorm.methods.neural.spec import NetworkSpec, Preprocessor
from addnorm.methods.neural.text import tokens_per_pass
from addnorm.methods.neural.tokens import stored_tokenizer
from addnorm.store.folder import TOKENIZER
from addnorm.tasks.base.task import Head

if TYPE_CHECKING:
    from addnorm.nn import Backbone, BertPretrainer
    from addnorm.train.hardware import Hardware


MASK = re.compile(r"[\[［【]\s?(?:mask|ｍａｓｋ)\s?[\]］】]|<mask>", re.IGNORECASE)


@dataclass(frozen=True)
class CorpusPreprocessor(Preprocessor):
    tokenizer: Tokenizer
    trained_length: int  # The longest sequence trained on. Later positions are untrained.

    def to_json(self) -> dict[str, Any]:
        return {"trained_length": self.trained_length}

    @property
    def tokenizers(self) -> Sequence[Tokenizer]:
        return [self.tokenizer]

    def tokenizer_files(self) -> dict[str, str]:
        return {TOKENIZER: self.tokenizer.to_text()}


@dataclass(frozen=True, kw_only=True)
class PretrainingSpec(NetworkSpec):
    kind = "corpus"

    preprocessor: CorpusPreprocessor
    config: BertConfig  # `config.dropout` is for later fine-tuning; pre-training sets its own.
    base_name: str | None = None

    @classmethod
    def of(cls, config: BertConfig, tokenizer: Tokenizer, trained_length: int, **more: Any) -> Self:
        return cls(preprocessor=CorpusPreprocessor({"text": "text"}, tokenizer, trained_length), config=config, **more)

    def describe(self) -> Message:
        id = "network-bert-from-base" if self.base_name else "network-bert-from-scratch"
        return message(id, family=self.config.family_name, base=self.base_name, size=describe_shape(self.config))

    def add_heads(self, bert: Backbone, head: Head) -> BertPretrainer:
        import torch

        from addnorm.nn import BertPretrainer

        network = BertPretrainer(bert, mlm="mlm" in head.objectives, nsp="nsp" in head.objectives)
        if network.mlm is not None and head.bias is not None:  # The embedding table can have spare rows.
            network.mlm.bias.detach().fill_(head.bias.min())[: len(head.bias)] = torch.from_numpy(head.bias)
        return network

    def build(self, head: Head) -> BertPretrainer:
        from addnorm.nn.backbones import build_backbone

        return self.add_heads(build_backbone(self.config), head)

    def pass_limit(self, hardware: Hardware, training: bool) -> int:
        return min(8192, tokens_per_pass(self.config.width, hardware))  # 8192 bounds the vocabulary-sized logits.

    def forward_seconds(self, weights: int) -> float:
        config = self.config
        return 2 * (weights + 0.15 * config.width * config.vocab_size) / training_rate(config.width)

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "network": asdict(self.config)}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], tokenizers: Mapping[str, str]) -> Self:
        config = entry(saved, "network", BertConfig)
        return cls.of(config, stored_tokenizer(tokenizers, config), entry(saved, "trained_length", int))
