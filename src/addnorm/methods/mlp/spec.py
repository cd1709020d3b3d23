"""The architecture of an ensemble of MLPs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from addnorm.core.arrays import Floats
from addnorm.core.messages import Message, message
from addnorm.core.stored import entry, parse
from addnorm.methods.neural.spec import RowSpec
from addnorm.methods.neural.tabular import TabularPreprocessor
from addnorm.tasks.base.task import Head

if TYPE_CHECKING:
    from addnorm.nn.ensemble import Ensemble
    from addnorm.nn.trees import Forest
    from addnorm.train.hardware import Hardware


_PASS_FLOATS = 4_000_000  # The most floats in the largest tensor of a forward pass on a CPU.
_SKEWED = 0.8  # The skewness that calls for a log link.
_HIGHEST = 2.0  # With a log link, a prediction is at most this times the largest training value.


@dataclass(frozen=True, kw_only=True)
class Variant:
    """How one member differs from the others."""

    depth: int  # The hidden layers that it uses.
    dropout: float
    lr: float  # A factor of the learning rate.
    embedding: int  # The part of each column's embedding that it uses.
    roughness: float  # A factor of `EnsemblePreset.roughness`.


@dataclass(frozen=True, kw_only=True)
class TreesConfig:
    """The sizes of `nn.trees.Forest`, and its weight in the blend."""

    trees: int
    depth: int
    codes: int
    log_link: float | None
    weight: float


@dataclass(frozen=True, kw_only=True)
class EnsembleConfig:
    members: int
    ramps: int  # The linear segments in each numeric feature's piecewise-linear embedding.
    embedding: int  # The width of each column's embedding, per member.
    hidden: list[int]
    dropout: float
    # `nn.ensemble.Ensemble` explains these four.
    scaled_skip: bool = False
    log_link: float | None = None
    limits: list[float] | None = None
    has_scoring_members: bool = False
    variants: list[Variant] = field(default_factory=list)  # One for each member, or none if they are alike.


@dataclass(frozen=True, kw_only=True)
class EnsembleSpec(RowSpec):
    kind = "ensemble"

    preprocessor: TabularPreprocessor
    config: EnsembleConfig
    trees: TreesConfig | None = None  # Only a trained model has them.

    def for_amounts(self, values: Floats, centre: float, scale: float) -> Self:
        """Keep the predictions of a target that is never negative so too, with a log link if the target is skewed."""
        if values.min() < 0 or centre <= 0:
            return self
        is_skewed = np.mean(((values - centre) / scale) ** 3) > _SKEWED
        highest = (_HIGHEST * values.max() - centre) / scale if is_skewed else float(np.finfo(np.float32).max)
        limits = [-centre / scale * (1 - 1e-6), float(highest)]  # Rounding must not take a prediction below 0.
        return replace(self, config=replace(self.config, log_link=scale / centre if is_skewed else None, limits=limits))

    @property
    def _column_counts(self) -> tuple[int, int, int]:
        features = self.preprocessor.features
        return features.width, len(features.categories), len(self.preprocessor.exact or [])

    @property
    def _bag_lengths(self) -> list[int]:
        return [column.length for column in self.preprocessor.features.strings]

    def describe(self) -> Message:
        if self.trees:
            mlps = replace(self, trees=None).describe()
            return message("network-with-trees", mlps=mlps, count=self.trees.trees, weight=self.trees.weight)
        config, widths = self.config, ",".join(map(str, self.config.hidden)) or "none"
        if config.variants:
            return message("network-varied-ensemble", count=config.members, width=max(config.hidden))
        return message(
            "network-ensemble", count=config.members, hidden=widths, dropout=config.dropout, embedding=config.embedding
        )

    def build(self, head: Head) -> Ensemble:
        from addnorm.nn.ensemble import Ensemble

        slots = self.preprocessor.features.slots, self.preprocessor.exact_slots
        arguments = {"outputs": head.outputs, "output_activation": head.activation, **asdict(self.config)}
        arguments |= {"ngram_slots": self.preprocessor.ngram_slots[-1], "bag_lengths": self._bag_lengths}
        network = Ensemble(columns=self._column_counts, slots=slots, **arguments)
        if self.trees:
            network.add_trees(self.forest(head), self.trees.weight)
        return network

    def forest(self, head: Head) -> Forest:
        from addnorm.nn.trees import Forest

        assert self.trees
        sizes = {name: value for name, value in asdict(self.trees).items() if name != "weight"}
        return Forest(outputs=head.outputs, slots=self.preprocessor.features.slots, **sizes)

    def pass_limit(self, hardware: Hardware, training: bool) -> int:
        config = self.config
        widest = max(config.embedding * (sum(self._column_counts) + sum(self._bag_lengths)), *config.hidden, 1)
        floats = max(config.members * widest, self.preprocessor.features.width * (config.ramps + 1))
        floats = max(floats, 16 * self.trees.trees) if self.trees else floats
        return max(32, _PASS_FLOATS * (1 if hardware.device.type == "cpu" else 16) // floats)

    def to_json(self) -> dict[str, Any]:
        return {
            **super().to_json(),
            "network": asdict(self.config),
            **({"trees": asdict(self.trees)} if self.trees else {}),
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], tokenizers: Mapping[str, str]) -> Self:
        entry(saved, "exact", list)
        config, trees = entry(saved, "network", EnsembleConfig), entry(saved, "trees", TreesConfig, None)
        return cls(preprocessor=parse(saved, TabularPreprocessor), config=config, trees=trees)
