"""Dynamic batching: requests that arrive while the model is busy form the next batch, so none waits for a timer."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from addnorm.serving.service import PredictRequest, Reply

Answer = Callable[[Sequence[PredictRequest]], list[Reply | Exception]]


class QueueFull(Exception):
    pass


class Batcher:
    """A request queue that one thread serves. A batch takes whole requests until it has at least `batch_rows` rows."""

    def __init__(self, answer: Answer, batch_rows: int, max_queue: int) -> None:
        self._answer, self._batch_rows, self._max_queue = answer, batch_rows, max_queue
        self._waiting: deque[tuple[PredictRequest, asyncio.Future[Reply | Exception]]] = deque()
        self._thread = ThreadPoolExecutor(1, "model")
        self._worker: asyncio.Task[None] | None = None

    async def submit(self, request: PredictRequest) -> Reply:
        if len(self._waiting) >= self._max_queue:
            raise QueueFull
        self._waiting.append((request, future := asyncio.get_running_loop().create_future()))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        if isinstance(reply := await future, Exception):
            raise reply
        return reply

    async def _work(self) -> None:
        while self._waiting:
            taken, count = [], 0
            while self._waiting and count < self._batch_rows:
                taken.append(self._waiting.popleft())
                count += len(taken[-1][0].rows)
            requests, futures = zip(*taken, strict=True)
            try:
                replies = await asyncio.get_running_loop().run_in_executor(self._thread, self._answer, requests)
            except Exception as error:  # Fail every request in the batch, so that none waits forever.
                replies = [error] * len(futures)
            for future, reply in zip(futures, replies, strict=True):
                if not future.cancelled():
                    future.set_result(reply)
