"""Running a network over many rows, a bounded amount of work at a time. Nothing here imports torch."""

from collections.abc import Callable
from typing import Any

import numpy as np

from addnorm.core.arrays import Array, split_by_tokens
from addnorm.core.errors import ModelError
from addnorm.core.messages import message
from addnorm.core.progress import Tick
from addnorm.data.io.table import Rows
from addnorm.methods.neural.spec import RowPreprocessor


def in_passes(
    one_pass: Callable[[Rows], Array], inputs: RowPreprocessor, encoded: Any, rows: Rows, limit: int, tick: Tick
) -> Array:
    """Return one output row for each of `rows`, in order, or for each of their tokens, in passes of `limit` work."""
    work = inputs.work(encoded)
    order = np.arange(len(rows)) if inputs.per_token else np.argsort(work[rows], kind="stable")  # Less padding.
    places = np.arange(work[rows].sum()) if inputs.per_token else order
    outputs, filled, done = np.empty(0), 0, 0
    for part in split_by_tokens(rows[order], work, limit):
        new = one_pass(part)
        if not done:  # Allocate once: keeping a small array from each pass would fragment the heap.
            outputs = np.empty((len(places), new.shape[1]))
        outputs[places[filled : (filled := filled + len(new))]] = new
        tick(done := done + len(part))
    return outputs


def require_finite(outputs: Array) -> Array:
    if not np.isfinite(outputs).all():
        raise ModelError(message("model-outputs-not-finite"))
    return outputs
