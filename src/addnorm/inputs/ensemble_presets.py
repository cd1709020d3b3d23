"""The size and schedule of an ensemble, from the size of its table."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from addnorm.train.batching import batch_count
from addnorm.train.schedule import Defaults

LARGE_TABLE = 8000  # Rows.
_LONGER_FROM = 40_000  # Rows. From here, the rows trained on grow with the square root of the rows there are.
_STEPS_BY_CLASSES = 120  # Times the square root of the boundaries to learn, at the least.
_SMALLEST_BATCH = 32
_RAMPS, _FEWEST_RAMPS, _RAMPS_IN_ALL = 64, 8, 2048
_EMBEDDING, _EMBEDDED_IN_ALL = 4, 256


@dataclass(frozen=True, kw_only=True)
class EnsemblePreset:
    members: int
    hidden: tuple[int, ...] = (128, 128)
    dropout: float
    ramps: int = _RAMPS
    embedding: int = _EMBEDDING
    roughness: float  # Of the embeddings at the start. Rough members differ, and can follow fine detail.
    numbers_lr: float = 0.3  # The share of the learning rate that the embeddings of numbers get.
    steps: int
    batch_size: int
    lr: float
    weight_decay: float
    validations: int

    def for_rows_seen(self, rows: float) -> Self:
        """A few epochs of a small table would be too few steps, so they get smaller batches."""
        return replace(self, batch_size=int(np.clip(rows / self.steps, _SMALLEST_BATCH, self.batch_size)))

    def defaults(self, rows: int) -> Defaults:
        return Defaults(
            epochs=(self.steps - 0.5) / batch_count(rows, self.batch_size),  # Rounded up, it is `steps`.
            batch_size=self.batch_size,
            lr=self.lr,
            weight_decay=self.weight_decay,
            warmup=0.02,
            optimizer="muon",
            validations=self.validations,
        )


# A few thousand class labels are soon overfitted, so they get a short and gentle run. A few thousand numbers are not,
# and their few validation rows would pick an early step by chance if they were asked often.
_FEW_LABELS = EnsemblePreset(
    members=12,
    dropout=0.1,
    roughness=0.3,
    numbers_lr=0.1,
    steps=150,
    batch_size=256,
    lr=0.015,
    weight_decay=0.3,
    validations=10,
)
_FEW_NUMBERS = EnsemblePreset(
    members=12, dropout=0.05, roughness=0.5, steps=200, batch_size=512, lr=0.015, weight_decay=0.3, validations=2
)
_MANY_ROWS = EnsemblePreset(
    members=8, dropout=0.05, roughness=0.25, steps=600, batch_size=512, lr=0.015, weight_decay=0.2, validations=6
)


def choose_preset(rows: int, columns: int, classes: int, roughness: float) -> EnsemblePreset:
    """`classes` is 0 where the target is a number."""
    preset = _MANY_ROWS if rows >= LARGE_TABLE else _FEW_LABELS if classes else _FEW_NUMBERS
    longer = math.sqrt(max(1, rows / _LONGER_FROM))
    return replace(
        preset,
        roughness=preset.roughness * roughness,
        steps=round(max(preset.steps * longer, _STEPS_BY_CLASSES * math.sqrt(max(0, classes - 1)))),
        ramps=int(np.clip(_RAMPS_IN_ALL // columns, _FEWEST_RAMPS, preset.ramps)),
        embedding=int(np.clip(_EMBEDDED_IN_ALL // columns, 1, preset.embedding)),
    )
