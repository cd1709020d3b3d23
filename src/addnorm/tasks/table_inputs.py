"""Numbers, dates and categories, into one plain MLP."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from addnorm.config import PLAIN_MLP, given_or
from addnorm.errors import ConfigError
from addnorm.tabular.features import Features
from addnorm.tasks.base import Defaults, Feeds, Inputs

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import nn

    from addnorm.config import Settings
    from addnorm.io.table import Rows, Table
    from addnorm.tasks.base import Task
    from addnorm.train.hardware import Hardware

    Arrays = tuple[NDArray[Any], ...]

SETTINGS = (*PLAIN_MLP, "hidden", "members")
_CATEGORY_WIDTH = 8
_DEFAULT = {"hidden": [256, 256, 256], "activation": "relu", "slope": 0.01, "norm": "none", "groups": 4, "dropout": 0.1}
_PLAIN = {**_DEFAULT, "hidden": [32, 32], "dropout": 0.0}
_PRESETS = {  # The layers of the classes of these names in addnorm.nn.
    "ClassicMLP": _PLAIN,
    "MLPWithBatchNorm": {**_PLAIN, "norm": "batch"},
    "MLPWithBNAndDropout": {**_PLAIN, "norm": "batch", "dropout": 0.2},
}


def _mlp_settings(settings: Settings) -> dict[str, Any]:
    start: dict[str, Any] = _PRESETS[settings.preset] if settings.preset else _DEFAULT
    mlp = {name: given_or(getattr(settings, name), value) for name, value in start.items()}
    mlp["hidden"] = list(mlp["hidden"]) * (2 if settings.preset and len(mlp["hidden"]) == 1 else 1)
    if mlp["norm"] == "batch" and settings.batch_size == 1:
        raise ConfigError("BatchNorm cannot train on batches of 1 row. Raise --batch-size, or use --set norm=layer.")
    return mlp


class ArrayInputs(Inputs):
    """Inputs that encode a table as arrays with one line per row."""

    work_unit = "rows"
    feed_limit = 256
    best_by_score = False  # Among many validations, the best accuracy is mostly luck.

    def work(self, encoded: Arrays) -> NDArray[np.int64]:
        return np.ones(len(encoded[0]), dtype=np.int64)

    def collate(self, encoded: Arrays, rows: Rows, hardware: Hardware) -> tuple[Any, ...]:
        import torch

        return tuple(torch.from_numpy(part[rows]).to(hardware.device) for part in encoded)

    def feeds(self, encoded: Arrays, rows: Rows) -> Feeds:
        return {name: part[rows] for name, part in zip(("numbers", "categories", "values"), encoded, strict=False)}


@dataclass
class TableInputs(ArrayInputs):
    kind = "table"

    columns: dict[str, str]
    features: Features
    mlp: dict[str, Any]
    category_width: int = _CATEGORY_WIDTH
    preset: str | None = None

    @classmethod
    def fit(cls, train: Table, columns: dict[str, str], settings: Settings) -> Self:
        features = Features.fit(train, columns, settings.day_first)
        return cls(columns, features, _mlp_settings(settings), preset=settings.preset)

    def describe(self) -> str:
        mlp = self.mlp
        widths = ",".join(map(str, mlp["hidden"])) or "none"
        layers = f"hidden {widths}, activation {mlp['activation']}, norm {mlp['norm']}, dropout {mlp['dropout']:g}"
        return f"{self.preset or 'MLP'}: {layers}"

    def encode(self, table: Table) -> Arrays:
        return self.features.encode(table)

    def random_rows(self, rows: int, longest: int, rng: np.random.Generator) -> Arrays:
        return self.features.random_rows(rows, rng)

    def pass_limit(self, hardware: Hardware, training: bool) -> int:
        return 2**62 if training else 8192  # Cutting a training batch would change BatchNorm's statistics.

    def build(self, task: Task) -> nn.Module:
        from addnorm.nn.mlp import MLP
        from addnorm.nn.table import TableNet

        width = self.features.width + self.category_width * len(self.features.categories)
        mlp = MLP(width, output_dim=task.outputs, output_activation=task.output_activation, **self.mlp)
        return TableNet(self.features.slots, self.category_width, mlp)

    def defaults(self, rows: int) -> Defaults:
        batch_size = int(np.clip(2 ** round(np.log2(rows / 32)), 32, 256))
        return Defaults(
            epochs=int(np.clip(6000 * batch_size / rows, 20, 200)),
            batch_size=batch_size,
            lr=3e-3,
            weight_decay=0.01,
            warmup=0.02,
            patience=30,
            precision="fp32",  # These matmuls are too small to gain from bf16.
        )

    def to_json(self) -> dict[str, Any]:
        network = {"mlp": self.mlp, "category_width": self.category_width, "preset": self.preset}
        return {"kind": self.kind, "columns": self.columns, "features": self.features.to_json(), "network": network}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], tokenizer: str | None) -> Self:
        return cls(saved["columns"], Features.from_json(saved["features"]), **saved["network"])
