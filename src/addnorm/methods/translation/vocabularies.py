"""The preprocessor of a translation model: a subword vocabulary for each side."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from addnorm.core.config import Settings, given_or
from addnorm.core.errors import ConfigError
from addnorm.core.messages import message
from addnorm.core.shapes import Seq2SeqConfig
from addnorm.core.stored import DamagedFile, entry
from addnorm.data.io.table import Rows
from addnorm.methods.neural.spec import Preprocessor
from addnorm.methods.translation.subwords import SMALLEST_VOCABULARY, Subwords
from addnorm.store import folder

_DEFAULT_VOCAB_SIZE = 8000
_LENGTHS = ("max_length", "longest_source", "length_ratio")
_SHARED_FROM = 0.5  # Source and target share a vocabulary if their character frequencies overlap this much.
LENGTH_SLACK = 10  # The tokens that an output may have beyond `length_ratio` times its source's length.


def _overlap(sources: Sequence[str], targets: Sequence[str]) -> float:
    first, second = (Counter("".join(texts[:: 1 + len(texts) // 5000]).lower()) for texts in (sources, targets))
    totals = first.total(), second.total()
    return sum(min(count / totals[0], second[character] / totals[1]) for character, count in first.items())


def learn_vocabularies(sources: list[str], targets: list[str], settings: Settings) -> tuple[Subwords, Subwords]:
    """Learn both vocabularies. Sides with similar characters share one, and its embeddings, so copying is easy."""
    most = given_or(settings.vocab_size, _DEFAULT_VOCAB_SIZE)
    if most < SMALLEST_VOCABULARY:
        raise ConfigError(message("setting-vocabulary-too-small", size=most, least=SMALLEST_VOCABULARY))
    if given_or(settings.shared_vocabulary, _overlap(sources, targets) >= _SHARED_FROM):
        both = Subwords.learn(sources + targets, most, shared=True)
        return both, both
    return Subwords.learn(sources, most), Subwords.learn(targets, most)


@dataclass(frozen=True, kw_only=True)
class PairPreprocessor(Preprocessor):
    """The source and target vocabularies, and the training data's lengths. `columns` holds only the source column."""

    source_tokenizer: Subwords
    target_tokenizer: Subwords  # The same object as `source_tokenizer` if the vocabulary is shared.
    max_length: int  # The most tokens on either side, the end token included.
    longest_source: int  # The length in tokens of the longest training source.
    length_ratio: float  # A bound on target tokens per source token, which all but the rarest training pairs meet.

    @classmethod
    def fit(cls, columns: dict[str, str], words: tuple[Subwords, Subwords], limit: int, lengths: Rows) -> Self:
        """`lengths` holds the number of tokens in each training source, and in each target."""
        ratios = (lengths[1] - LENGTH_SLACK / 2) / lengths[0]
        return cls(
            columns=columns,
            source_tokenizer=words[0],
            target_tokenizer=words[1],
            max_length=limit,
            longest_source=int(lengths[0].max()),
            length_ratio=round(max(2.0, 1.2 * float(np.quantile(ratios, 0.999))), 2),
        )

    @property
    def tokenizers(self) -> tuple[Subwords, Subwords]:
        return self.source_tokenizer, self.target_tokenizer

    @property
    def source(self) -> str:
        return next(iter(self.columns))

    @property
    def is_shared(self) -> bool:
        return self.source_tokenizer is self.target_tokenizer

    def limit(self, source_length: int) -> int:
        """Return the most tokens to generate for a source of this length."""
        return min(self.max_length, math.ceil(self.length_ratio * source_length) + LENGTH_SLACK)

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), **{name: getattr(self, name) for name in _LENGTHS}}

    def tokenizer_files(self) -> dict[str, str]:
        source = {} if self.is_shared else {folder.SOURCE_TOKENIZER: self.source_tokenizer.to_json()}
        return {folder.TOKENIZER: self.target_tokenizer.to_json(), **source}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], tokenizers: Mapping[str, str], config: Seq2SeqConfig) -> Self:
        def words(name: str, size: int) -> Subwords:
            if len(found := Subwords.from_json(entry(tokenizers, name))) != size:
                raise DamagedFile(message("stored-token-count", file=name, found=len(found), size=size))
            return found

        target_tokenizer, source_size = words(folder.TOKENIZER, config.target_vocab_size), config.source_vocab_size
        return cls(
            columns=entry(saved, "columns", dict[str, str]),
            source_tokenizer=words(folder.SOURCE_TOKENIZER, source_size) if source_size else target_tokenizer,
            target_tokenizer=target_tokenizer,
            **{name: entry(saved, name, float) for name in _LENGTHS},
        )
