"""What a translation model knows of its two sides. It is fitted on the training file and saved with the weights."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from addnorm.config import Settings, given_or
from addnorm.errors import ConfigError
from addnorm.shapes import Seq2SeqConfig
from addnorm.store import folder
from addnorm.text.subwords import SMALLEST_VOCABULARY, Subwords

_MOST_TOKENS = 8000
_SHARED_FROM = 0.5  # The overlap of the two sides' character frequencies.
LENGTH_SLACK = 10  # Tokens that any output may take, on top of its share.


def _overlap(sources: Sequence[str], targets: Sequence[str]) -> float:
    first, second = (Counter("".join(texts[:: 1 + len(texts) // 5000]).lower()) for texts in (sources, targets))
    totals = first.total(), second.total()
    return sum(min(count / totals[0], second[character] / totals[1]) for character, count in first.items())


def learn_vocabularies(sources: list[str], targets: list[str], settings: Settings) -> tuple[Subwords, Subwords]:
    """Sides that are written alike share one vocabulary, and so their embeddings, which makes copying easy to learn."""
    most = given_or(settings.vocab_size, _MOST_TOKENS)
    if most < SMALLEST_VOCABULARY:
        raise ConfigError(f"vocab_size={most} leaves no room for the 256 bytes. Give {SMALLEST_VOCABULARY} or more.")
    if given_or(settings.shared_vocabulary, _overlap(sources, targets) >= _SHARED_FROM):
        both = Subwords.learn(sources + targets, most, shared=True)
        return both, both
    return Subwords.learn(sources, most), Subwords.learn(targets, most)


@dataclass(frozen=True, kw_only=True)
class Codec:
    source: str  # The columns' names.
    target: str
    source_words: Subwords
    target_words: Subwords  # The same object, if the vocabulary is shared.
    max_length: int  # Of either side, in tokens, the end token included.
    longest_source: int  # In training.
    length_ratio: float  # Target tokens per source token, in all but the rarest pairs.
    bleu_tokenizer: str

    @property
    def is_shared(self) -> bool:
        return self.source_words is self.target_words

    def limit(self, source_length: int) -> int:
        """The most tokens to write for a source of this length."""
        return min(self.max_length, math.ceil(self.length_ratio * source_length) + LENGTH_SLACK)

    def stored(self, config: Seq2SeqConfig) -> tuple[dict[str, Any], dict[str, str]]:
        """The entries of model.json, and the tokenizer files by name."""
        task = {"name": "translate", "target": self.target, "bleu_tokenizer": self.bleu_tokenizer}
        lengths = {name: getattr(self, name) for name in ("max_length", "longest_source", "length_ratio")}
        inputs = {"kind": "source", "columns": {self.source: "text"}, "network": asdict(config), **lengths}
        files = {folder.TOKENIZER: self.target_words.to_json()}
        if not self.is_shared:
            files[folder.SOURCE_TOKENIZER] = self.source_words.to_json()
        return {"task": task, "inputs": inputs}, files

    @classmethod
    def open(cls, path: Path, manifest: Mapping[str, Any]) -> tuple[Self, Seq2SeqConfig]:
        def words(name: str, size: int) -> Subwords:
            found = Subwords.from_json((path / name).read_text(encoding="utf-8"))
            if len(found) != size:
                raise ValueError(f"{name} has {len(found):,} tokens, not {size:,}")
            return found

        task, inputs = manifest["task"], manifest["inputs"]
        config = Seq2SeqConfig(**inputs["network"])
        target_words, source_size = words(folder.TOKENIZER, config.target_vocab_size), config.source_vocab_size
        codec = cls(
            source=next(iter(inputs["columns"])),
            target=task["target"],
            source_words=words(folder.SOURCE_TOKENIZER, source_size) if source_size else target_words,
            target_words=target_words,
            max_length=inputs["max_length"],
            longest_source=inputs["longest_source"],
            length_ratio=inputs["length_ratio"],
            bleu_tokenizer=task["bleu_tokenizer"],
        )
        return codec, config
