"""The state of a training run, and the checkpoint file that stores it."""

import json
import zlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from addnorm.core.errors import ModelError, cause_of
from addnorm.core.files import atomic_write
from addnorm.core.messages import message
from addnorm.core.stored import DamagedFile, entry, parse


def require_shapes(network: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Refuse stored weights whose names or shapes are not those of the network."""
    ours, stored = ({(name, value.shape) for name, value in side.items()} for side in (network.state_dict(), weights))
    if wrong := sorted({name for name, _ in ours ^ stored}):
        raise DamagedFile(message("stored-weights-misfit", name=wrong[0]))


def _checksum(tensors: Mapping[str, Tensor], progress: str) -> str:
    total = zlib.crc32(progress.encode())
    for name, value in sorted(tensors.items()):
        total = zlib.crc32(f"{name}{value.dtype}{list(value.shape)}".encode(), total)
        total = zlib.crc32(value.numpy(force=True).ravel().data, total)
    return str(total)


@dataclass
class Progress:
    step: int = 0
    validated_step: int = 0
    loss_sum: float = 0.0  # The sum of the training losses since the last validation.
    seconds: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)  # One entry per validation.
    curve: list[list[float]] = field(default_factory=list)  # [last step, mean loss] for each window of steps.

    def stepped(self, loss: float, stretch: int) -> None:
        """Record one step's loss, and average it into the curve's current window of `stretch` steps."""
        earlier = self.step % stretch if self.curve else 0
        mean = (loss + earlier * self.curve.pop()[1]) / (earlier + 1) if earlier else loss
        self.step += 1
        self.loss_sum += loss
        self.curve.append([self.step, mean])

    @property
    def best(self) -> dict[str, Any]:
        return min(self.history, key=lambda one: (one["valid_error"], one["valid_loss"]))

    @property
    def since_best(self) -> int:
        return len(self.history) - 1 - self.history.index(self.best) if self.history else 0


@dataclass
class State:
    network: nn.Module
    optimizers: list[torch.optim.Optimizer]
    progress: Progress = field(default_factory=Progress)
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    best_predictions: Tensor = field(default_factory=lambda: torch.empty(0))

    def keep_as_best(self) -> None:
        self.best_weights = {}  # Free the old copy before making the new one.
        self.best_weights = {name: value.to("cpu", copy=True) for name, value in self.network.state_dict().items()}

    def _numbered(self) -> list[tuple[torch.optim.Optimizer, int]]:
        """Return each optimiser with the index that its first parameter has in the checkpoint."""
        counts = [sum(len(group["params"]) for group in optimizer.param_groups) for optimizer in self.optimizers]
        return list(zip(self.optimizers, accumulate(counts[:-1], initial=0), strict=True))

    def save(self, path: Path) -> None:
        """Write the state to one file atomically, so that the last complete checkpoint survives any crash."""
        parts = {"network": self.network.state_dict(), "best": self.best_weights}
        for optimizer, first in self._numbered():
            parts |= {str(first + index): moments for index, moments in optimizer.state_dict()["state"].items()}
        parts["validation"] = {"predictions": self.best_predictions}
        tensors = {
            f"{part}/{name}": value.contiguous() for part, values in parts.items() for name, value in values.items()
        }
        progress = json.dumps(asdict(self.progress))
        with atomic_write(path) as draft:
            save_file(tensors, draft, metadata={"progress": progress, "checksum": _checksum(tensors, progress)})

    def load(self, path: Path) -> None:
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        try:
            with safe_open(path, framework="pt", backend="pread") as file:
                metadata, tensors = file.metadata(), {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (not a dict)
            progress = entry(metadata, "progress")
            if "checksum" in metadata and metadata["checksum"] != _checksum(tensors, progress):
                raise DamagedFile(message("stored-checksum-changed"))
            self.progress = parse(json.loads(progress), Progress)
            for key in list(tensors):
                part, _, name = key.partition("/")
                parts[part][name] = tensors.pop(key)
            require_shapes(self.network, parts["network"])
            self.network.load_state_dict(parts.pop("network"))
            self.best_weights = parts.pop("best", {})
            self.best_predictions = entry(parts.pop("validation", {}), "predictions")
            for optimizer, first in reversed(self._numbered()):
                moments = {int(index) - first: parts.pop(index) for index in list(parts) if int(index) >= first}
                optimizer.load_state_dict({**optimizer.state_dict(), "state": moments})
        except (OSError, SafetensorError, DamagedFile, json.JSONDecodeError) as error:
            raise ModelError(message("run-checkpoint-damaged", path=path, cause=cause_of(error))) from None
