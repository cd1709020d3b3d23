"""Presets for an ensemble's size and schedule, chosen by the size of the table."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from addnorm.train.batching import batch_count
from addnorm.train.schedule import Defaults

LARGE_TABLE = 8000  # Rows.
_MORE_STEPS_FROM = 40_000  # Above this many rows, the steps grow with the square root of the row count.
_STEPS_BY_CLASSES = 120  # A run has at least this many steps times sqrt(classes - 1).
_SMALLEST_BATCH = 32
_RAMPS, _MIN_RAMPS, _TOTAL_RAMPS = 64, 8, 2048  # Embedding segments: the most and fewest per column; the total.
_EMBEDDING, _TOTAL_EMBEDDING = 4, 256  # Embedding width: the most per column, and the total over all columns.


@dataclass(frozen=True, kw_only=True)
class EnsemblePreset:
    members: int
    hidden: tuple[int, ...] = (128, 128)
    dropout: float
    ramps: int = _RAMPS
    embedding: int = _EMBEDDING
    roughness: float  # The amplitude of the numeric embeddings' initial waves, which add diversity and fine detail.
    numbers_lr: float = 0.3  # The learning rate multiplier for the numeric embeddings.
    steps: int
    batch_size: int
    lr: float
    weight_decay: float
    validations: int

    def for_rows_seen(self, rows: float) -> Self:
        """Return the preset for a run that sees `rows` rows in all, with smaller batches if it has too few steps."""
        return replace(self, batch_size=int(np.clip(rows / self.steps, _SMALLEST_BATCH, self.batch_size)))

    def defaults(self, rows: int) -> Defaults:
        return Defaults(
            epochs=(self.steps - 0.5) / batch_count(rows, self.batch_size),  # Rounds up to exactly `steps` steps.
            batch_size=self.batch_size,
            lr=self.lr,
            weight_decay=self.weight_decay,
            warmup=0.02,
            optimizer="muon",
            validations=self.validations,
        )


# Classification on a few thousand rows overfits quickly, so its run is short and more regularised. Regression does not,
# and it validates rarely, because a small validation set that is scored often would pick an early step by chance.
_SMALL_CLASSIFICATION = EnsemblePreset(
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
_SMALL_REGRESSION = EnsemblePreset(
    members=12, dropout=0.05, roughness=0.5, steps=200, batch_size=512, lr=0.015, weight_decay=0.3, validations=2
)
_MANY_ROWS = EnsemblePreset(
    members=8, dropout=0.05, roughness=0.25, steps=600, batch_size=512, lr=0.015, weight_decay=0.2, validations=6
)


def choose_preset(rows: int, columns: int, classes: int, roughness: float) -> EnsemblePreset:
    """Return the preset for a table of this shape. `classes` is 0 for regression; `roughness` is `roughness_of`'s."""
    preset = _MANY_ROWS if rows >= LARGE_TABLE else _SMALL_CLASSIFICATION if classes else _SMALL_REGRESSION
    step_factor = math.sqrt(max(1, rows / _MORE_STEPS_FROM))
    return replace(
        preset,
        roughness=preset.roughness * roughness,
        steps=round(max(preset.steps * step_factor, _STEPS_BY_CLASSES * math.sqrt(max(0, classes - 1)))),
        ramps=int(np.clip(_TOTAL_RAMPS // columns, _MIN_RAMPS, preset.ramps)),
        embedding=int(np.clip(_TOTAL_EMBEDDING // columns, 1, preset.embedding)),
    )
