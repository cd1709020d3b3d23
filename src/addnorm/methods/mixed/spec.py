"""Text with other columns. A tabular ensemble is trained first; BERT and an MLP then learn to correct its logits."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from addnorm.core.messages import Message, message
from addnorm.core.stored import entry
from addnorm.data.io.table import Rows, Table
from addnorm.data.text.tokenizer import Encoded
from addnorm.methods.mlp.spec import EnsembleSpec
from addnorm.methods.neural.spec import Feeds
from addnorm.methods.neural.tabular import TabularPreprocessor
from addnorm.methods.neural.text import TextSpec
from addnorm.methods.neural.tokens import TextPreprocessor
from addnorm.methods.predictor import Arrays
from addnorm.tasks.base.task import Head

if TYPE_CHECKING:
    from torch import nn

    from addnorm.nn import Backbone
    from addnorm.train.hardware import Hardware


class TextsAndArrays(NamedTuple):
    texts: Encoded
    arrays: Arrays  # The ensemble's inputs.
    folds: Rows  # Each row's cross-fitting fold, or -1 for a row that the ensemble never trained on.


@dataclass(frozen=True, kw_only=True)
class MixedPreprocessor(TextPreprocessor):
    table: TabularPreprocessor

    @property
    def tabular(self) -> TabularPreprocessor:
        return self.table

    def encode_chunks(self, table: Table, chunks: Sequence[Rows]) -> Iterator[Any]:
        arrays = self.table.encode(table)
        for texts, rows in zip(super().encode_chunks(table, chunks), chunks, strict=True):
            yield TextsAndArrays(texts, tuple(array[rows] for array in arrays), np.full(len(rows), -1))

    def work(self, encoded: Any) -> NDArray[np.int64]:
        return super().work(encoded.texts)

    def collate(self, encoded: Any, rows: Rows, hardware: Hardware) -> tuple[Any, ...]:
        arrays = self.table.collate((*encoded.arrays, encoded.folds), rows, hardware)
        return *super().collate(encoded.texts, rows, hardware), *arrays

    def feeds(self, encoded: Any, rows: Rows) -> Feeds:
        return super().feeds(encoded.texts, rows) | self.table.feeds(encoded.arrays, rows)

    def random_rows(self, rows: int, longest: int, rng: np.random.Generator) -> Any:
        halves = super().random_rows(rows, longest, rng), self.table.random_rows(rows, longest, rng)
        return TextsAndArrays(*halves, np.full(rows, -1))


@dataclass(frozen=True, kw_only=True)
class MixedSpec(TextSpec):
    kind = "mixed"

    table: EnsembleSpec
    joining: dict[str, int] = field(default_factory=lambda: {"hidden": 128, "category_width": 8})  # `Joiner` sizes.

    @classmethod
    def combine(cls, text: TextSpec, table: EnsembleSpec, **more: Any) -> Self:
        """Combine a text spec and an ensemble spec. `more` sets other fields."""
        preprocessor = MixedPreprocessor(**vars(text.preprocessor), table=table.preprocessor)
        fields: dict[str, Any] = {**vars(text), "preprocessor": preprocessor, **more}
        return cls(**fields, table=table)

    def describe(self) -> Message:
        return message("network-mixed", bert=super().describe(), count=self.table.config.members)

    def add_head(self, bert: Backbone, head: Head) -> nn.Module:
        from addnorm.nn.mixed import Joiner, TextAndTable

        features = self.table.preprocessor.features
        columns = features.width, len(features.categories)
        joiner = Joiner(bert.config.width, columns, features.slots, head.outputs, **self.joining)
        return TextAndTable(bert, self.table.build(head), joiner)

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "table": self.table.to_json(), "joining": self.joining}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], tokenizers: Mapping[str, str]) -> Self:
        halves = TextSpec.from_json(saved, tokenizers), EnsembleSpec.from_json(entry(saved, "table"), {})
        joining = {name: entry(entry(saved, "joining"), name, int) for name in ("hidden", "category_width")}
        return cls.combine(*halves, joining=joining)
