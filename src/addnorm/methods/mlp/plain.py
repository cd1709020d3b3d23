"""One plain MLP for a table."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from addnorm.core.config import given_or
from addnorm.core.errors import ConfigError
from addnorm.core.messages import Message, message
from addnorm.core.stored import entry, parse
from addnorm.data.tabular.features import Features
from addnorm.methods.mlp.base import TableMethod
from addnorm.methods.neural.sizing import check_table_network
from addnorm.methods.neural.spec import RowSpec
from addnorm.methods.neural.tabular import TabularPreprocessor
from addnorm.tasks.base.task import Head
from addnorm.tasks.problem.labelled import LabelledProblem
from addnorm.train.schedule import DataSize, Defaults, TrainingOptions

if TYPE_CHECKING:
    from torch import nn

    from addnorm.methods.mlp.training import TableModule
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

    preprocessor: TabularPreprocessor
    mlp: MlpConfig
    category_width: int = 8
    preset: str | None = None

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


@dataclass(frozen=True, kw_only=True)
class PlainOptions(TrainingOptions):
    preset: str | None
    hidden: tuple[int, ...] | None
    activation: str | None
    slope: float | None
    norm: str | None
    groups: int | None


@dataclass(frozen=True, kw_only=True)
class PlainMethod(TableMethod[MlpSpec]):
    kind = MlpSpec.kind
    Options, Spec = PlainOptions, MlpSpec
    precision = "fp32"  # These matmuls are too small to gain from bf16.

    options: PlainOptions

    @classmethod
    def propose(cls, problem: LabelledProblem, options: PlainOptions) -> Self:
        if problem.earlier:
            return cls(options=options, network=cls.earlier_spec(problem.earlier), start=problem.earlier)
        columns, mlp = problem.table_columns, _PRESETS[options.preset]
        features = Features.fit(problem.train.table, columns, problem.settings.day_first)
        mlp = MlpConfig(**{name: given_or(getattr(options, name), usual) for name, usual in vars(mlp).items()})
        mlp = replace(mlp, hidden=list(mlp.hidden) * (2 if options.preset and len(mlp.hidden) == 1 else 1))
        check_table_network(mlp.hidden, 1)
        if mlp.norm == "batch" and options.batch_size == 1:
            raise ConfigError(message("setting-batch-norm-one-row"))
        spec = MlpSpec(preprocessor=TabularPreprocessor(columns, features), mlp=mlp, preset=options.preset)
        return cls(options=options, network=spec)

    def module(self, problem: LabelledProblem, hardware: Hardware) -> TableModule:
        from addnorm.methods.mlp.training import TableModule

        return TableModule(hardware, self.spec, problem)

    def initialise(self, problem: LabelledProblem, head: Head) -> nn.Module:
        from addnorm.methods.neural.warm_start import load_earlier, with_output_bias

        network = with_output_bias(self.spec.build(head), head)
        if self.start:
            load_earlier(network, self.start, problem.task)
        return network

    def defaults(self, size: DataSize) -> Defaults:
        batch_size = int(np.clip(2 ** round(np.log2(size.examples / 32)), 32, 256))
        epochs = int(np.clip(6000 * batch_size / size.examples, 20, 200))
        return Defaults(epochs=epochs, batch_size=batch_size, lr=3e-3, weight_decay=0.01, warmup=0.02, patience=30)
