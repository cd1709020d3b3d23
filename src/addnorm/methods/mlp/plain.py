"""One plain MLP for a table."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from addnorm.core.config import Settings
from addnorm.core.errors import ConfigError
from addnorm.core.messages import Message, message
from addnorm.core.stored import entry, parse
from addnorm.data.io.table import Table
from addnorm.data.tabular.features import Features
from addnorm.methods.neural.sizing import check_table_network
from addnorm.methods.neural.spec import Head, RowSpec
from addnorm.methods.neural.tabular import TabularPreprocessor
from addnorm.train.schedule import DataSize, Defaults

if TYPE_CHECKING:
    from torch import nn

    from addnorm.train.hardware import Hardware


@dataclass(frozen=True, kw_only=True)
class MlpConfig:
    """The arguments of `nn.MLP`. Each is also a setting."""

    hidden: list[int]
    activation: str = "relu"
    slope: float = 0.01
    norm: str = "none"
    groups: int = 4
    dropout: float = 0.0


_PRESETS = {  # Each named preset matches the class of that name in `addnorm.nn`.
    None: MlpConfig(hidden=[256, 256, 256], dropout=0.1),
    "ClassicMLP": MlpConfig(hidden=[32, 32]),
    "MLPWithBatchNorm": MlpConfig(hidden=[32, 32], norm="batch"),
    "MLPWithBNAndDropout": MlpConfig(hidden=[32, 32], norm="batch", dropout=0.2),
}


@dataclass(frozen=True, kw_only=True)
class MlpSpec(RowSpec):
    kind = "table"
    precision = "fp32"  # These matmuls are too small to gain from bf16.
    best_by_score = False  # The best accuracy over many validations is mostly noise.

    preprocessor: TabularPreprocessor
    mlp: MlpConfig
    category_width: int = 8
    preset: str | None = None

    @classmethod
    def fit(cls, train: Table, columns: dict[str, str], settings: Settings) -> Self:
        features, mlp = Features.fit(train, columns, settings.day_first), _PRESETS[settings.preset]
        mlp = replace(mlp, **{name: getattr(settings, name) for name in settings.given_among(vars(mlp))})
        mlp = replace(mlp, hidden=list(mlp.hidden) * (2 if settings.preset and len(mlp.hidden) == 1 else 1))
        check_table_network(mlp.hidden, 1)
        if mlp.norm == "batch" and settings.batch_size == 1:
            raise ConfigError(
                "BatchNorm cannot train on batches of 1 row. Raise --batch-size, or use --set norm=layer."
            )
        return cls(preprocessor=TabularPreprocessor(columns, features), mlp=mlp, preset=settings.preset)

    def describe(self) -> Message:
        mlp, name, widths = self.mlp, self.preset or "MLP", ",".join(map(str, self.mlp.hidden)) or "none"
        return message(
            "network-mlp", name=name, hidden=widths, activation=mlp.activation, norm=mlp.norm, dropout=mlp.dropout
        )

    def build(self, head: Head) -> nn.Module:
        from addnorm.nn.mlp import MLP
        from addnorm.nn.table import TableNet

        features = self.preprocessor.features
        width = features.width + self.category_width * len(features.categories)
        mlp = MLP(width, output_dim=head.outputs, output_activation=head.activation, **asdict(self.mlp))
        return TableNet(features.slots, self.category_width, mlp)

    def pass_limit(self, hardware: Hardware, training: bool) -> int:
        return 2**62 if training else 8192  # Splitting a training batch would change BatchNorm's statistics.

    def defaults(self, size: DataSize, settings: Settings) -> Defaults:
        batch_size = int(np.clip(2 ** round(np.log2(size.examples / 32)), 32, 256))
        epochs = int(np.clip(6000 * batch_size / size.examples, 20, 200))
        return Defaults(epochs=epochs, batch_size=batch_size, lr=3e-3, weight_decay=0.01, warmup=0.02, patience=30)

    def to_json(self) -> dict[str, Any]:
        network = {"mlp": asdict(self.mlp), "category_width": self.category_width, "preset": self.preset}
        return {**super().to_json(), "network": network}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], tokenizers: Mapping[str, str]) -> Self:
        network = entry(saved, "network")
        return cls(
            preprocessor=parse(saved, TabularPreprocessor),
            mlp=entry(network, "mlp", MlpConfig),
            category_width=entry(network, "category_width", int),
            preset=entry(network, "preset", str | None),
        )
