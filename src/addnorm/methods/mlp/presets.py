"""An ensemble's size, schedule and regularisation, chosen by the size and the difficulty of the table."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from addnorm.data.tabular.probes import Difficulty
from addnorm.train.batching import batch_count
from addnorm.train.schedule import Defaults

LARGE_TABLE, _TINY_TABLE = 8000, 300  # Rows.
_MORE_STEPS_FROM = 40_000  # Above this many rows, the steps grow with the square root of the row count.
_STEPS_BY_CLASSES = 120  # A run has at least this many steps times sqrt(classes - 1).
_SMALLEST_BATCH = 32
_EPOCHS_TO_GO_ON = 5
_LOW_NOISE = 0.08  # If less of the variance is noise, dropout is lowered in proportion.
_RAMPS, _MIN_RAMPS, _TOTAL_RAMPS = 64, 8, 2048  # Embedding segments: the most and fewest per column; the total.
_EMBEDDING, _TOTAL_EMBEDDING = 4, 256  # Embedding width: the most per column, and the total over all columns.


@dataclass(frozen=True, kw_only=True)
class EnsemblePreset:
    members: int = 8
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


def sized(preset: EnsemblePreset, rows: int, columns: int, classes: int) -> EnsemblePreset:
    """Return a preset with more steps for many rows or classes, and smaller embeddings for many columns."""
    step_factor = math.sqrt(max(1, rows / _MORE_STEPS_FROM))
    return replace(
        preset,
        steps=round(max(preset.steps * step_factor, _STEPS_BY_CLASSES * math.sqrt(max(0, classes - 1)))),
        ramps=int(np.clip(_TOTAL_RAMPS // columns, _MIN_RAMPS, preset.ramps)),
        embedding=int(np.clip(_TOTAL_EMBEDDING // columns, 1, preset.embedding)),
    )


def choose_preset(rows: int, classes: int, roughness: float, difficulty: Difficulty) -> EnsemblePreset:
    """Return the preset for a table. `classes` is 0 for regression; `roughness` is `roughness_of`'s.

    A small table whose target is nearly linear overfits quickly, so its run is short and heavily regularised. An
    intricate target needs a longer run at a higher rate. A small validation set that is scored often picks an early
    step by chance, so only the tiniest tables of classes validate often.
    """
    if rows >= LARGE_TABLE:
        return EnsemblePreset(
            dropout=0.05,
            roughness=0.25 * roughness,
            steps=600,
            batch_size=512,
            lr=0.03,
            weight_decay=0.2,
            validations=6,
        )

    def between(linear: float, intricate: float) -> float:
        return linear + difficulty.nonlinearity * (intricate - linear)

    return EnsemblePreset(
        members=12 if classes and difficulty.nonlinearity < 0.25 else 8,
        dropout=round(max(0.05, between(0.4, 0.2) * min(1.0, difficulty.noise / _LOW_NOISE)), 2),
        roughness=(0.3 if classes else 0.5) * roughness,
        numbers_lr=0.1 if classes else 0.3,
        steps=10 * round(between(10 if classes else 20, 40)),
        batch_size=256,
        lr=round(between(0.015, 0.03), 3),
        weight_decay=0.3,
        validations=10 if classes and rows < _TINY_TABLE else 2,
    )


def preset_to_go_on(rows: int) -> EnsemblePreset:
    """Return the schedule for an ensemble that is already trained. Only the fields of the schedule count."""
    batch_size = 512 if rows >= LARGE_TABLE else 256
    steps = int(np.clip(_EPOCHS_TO_GO_ON * rows / batch_size, 20, 150 * math.sqrt(max(1, rows / _MORE_STEPS_FROM))))
    return EnsemblePreset(
        dropout=0, roughness=0, steps=steps, batch_size=batch_size, lr=0.008, weight_decay=0.2, validations=2
    )


def at_best_quality(preset: EnsemblePreset, rows: int) -> EnsemblePreset:
    """Return a preset with twice the members and, for a table that is too large to overfit, twice the steps."""
    return replace(preset, members=2 * preset.members, steps=preset.steps * (1 + (rows >= LARGE_TABLE)))
