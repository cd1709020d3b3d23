"""The predictor of a model for matching: a sentence encoder, with its fitted blend and threshold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.methods.neural.embedding import EncoderPredictor, EncoderSpec
from addnorm.methods.neural.text import TextSpec
from addnorm.methods.predictor import AttentionView
from addnorm.methods.protocols import ForTransformers
from addnorm.store.saved import Saved
from addnorm.tasks.base.task import Head

if TYPE_CHECKING:
    from torch import nn

    from addnorm.nn import Backbone


@dataclass(frozen=True, kw_only=True)
class MatchSpec(EncoderSpec):
    kind = "bi_encoder"
    describe = TextSpec.describe

    def add_head(self, bert: Backbone, head: Head) -> nn.Module:
        from addnorm.methods.match.runtime import BiEncoder

        return BiEncoder(bert)


@dataclass(frozen=True, kw_only=True)
class MatchPredictor(EncoderPredictor):
    def saved(self) -> Saved:
        return self.blend.added_to(super().saved())

    def attention(self, texts: Sequence[str]) -> list[AttentionView]:
        from addnorm.methods.neural.attention import encoder_views

        inputs = self.spec.preprocessor
        return encoder_views(EncoderPredictor.of(self.network.bert, inputs.tokenizer, inputs.max_length), texts)

    def for_transformers(self, longest: float | None) -> ForTransformers:
        notify(message("hf-without-blend"))
        return ForTransformers(weights=self.network.state_dict(), class_suffix="Model", config={})
