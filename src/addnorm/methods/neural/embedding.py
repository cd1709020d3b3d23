"""An encoder with no head, whose hidden states give one vector for each text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from addnorm.core.arrays import Array, split_by_tokens
from addnorm.core.messages import Message, message
from addnorm.core.notices import notify
from addnorm.core.progress import progress_bar
from addnorm.core.shapes import BertConfig
from addnorm.data.io.table import Table
from addnorm.data.text.tokenizer import Tokenizer
from addnorm.methods.neural.predictor import RowNetwork
from addnorm.methods.neural.search import Blend
from addnorm.methods.neural.text import TextSpec
from addnorm.methods.neural.tokens import TextPreprocessor
from addnorm.methods.runtime import Runtime
from addnorm.store.saved import Saved
from addnorm.tasks.base.task import Head, Task
from addnorm.tasks.embed import Embed

MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_PASS_TOKENS = 4000


class _PerTokenPreprocessor(TextPreprocessor):
    per_token = True


@dataclass(frozen=True, kw_only=True)
class EncoderSpec(TextSpec):
    """A trained model's BERT encoder with no head. The outputs are the last hidden state of every token."""

    kind = "states"
    preprocessor_class = _PerTokenPreprocessor

    @classmethod
    def of(cls, config: BertConfig, tokenizer: Tokenizer, max_length: int, truncate: str = "head") -> Self:
        preprocessor = _PerTokenPreprocessor({"text": "text"}, tokenizer, max_length, truncate, config.segments)
        return cls(preprocessor=preprocessor, config=config)

    def describe(self) -> Message:
        return message("network-bert", family=self.config.family_name, size=self.describe_size())


@dataclass(frozen=True, kw_only=True)
class EncoderPredictor(RowNetwork):
    """A bare encoder. Its prediction for a text is the text's vector."""

    noun = message("model-kind-text")

    task: Task = field(default_factory=Embed)
    spec: EncoderSpec
    blend: Blend = field(default_factory=Blend)  # How `similar` scores a pair of texts.

    @classmethod
    def of(cls, bert: Any, tokenizer: Tokenizer, max_length: int, truncate: str = "head") -> Self:
        """Return the predictor for a PyTorch `Backbone`."""
        from addnorm.methods.neural.runtime import TorchForward

        spec = EncoderSpec.of(bert.config, tokenizer, max_length, truncate)
        return cls(spec=spec, forward=TorchForward(bert, spec, uses_int8=False))

    @classmethod
    def load(cls, saved: Saved, runtime: Runtime) -> Self:
        spec = EncoderSpec.from_json(saved.inputs, saved.tokenizers)
        return cls(spec=spec, forward=runtime(spec, Head(), saved.weights))

    def bare_encoder(self) -> Self:
        return self

    def predictions(self, table: Table) -> Array:
        return self.embed(table.texts(next(iter(self.columns))), None)

    def embed(self, texts: Sequence[str], pooling: str | None) -> NDArray[np.float32]:
        """Return a vector for each text. With no `pooling`, a sentence encoder uses its own and any other the mean."""
        inputs, config = self.spec.preprocessor, self.spec.config
        limit, is_own = inputs.max_length, pooling is None and config.sentence_encoder
        pooling = config.pooling if is_own else pooling
        encoded = inputs.tokenizer.encode(texts, max_length=limit, truncate=inputs.truncate)
        if cut := int((encoded.full_lengths > limit).sum()):
            notify(message("texts-cut", count=cut, share=cut / len(texts), limit=limit, kept=inputs.kept_part))
        vectors, done = np.empty((len(texts), config.width), np.float32), 0
        with progress_bar("embedding", len(texts), "texts") as tick:
            for rows in split_by_tokens(np.argsort(encoded.lengths, kind="stable"), encoded.lengths, _PASS_TOKENS):
                states = np.split(self.forward(encoded, rows, lambda _: None), np.cumsum(encoded.lengths[rows])[:-1])
                vectors[rows] = [state[0] if pooling == "cls" else state.mean(axis=0) for state in states]
                tick(done := done + len(rows))
        return unit_vectors(vectors) if is_own and config.unit_length else vectors


def unit_vectors(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
