"""How pre-training runs unless the user says otherwise, and roughly how long it takes. Nothing here imports torch."""

import numpy as np

from addnorm.config import DEFAULT_CPU_SECONDS, Settings, given_or
from addnorm.tasks.base import Defaults
from addnorm.tasks.corpus_survey import CorpusSurvey
from addnorm.tasks.sizing import training_rate

_WIDEST_FOR_MUON = 512  # Its cost per step grows with the cube of the width.


def pretraining_defaults(found: CorpusSurvey, settings: Settings) -> Defaults:
    width, is_new = found.config.width, found.base is None
    optimizer = settings.optimizer or ("muon" if is_new and width <= _WIDEST_FOR_MUON else "adamw")
    step_tokens = min(16 * max(width, 128), 8192) if is_new else 1024
    rows = len(found.train.rows)
    if not is_new:
        lr = min(1e-3, 1e-4 * 768 / width)
    else:
        lr = 5e-3 * min(1, 128 / width) ** 0.5 if optimizer == "muon" else 1.5e-3 * min(1, 128 / width)
    return Defaults(
        epochs=40 if is_new else 3,
        batch_size=int(np.clip(2 ** round(np.log2(step_tokens * rows / len(found.train.tokens))), 2, 512)),
        optimizer=optimizer,
        lr=float(f"{lr:.2g}"),
        weight_decay=0.1 if optimizer == "muon" else 0.01,
        warmup=0.03 if is_new else 0.06,
        patience=0,
        precision="auto",
    )


def _rough_epoch_seconds(found: CorpusSurvey) -> float:
    """From a count of the multiplications. `pretrain` itself times real steps."""
    config, chosen = found.config, 0.15 * found.mlm
    width = config.width
    layer = width * (4 * width + 2 * config.inner_width + 2 * found.cache.cutting.max_length)
    per_token = (config.layers - 1 + chosen) * layer + 2 * width**2 + chosen * width * config.vocab_size
    return 6 * per_token * len(found.train.tokens) / training_rate(width)


def rough_schedule(found: CorpusSurvey, settings: Settings) -> dict[str, float]:
    defaults, epoch = pretraining_defaults(found, settings), _rough_epoch_seconds(found)
    epochs = given_or(settings.epochs, defaults.epochs)
    if settings.steps is not None:
        rows = given_or(settings.batch_size, defaults.batch_size) * settings.accumulate
        epochs = settings.steps * min(1, rows / len(found.train.rows))
    elif settings.epochs is None:
        epochs = min(epochs, 0.85 * (settings.time or DEFAULT_CPU_SECONDS) / epoch)  # Scoring takes its share.
    return {"epoch_seconds": epoch, "epochs": float(f"{epochs:.2g}"), "estimated_seconds": epochs * epoch / 0.85}
