"""One or more text columns, into BERT."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from addnorm.config import NEW_BERT, given_or
from addnorm.errors import listing, plural
from addnorm.notices import notify
from addnorm.tasks.base import TOKEN_FEEDS, Defaults, Feeds, Inputs
from addnorm.tasks.new_bert import new_shape
from addnorm.text.stats import CorpusStats
from addnorm.text.tokenizer import Encoded, Tokenizer
from addnorm.text.vocabulary import learn_vocabulary

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import nn

    from addnorm.config import Settings
    from addnorm.io.table import Rows, Table
    from addnorm.nn import Bert
    from addnorm.store.bases import Base
    from addnorm.tasks.base import Task
    from addnorm.train.hardware import Hardware

SETTINGS = ("base", "quality", "max_length", "truncate", "layers", "freeze", "head_lr", "pretrained", *NEW_BERT)
_BASES = {
    "Chinese": "google-bert/bert-base-chinese",
    "English": "google-bert/bert-base-uncased",
    "other": "google-bert/bert-base-multilingual-cased",
}
_SMALL_BASES = {"English": "intfloat/e5-small-v2"}  # A quarter of BERT-base's arithmetic.
_CPU_PASS_TOKENS = 1100  # At BERT-base's size: enough rows for the matmuls' full rate, in under 1 GB.
_GPU_PASS_TOKENS = 8192


def default_base(language: str, full_size: bool, cased: bool) -> str:
    if cased and language == "English":
        return "google-bert/bert-base-cased"
    return _BASES[language] if full_size else (_BASES | _SMALL_BASES)[language]


def texts_of(table: Table, name: str) -> list[str]:
    return table.strings(name).fill_null("").to_list()


def length_for(lengths: NDArray[np.int64]) -> int:
    """The shortest usual limit that cuts few of these sequences."""
    return next((length for length in (128, 256) if np.quantile(lengths, 0.95) <= length), 512)


def tokens_per_pass(width: int, hardware: Hardware) -> int:
    if hardware.device.type != "cpu":
        return _GPU_PASS_TOKENS
    return _CPU_PASS_TOKENS * max(1, 768 // width) * (2 if hardware.precision == "bf16" else 1)


def _dropout(settings: Settings) -> dict[str, float]:
    return {} if settings.dropout is None else dict.fromkeys(("dropout", "attention_dropout"), settings.dropout)


def _texts_among(columns: Mapping[str, str]) -> list[str]:
    return [name for name, kind in columns.items() if kind == "text"]


def _new_tokenizer(train: Table, columns: list[str], settings: Settings) -> Tokenizer:
    stats = CorpusStats.of(text for name in columns for text in texts_of(train, name))
    return learn_vocabulary(stats, settings.vocab_size, given_or(settings.lowercase, True))


@dataclass
class TextInputs(Inputs):
    kind = "text"
    work_unit = "tokens"
    feed_limit = 512
    best_by_score = True  # BERT grows overconfident, and its loss rises, while its accuracy still improves.

    columns: dict[str, str]
    tokenizer: Tokenizer
    network: dict[str, Any]  # The fields of a BertConfig.
    max_length: int
    truncate: str
    base_name: str | None  # None if the weights start out random.
    # Needed to start training, and never after.
    origin: Base | None = None  # It gives the shape, and with a `base_name` the weights too.
    epochs: int = 3

    @classmethod
    def fit(cls, train: Table, columns: dict[str, str], settings: Settings, base: Base | None) -> Self:
        texts = _texts_among(columns)
        if base is None:
            tokenizer = _new_tokenizer(train, texts, settings)
            config = new_shape(settings, tokenizer.size)
        else:
            config, tokenizer = (
                base.shaped(settings, pairs=len(texts) > 1),
                base.tokenizer.keeping_letters(base.name),
            )
            if (settings.max_length or 0) > base.trained_length:
                notify(f"{base.name} was pre-trained on {base.trained_length} tokens; later positions start untrained.")

        sample = train.take(np.arange(0, len(train), 1 + len(train) // 5000))
        sides = [texts_of(sample, name) for name in texts]
        lengths = tokenizer.encode(*sides).full_lengths
        unknown = tokenizer.unknown_pieces([text for side in sides for text in side])
        if (share := unknown.total() / lengths.sum()) >= 0.001:
            cure = " Another --base may suit this text better." if share > 0.05 else ""
            commonest = listing([piece for piece, _ in unknown.most_common(5)])
            notify(f"About {share:.1%} of the tokens are not in the vocabulary, most often {commonest}.{cure}")
        longest = base.trained_length if base else config.max_positions
        max_length = given_or(settings.max_length, min(length_for(lengths), longest))
        name = base.name if base and settings.pretrained is not False else None
        return cls(
            columns,
            tokenizer,
            asdict(config) | _dropout(settings),
            max_length,
            settings.truncate or "head_tail",
            name,
            base,
        )

    @property
    def base(self) -> Base | None:
        return self.origin if self.base_name else None

    def reshaped(self, settings: Settings, epochs: int) -> Self:
        """With the layers and the dropout of these settings."""
        return replace(self, network=self.network | {"layers": settings.layers} | _dropout(settings), epochs=epochs)

    def describe(self) -> str:
        return f"BERT from {self.base_name or 'random weights'}: {self.describe_shape()}"

    def describe_shape(self) -> str:
        shape = self.network
        return f"{plural(shape['layers'], 'layer')}, width {shape['width']}, up to {self.max_length} tokens"

    def _note_empty(self, table: Table) -> None:
        for name in _texts_among(self.columns):
            if empty := table.strings(name).null_count():
                notify(f"{table.source}, column {name!r}: no text in {plural(empty, 'cell')}; those rows are kept.")

    def encode(self, table: Table) -> Encoded:
        self._note_empty(table)
        sides = [texts_of(table, name) for name in _texts_among(self.columns)]
        encoded = self.tokenizer.encode(*sides, max_length=self.max_length, truncate=self.truncate)
        if cut := int((encoded.full_lengths > self.max_length).sum()):
            kept = "start and end are" if self.truncate == "head_tail" else "start is"
            notify(
                f"{table.source}: {plural(cut, 'row')} ({cut / len(table):.1%}) ran past {self.max_length} tokens; "
                f"the {kept} kept. --max-length sets this limit when training."
            )
        return encoded

    def work(self, encoded: Encoded) -> NDArray[np.int64]:
        return encoded.lengths

    def pass_limit(self, hardware: Hardware, training: bool) -> int:
        return tokens_per_pass(self.network["width"], hardware)

    def collate(self, encoded: Encoded, rows: Rows, hardware: Hardware) -> tuple[Any, ...]:
        from addnorm.packed import Packed

        ids, segments = [encoded.ids(row) for row in rows], [encoded.segments(row) for row in rows]
        return (Packed.of(ids, segments, device=hardware.device, multiple=hardware.token_multiple),)

    def feeds(self, encoded: Encoded, rows: Rows) -> Feeds:
        places = np.arange(encoded.lengths[rows].max())
        mask = places < encoded.lengths[rows, None]
        ids = encoded.flat[encoded.starts[rows, None] + places * mask]
        parts = (ids, mask, places >= encoded.first_lengths[rows, None])
        return {name: (part * mask).astype(np.int64) for name, part in zip(TOKEN_FEEDS, parts, strict=True)}

    def random_rows(self, rows: int, longest: int, rng: np.random.Generator) -> Any:
        longest = min(longest, self.max_length)
        lengths = np.append(longest, rng.integers(2, longest, rows - 1))
        firsts = rng.integers(1, lengths) if self.network["segments"] > 1 else lengths
        ids = rng.integers(self.tokenizer.size, size=lengths.sum(), dtype=np.int32)
        return Encoded(ids, np.cumsum([0, *lengths]), firsts, lengths)

    def _on(self, bert: Bert, task: Task) -> nn.Module:
        """The whole network, around this encoder."""
        from addnorm.nn import BertClassifier

        return BertClassifier(bert, task.outputs, output_activation=task.output_activation)

    def build(self, task: Task) -> nn.Module:
        from addnorm.nn import Bert, BertConfig

        return self._on(Bert(BertConfig(**self.network)), task)

    def start(self, task: Task, settings: Settings) -> nn.Module:
        from addnorm.nn import Bert, BertConfig
        from addnorm.store.pretrained import load_encoder

        config = BertConfig(**self.network)
        bert = load_encoder(self.base, config) if self.base else Bert(config)
        bert.freeze(settings.freeze or 0)
        return self._on(bert, task)

    def batch_size(self, rows: int) -> int:
        return 32 if rows >= 2000 else 16

    def defaults(self, rows: int) -> Defaults:
        batch_size = self.batch_size(rows)
        lr = 4e-5 * 768 / self.network["width"]  # Narrower networks take larger steps.
        lr *= self.base.lr_factor if self.base else 1
        return Defaults(
            epochs=int(np.clip(100 * batch_size / rows, self.epochs, 10)),  # A small file needs more, for enough steps.
            batch_size=batch_size,
            lr=float(f"{min(1e-3, lr):.2g}"),
            head_lr_factor=10.0,
            weight_decay=0.01,
            warmup=0.1,
            patience=3,
            precision="auto",
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "columns": self.columns,
            "max_length": self.max_length,
            "truncate": self.truncate,
            "base": self.base_name,
            "network": self.network,
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], tokenizer: str | None) -> Self:
        reader = Tokenizer.saved(tokenizer)
        if reader.size > saved["network"]["vocab_size"]:
            raise ValueError("tokenizer.json has more tokens than the network has embeddings")
        return cls(saved["columns"], reader, saved["network"], saved["max_length"], saved["truncate"], saved["base"])

    def tokenizer_text(self) -> str:
        return self.tokenizer.to_text()
