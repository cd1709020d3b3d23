"""The architecture of the encoder-decoder Transformer for translation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Self

from addnorm.core.messages import Message, message
from addnorm.core.shapes import Seq2SeqConfig
from addnorm.core.stored import entry
from addnorm.methods.neural.sizing import describe_shape, layer_parameters, training_rate
from addnorm.methods.neural.spec import NetworkSpec
from addnorm.methods.translation.vocabularies import PairPreprocessor
from addnorm.tasks.base.task import Head

if TYPE_CHECKING:
    from addnorm.nn import Seq2Seq
    from addnorm.train.hardware import Hardware

_CPU_PASS_TOKENS, _GPU_PASS_TOKENS = 4096, 32_768  # Source and target tokens together.


@dataclass(frozen=True, kw_only=True)
class Seq2SeqSpec(NetworkSpec):
    kind = "source"

    preprocessor: PairPreprocessor
    config: Seq2SeqConfig

    @property
    def layer_parameter_counts(self) -> tuple[int, int]:
        config = self.config
        return config.layers * layer_parameters(config), config.decoder_layers * layer_parameters(config, attentions=2)

    @property
    def parameter_count(self) -> int:
        config = self.config
        embeddings = config.width * ((config.source_vocab_size or 0) + config.target_vocab_size)
        return sum(self.layer_parameter_counts) + embeddings

    def forward_seconds(self, weights: int) -> float:
        config = self.config  # A token passes through either the encoder, or the decoder and the output layer.
        return (weights + config.width * config.target_vocab_size) / training_rate(config.width)

    def describe(self) -> Message:
        config = self.config
        id = "network-pre-norm-layers" if config.pre_norm else "network-layers"
        shape = describe_shape(config, message(id, encoder=config.layers, decoder=config.decoder_layers))
        return message("network-seq2seq", shape=shape, millions=self.parameter_count / 1e6)

    def build(self, head: Head) -> Seq2Seq:
        from addnorm.nn import Seq2Seq

        return Seq2Seq(self.config)

    def pass_limit(self, hardware: Hardware, training: bool) -> int:
        return _CPU_PASS_TOKENS if hardware.device.type == "cpu" else _GPU_PASS_TOKENS

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "network": asdict(self.config)}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], tokenizers: Mapping[str, str]) -> Self:
        config = entry(saved, "network", Seq2SeqConfig)
        return cls(preprocessor=PairPreprocessor.from_json(saved, tokenizers, config), config=config)
