"""Choosing the device and the precision. Nothing here imports torch at load."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Self

from addnorm.core.cores import usable_cores
from addnorm.core.errors import AddnormError, ConfigError, TrainingError
from addnorm.core.libraries import torch
from addnorm.core.messages import Message, message
from addnorm.core.notices import notify
from addnorm.core.onednn import using_onednn
from addnorm.train.distributed import current_context

_OUT_OF_MEMORY = re.compile(
    "out ?of ?memory|(can't|cannot) allocate memory|not enough memory|ALLOC_FAILED", re.IGNORECASE
)


def _has_fast_bf16(device: torch.device) -> bool:
    """Return whether the device supports bf16 in hardware. Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    features = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(features.get("amx_bf16") or features.get("avx512_bf16"))


def choose_device(name: str) -> torch.device:
    """Return the named device, or for "auto" CUDA or else the CPU. Also limit torch's threads to the usable cores."""
    if torch.get_num_threads() > usable_cores():
        torch.set_num_threads(usable_cores())
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0  # With a broken driver, GPUs still count.
    present = {"cuda": gpus, "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    device = torch.device(("cuda" if gpus else "cpu") if name == "auto" else name)
    if (device.index or 0) >= present[device.type]:
        raise ConfigError(message("run-no-device", name=name))
    return device


def require_device(name: str) -> None:
    """Refuse a named GPU that is not there. torch stays unimported for "auto" and "cpu", which cannot fail."""
    if name not in ("auto", "cpu"):
        choose_device(name)


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str = "fp32"  # The precision of matmuls in training. Weights and predictions are always fp32.

    @classmethod
    def choose(cls, device_name: str, precision: str) -> Self:
        device = choose_device(device_name)
        fast = _has_fast_bf16(device)
        if precision == "bf16" and not fast:
            notify(message("no-bf16", device=device.type))
        return cls(device, "bf16" if fast and precision != "fp32" else "fp32")

    @property
    def token_multiple(self) -> int:
        """The multiple that a packed batch's length is rounded up to, as bf16 kernels are compiled once per shape."""
        return 64 if self.precision == "bf16" else 1

    def describe(self) -> Message:
        id = "device-cpu" if self.device.type == "cpu" else "device-accelerator"
        one = message(id, device=self.device, threads=torch.get_num_threads(), precision=self.precision)
        return message("device-processes", count=size, device=one) if (size := current_context().size) > 1 else one

    @contextmanager
    def autocast(self) -> Iterator[None]:
        if self.precision == "fp32":
            yield
        else:
            with torch.autocast(self.device.type, dtype=torch.bfloat16):
                yield

    def kernels(self) -> AbstractContextManager[None]:
        """Disable oneDNN for fp32 work if MKL does the matmuls.

        oneDNN would run only GELU, and it compiles and keeps a kernel for each new token count. Those kernels fragment
        the heap, so freed memory is not reused: over an epoch of BERT-base they cost most of 1 GB.
        """
        return using_onednn(False) if self.precision == "fp32" and torch.backends.mkl.is_available() else nullcontext()

    def seed(self, seed: int) -> None:
        """Seed this device's generator. `torch.manual_seed` would take longer than a small network's step."""
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            with torch.accelerator.device_index(self.device.index):
                torch.get_device_module(self.device).manual_seed(seed)

    def wait(self) -> None:
        """Wait for the device's queued work to finish, so that it can be timed."""
        if self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)


@contextmanager
def explaining_memory_errors(error: AddnormError) -> Iterator[None]:
    """Raise `error` in place of a failure to allocate memory. Other faults, such as an illegal access, pass through."""
    try:
        yield
    except (MemoryError, RuntimeError) as cause:
        if isinstance(cause, MemoryError) or _OUT_OF_MEMORY.search(f"{type(cause).__name__}: {cause}"):
            raise error from None
        raise


def explaining_training_memory(device: torch.device | str, *, is_resumed: bool) -> AbstractContextManager[None]:
    id = "run-out-of-memory-resumed" if is_resumed else "run-out-of-memory"
    return explaining_memory_errors(TrainingError(message(id, device=device)))


@contextmanager
def training_scope(device: torch.device, *, is_resumed: bool = False) -> Iterator[None]:
    """Enable gradients, restore the caller's random state on exit, and explain out-of-memory errors."""
    # Once glibc has freed a block this large, it keeps smaller ones for reuse. Otherwise it hands each step's
    # tensors back to the system, and the page faults of getting them again double the time of a small network.
    torch.empty(31 << 20, dtype=torch.uint8)
    with (
        explaining_training_memory(device, is_resumed=is_resumed),
        torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type),
        torch.enable_grad(),
    ):
        yield
