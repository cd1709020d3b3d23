"""Dynamic batching: requests that arrive while the model is busy form the next batch, so none waits for a timer."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from addnorm.core.progress import QUIET, Stopped, stopping_when, verbosity
from addnorm.serving.service import PredictRequest, Reply

Answer = Callable[[Sequence[PredictRequest]], list[Reply | Exception]]
_Requests = dict[asyncio.Future[Reply], PredictRequest]  # In order of arrival, each under the future of its reply.


class QueueFull(Exception):
    pass


class Batcher:
    """A request queue that one thread serves. A batch takes whole requests until it has at least `batch_rows` rows."""

    def __init__(self, answer: Answer, batch_rows: int, max_queue: int) -> None:
        self._answer, self._batch_rows, self._max_queue = answer, batch_rows, max_queue
        self._waiting: _Requests = {}
        self._thread = ThreadPoolExecutor(1, "model")
        self._worker: asyncio.Task[None] | None = None

    def submit(self, request: PredictRequest) -> asyncio.Future[Reply]:
        """Queue a request. Cancelling its future takes it off the queue, or stops a batch that no other awaits."""
        if len(self._waiting) >= self._max_queue:
            raise QueueFull
        future: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        future.add_done_callback(lambda _: self._waiting.pop(future, None))
        self._waiting[future] = request
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return future

    def _next_batch(self) -> _Requests:
        batch: _Requests = {}
        rows = 0
        while self._waiting and rows < self._batch_rows:
            future = next(iter(self._waiting))
            batch[future] = self._waiting.pop(future)
            rows += len(batch[future].rows) or self._batch_rows  # An upload has none yet.
        return batch

    def _answer_while_wanted(self, batch: _Requests) -> list[Reply | Exception]:
        with verbosity(QUIET), stopping_when(lambda: all(future.cancelled() for future in batch)):
            return self._answer(list(batch.values()))

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()
        while batch := self._next_batch():
            try:
                replies = await loop.run_in_executor(self._thread, self._answer_while_wanted, batch)
            except Stopped:
                continue
            except Exception as error:  # Fail every request in the batch, so that none waits forever.
                replies = [error] * len(batch)
            for future, reply in zip(batch, replies, strict=True):
                if future.cancelled():
                    continue
                if isinstance(reply, Exception):
                    future.set_exception(reply)
                else:
                    future.set_result(reply)
