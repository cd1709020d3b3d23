"""Communication between the processes that torchrun starts. The process of rank 0 validates, and writes every file.

The processes exchange only tensors and JSON, because torch's `*_object` calls would unpickle what another machine sent.
"""

from __future__ import annotations

import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from addnorm.core.errors import ConfigError, ProcessLost
from addnorm.core.libraries import distributed as dist
from addnorm.core.libraries import torch
from addnorm.core.messages import message

_PATIENCE = timedelta(hours=6)  # How long other processes wait while rank 0 reads a corpus or validates.
_CHUNK_BYTES, _PROBE_VALUES = 1 << 26, 1 << 21


@dataclass(frozen=True)
class DistributedContext:
    """This process's rank among `size` processes, and collective operations that also work when `size` is 1."""

    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @contextmanager
    def communicating(self) -> Iterator[None]:
        """Turn a communication failure inside the block into `ProcessLost`."""
        try:
            yield
        except RuntimeError as error:  # gloo has no exception type of its own.
            if self.size == 1 or not (isinstance(error, dist.DistError) or "gloo" in str(error)):
                raise
            raise ProcessLost(message("run-process-lost")) from None

    def _reduced(self, values: Sequence[float], operation: Any) -> list[float]:
        if self.size == 1:
            return list(values)
        with self.communicating():
            dist.all_reduce(tensor := torch.tensor(values, dtype=torch.float64), operation)
        return tensor.tolist()

    def all_sum(self, *values: float) -> list[float]:
        return self._reduced(values, dist.ReduceOp.SUM)

    def all_max(self, *values: float) -> list[float]:
        return self._reduced(values, dist.ReduceOp.MAX)

    def _broadcast_bytes(self, data: bytes) -> bytes:
        length = int(self.all_sum(len(data) * self.is_main)[0])
        buffer = bytearray(data if self.is_main else length)
        if length:
            with self.communicating():
                dist.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), 0)
        return bytes(buffer)

    def broadcast(self, value: Any) -> Any:
        """Return rank 0's `value`, which must be JSON-serialisable, in every process."""
        return value if self.size == 1 else json.loads(self._broadcast_bytes(json.dumps(value).encode()))

    @contextmanager
    def broadcast_file(self, path: Path | None) -> Iterator[Path | None]:
        """Yield rank 0's file, or None if it is absent. Other ranks get a copy, as machines need not share a disk."""
        path = path if path and self.is_main and path.exists() else None
        if self.size == 1 or not self.broadcast(bool(path)):
            yield path
        elif path:
            with path.open("rb") as source:
                while self._broadcast_bytes(source.read(_CHUNK_BYTES)):
                    pass
            yield path
        else:
            with tempfile.TemporaryDirectory() as folder:
                with (copy := Path(folder) / "copy").open("wb") as file:
                    while file.write(self._broadcast_bytes(b"")):
                        pass
                yield copy

    @contextmanager
    def main_first(self) -> Iterator[None]:
        """Run the block in rank 0 first, so that the other processes find its results in a cache."""
        if not self.is_main:
            self.all_sum(0)
        yield
        if self.is_main:
            self.all_sum(0)

    def exchange_seconds(self, values: int, device: torch.device) -> float:
        """Estimate the seconds that an all-reduce of a gradient with `values` elements takes."""
        if self.size == 1:
            return 0.0
        probe, seconds = torch.zeros(min(values, _PROBE_VALUES), device=device), []
        with self.communicating():
            for _ in range(3):  # The first round also waits for the slowest process.
                start = time.perf_counter()
                dist.all_reduce(probe)
                probe[0].item()
                seconds.append(time.perf_counter() - start)
        return min(seconds) * values / len(probe)


SINGLE_PROCESS = DistributedContext()
_context = ContextVar("context", default=SINGLE_PROCESS)


def current_context() -> DistributedContext:
    return _context.get()


def torchrun_size() -> int:
    """Return the number of processes that torchrun started, or 1 if it did not start this one."""
    size = int(os.environ.get("WORLD_SIZE", 1))
    return size if "LOCAL_RANK" in os.environ else 1


def take_own_gpu(device: torch.device) -> None:
    """Make "cuda" mean a GPU of its own in this process, which torchrun started."""
    if device.type == "mps" or device.index is not None:
        raise ConfigError(message("run-torchrun-device", device=device))
    if device.type == "cuda":
        if (place := int(os.environ["LOCAL_RANK"])) >= (count := torch.cuda.device_count()):
            raise ConfigError(message("run-too-few-gpus", count=count))
        torch.cuda.set_device(place)


@contextmanager
def process_group(choose_device: Callable[[], torch.device]) -> Iterator[DistributedContext]:
    """Join the other processes, if torchrun started this one. Otherwise, torch is not imported."""
    if torchrun_size() == 1:
        yield SINGLE_PROCESS
        return
    take_own_gpu(device := choose_device())
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    token = _context.set(DistributedContext(dist.get_rank(), dist.get_world_size()))
    try:
        yield _context.get()
    finally:
        _context.reset(token)
        dist.destroy_process_group()
