"""The predictor of a linear probe."""

from dataclasses import dataclass
from typing import NoReturn

from addnorm.core.arrays import Floats
from addnorm.core.errors import ModelError
from addnorm.core.messages import message
from addnorm.data.io.table import Table
from addnorm.methods.neural.text_predictor import TextPredictor
from addnorm.methods.probe.spec import ProbeSpec


@dataclass(frozen=True, kw_only=True)
class ProbePredictor(TextPredictor):
    spec: ProbeSpec

    def outputs_with_vectors(self, table: Table) -> tuple[Floats, Floats] | None:
        """Score the rows through the embedding cache, so that later rounds of labelling take seconds."""
        if not self.forward.is_torch:
            return None
        from addnorm.methods.probe.runtime import probe_features

        features, head = probe_features(self.network, self.spec.preprocessor.encode(table)), self.network.head
        return features @ head.weight.numpy(force=True).T + head.bias.numpy(force=True), features

    def for_transformers(self, longest: float | None) -> NoReturn:
        raise ModelError(message("export-hf-probe"))
