"""The network for few labels: frozen encoders with a linear head. A masked LM reads the text after a prompt."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from addnorm.core.messages import Message, joined, message
from addnorm.core.stored import entry
from addnorm.data.io.table import Rows, Table
from addnorm.data.text.tokenizer import Encoded
from addnorm.methods.neural.embedding import MULTILINGUAL_ENCODER
from addnorm.methods.neural.spec import SECOND_TOKEN_FEEDS, Feeds
from addnorm.methods.neural.text import TextSpec
from addnorm.methods.neural.tokens import TextPreprocessor, base_tokenizer
from addnorm.store.bases import Base
from addnorm.store.folder import SECOND_TOKENIZER, TOKENIZER
from addnorm.tasks.base.task import Head

if TYPE_CHECKING:
    from addnorm.nn.probe import FrozenEncoder, LinearProbe
    from addnorm.train.hardware import Hardware

# A sentence encoder and a masked LM, by language. Each knows what the other misses.
DEFAULT_BASES = {
    "Chinese": (MULTILINGUAL_ENCODER, "google-bert/bert-base-chinese"),
    "English": ("intfloat/e5-small-v2", "FacebookAI/roberta-base"),
    "other": (MULTILINGUAL_ENCODER,),
}


@dataclass(frozen=True, kw_only=True)
class PromptPreprocessor(TextPreprocessor):
    """Encodes a row for each of one or two encoders, after a prompt of masks and a colon.

    The encoded form is a tuple with one `Encoded` for each.
    """

    second: PromptPreprocessor | None = None

    @property
    def encoders(self) -> Sequence[TextPreprocessor]:
        return [self, self.second] if self.second else [self]

    @property
    def masks(self) -> int:
        return sum(token == self.tokenizer.mask_id for token in self.prompt)

    def encode_chunks(self, table: Table, chunks: Sequence[Rows]) -> Iterator[Any]:
        others = self.second.encode_chunks(table, chunks) if self.second else iter([()] * len(chunks))
        for encoded, other in zip(super().encode_chunks(table, chunks), others, strict=True):
            yield encoded.with_prefix(self.prompt), *other

    def origins(self, texts: Sequence[str]) -> list[NDArray[np.int64]]:
        own = np.insert(super().origins(texts)[0], [1] * len(self.prompt), -1, axis=0)
        return [own, *(self.second.origins(texts) if self.second else [])]

    def work(self, encoded: Any) -> NDArray[np.int64]:
        return np.max([one.lengths for one in encoded], axis=0)

    def collate(self, encoded: Any, rows: Rows, hardware: Hardware) -> tuple[Any, ...]:
        return tuple(TextPreprocessor.collate(self, one, rows, hardware)[0] for one in encoded)

    def feeds(self, encoded: Any, rows: Rows) -> Feeds:
        first, *others = (TextPreprocessor.feeds(self, one, rows) for one in encoded)
        return first | {
            name: part for one in others for name, part in zip(SECOND_TOKEN_FEEDS, one.values(), strict=True)
        }

    def random_rows(self, rows: int, longest: int, rng: np.random.Generator) -> tuple[Encoded, ...]:
        others = (
            self.second.random_rows(rows, longest + 3, rng) if self.second else ()
        )  # The two lengths are unrelated.
        return super().random_rows(rows, longest, rng).with_prefix(self.prompt), *others

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "prompt": list(self.prompt)}

    def tokenizer_files(self) -> dict[str, str]:
        return super().tokenizer_files() | ({SECOND_TOKENIZER: self.second.tokenizer.to_text()} if self.second else {})


@dataclass(frozen=True, kw_only=True)
class ProbeSpec(TextSpec):
    """The spec of the first encoder and of the head. `second` describes a second encoder alone."""

    kind = "probe"

    preprocessor: PromptPreprocessor
    second: ProbeSpec | None = None

    @classmethod
    def of(
        cls,
        sample: Table,
        columns: dict[str, str],
        base: Base,
        language: str | None,
        max_length: int | None = None,
        truncate: str | None = None,
    ) -> Self:
        """Return the spec of one encoder. A masked LM gets a prompt with room for a word: two characters in Chinese."""
        from addnorm.store.pretrained import fills_masks

        config, tokenizer = base.config_for(max_length=max_length).for_vectors(), base_tokenizer(base, max_length)
        inputs = TextPreprocessor.fit(
            sample, columns, tokenizer, base.trained_length, config.segments, max_length, truncate
        )
        prompt: tuple[Any, ...] = ()
        if not config.sentence_encoder and fills_masks(base):
            masks, colon = (2, "：") if language == "Chinese" else (1, ":")
            prompt = *[tokenizer.mask_id] * masks, *tokenizer.pieces([colon])[0]
        inputs = replace(inputs, max_length=min(inputs.max_length, config.max_positions - len(prompt)), prompt=prompt)
        return cls(preprocessor=PromptPreprocessor(**vars(inputs)), config=config, base_name=base.name)

    @classmethod
    def of_text(cls, text: TextSpec) -> Self:
        """Return the spec of an encoder that reads a fine-tuned model's tokens, with no prompt."""
        config = text.config.for_vectors()
        return cls(preprocessor=PromptPreprocessor(**vars(text.preprocessor)), config=config, base_name=text.base_name)

    def with_layers(self, layers: int) -> Self:
        return replace(self, config=replace(self.config, layers=layers))

    def with_second(self, second: ProbeSpec) -> Self:
        return replace(self, preprocessor=replace(self.preprocessor, second=second.preprocessor), second=second)

    @property
    def encoders(self) -> list[ProbeSpec]:
        return [self] if self.second is None else [self, self.second]

    def describe(self) -> Message:
        each = (TextSpec.describe(one) for one in self.encoders)
        return message("network-probe", encoders=joined("join-encoders", each))

    def around(self, encoders: Sequence[FrozenEncoder], head: Head) -> LinearProbe:
        from addnorm.nn.probe import LinearProbe

        return LinearProbe(encoders[0], encoders[1] if encoders[1:] else None, head.outputs).eval()

    def build(self, head: Head) -> LinearProbe:
        from addnorm.nn.backbones import build_backbone
        from addnorm.nn.heads import MaskedTokenHead
        from addnorm.nn.probe import FrozenEncoder

        def build(spec: ProbeSpec) -> FrozenEncoder:
            masks = spec.preprocessor.masks
            return FrozenEncoder(build_backbone(spec.config), MaskedTokenHead(spec.config) if masks else None, masks)

        return self.around([build(one) for one in self.encoders], head)

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "second": self.second and self.second.to_json()}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], tokenizers: Mapping[str, str]) -> Self:
        text = TextSpec.from_json(saved, tokenizers)
        inputs = replace(text.preprocessor, prompt=entry(saved, "prompt", tuple[int, ...]))
        spec = cls(preprocessor=PromptPreprocessor(**vars(inputs)), config=text.config, base_name=text.base_name)
        if (second := entry(saved, "second", dict | None)) is None:
            return spec
        return spec.with_second(cls.from_json(second, {TOKENIZER: entry(tokenizers, SECOND_TOKENIZER)}))
