"""Fairness between requests. Each range of sizes has its own queue and thread, so none waits for a far larger one.

A request is never split, because its columns are parsed as a whole. The threads share the model and the cores.
"""

import asyncio
from bisect import bisect_right

from addnorm.serving.batcher import Answer, Batcher
from addnorm.serving.service import PredictRequest, Reply

LANE_SIZES = (512, 4096, 32_768)  # Where one lane ends and the next begins. Each busy lane slows the others.
_ROW_SIZE = 32  # A row costs about as much as this many characters, however little it holds.
_EXPLAIN_FACTOR = 16


def _size(request: PredictRequest) -> int:
    """Estimate the work that a request takes, in characters."""
    if request.upload:
        return LANE_SIZES[-1]  # Only reading a file shows how much it holds.
    characters = sum(len(cell) for row in request.rows for cell in row.values() if isinstance(cell, str))
    return (characters + _ROW_SIZE * len(request.rows)) * (_EXPLAIN_FACTOR if request.explain else 1)


class Lanes:
    """A `Batcher` for requests under each of `sizes`, and one for all larger requests."""

    def __init__(self, answer: Answer, batch_rows: int, max_queue: int, sizes: tuple[int, ...]) -> None:
        self._sizes = sizes
        self._batchers = [Batcher(answer, batch_rows, max_queue) for _ in range(len(sizes) + 1)]

    def submit(self, request: PredictRequest) -> asyncio.Future[Reply]:
        return self._batchers[bisect_right(self._sizes, _size(request))].submit(request)
