"""Training on text beside other columns: BERT learns to correct the out-of-fold logits of a tabular ensemble."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from addnorm.core.arrays import Array
from addnorm.core.config import Settings
from addnorm.core.errors import ModelError
from addnorm.core.messages import message
from addnorm.core.progress import verbosity
from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular.features import Features
from addnorm.methods.base import Baseline
from addnorm.methods.finetune.method import FineTuneMethod
from addnorm.methods.finetune.presets import TEXT_PRESETS, Presets
from addnorm.methods.mixed.spec import MixedSpec
from addnorm.methods.mlp.ensemble import EnsembleMethod, EnsembleOptions
from addnorm.methods.neural.text import TextSpec
from addnorm.methods.neural.text_predictor import TextPredictor
from addnorm.methods.predictor import ColumnVariants, Explainer
from addnorm.tasks.base.task import Head
from addnorm.tasks.problem.earlier import WarmStart
from addnorm.tasks.problem.labelled import LabelledProblem

if TYPE_CHECKING:
    from torch import nn

    from addnorm.methods.finetune.training import BertModule
    from addnorm.train.hardware import Hardware
    from addnorm.train.run import Run


@dataclass(frozen=True, kw_only=True)
class MixedPredictor(TextPredictor):
    spec: MixedSpec

    @property
    def features(self) -> Features:
        return self.spec.table.preprocessor.features

    def explainer(self) -> Explainer:
        def variants(table: Table) -> ColumnVariants:
            from addnorm.methods.mixed.runtime import with_fixed_text

            network: Any = self.forward.predicting
            return self.spec.table.preprocessor.variants(table, with_fixed_text(network, self.spec, table))

        return super().explainer()._replace(variants=variants)

    def for_transformers(self, longest: float | None) -> NoReturn:
        raise ModelError(message("export-hf-mixed"))


@dataclass(frozen=True, kw_only=True)
class MixedMethod(FineTuneMethod):
    kind = MixedSpec.kind
    Spec, Predictor = MixedSpec, MixedPredictor
    training_fields = ("folds", "table_weights", "table_predictions", "int8")
    warm_start = WarmStart.ENCODER

    ensemble: EnsembleMethod | None = None  # Only planning uses it.
    # The results of training the ensemble: each row's fold, the weights, and the predictions for the validation set.
    folds: Rows | None = None
    table_weights: dict[str, Array] = field(default_factory=dict)
    table_predictions: Array | None = None

    def reads(self) -> set[str]:
        return super().reads() | {"select_columns"}

    def propose_ensemble(self, problem: LabelledProblem) -> EnsembleMethod:
        own = Settings(seed=self.options.seed, select_columns=problem.settings.select_columns)  # The rest are BERT's.
        return EnsembleMethod.for_rows(problem, problem.train.table, EnsembleOptions.of(own))

    def preview(self, problem: LabelledProblem) -> dict[str, Any]:
        self.propose_ensemble(problem).preview(problem)  # For its notices.
        return self.facts(problem)

    def _with_text_spec(self, problem: LabelledProblem, text: TextSpec) -> Self:
        ensemble = self.propose_ensemble(problem)
        return replace(self, network=MixedSpec.combine(text, ensemble.spec), ensemble=ensemble)

    def with_helpers(self, problem: LabelledProblem, run: Run, folds: Rows | None = None) -> Self:
        """Cross-fit the ensemble, on the problem's own folds unless `folds` has one for each training row."""
        if self.folds is not None:
            return self
        assert self.ensemble
        with verbosity(False):
            folds, state = self.ensemble.cross_fitted(problem, run, folds)
        weights = {name: value.cpu().numpy() for name, value in state.network.state_dict().items()}
        return replace(self, folds=folds, table_weights=weights, table_predictions=state.best_predictions.numpy())

    def may_skip_rows(self, quality: str | None) -> bool:
        return False  # The other columns can matter where the text looks clear.

    @property
    def presets(self) -> Presets:
        return TEXT_PRESETS

    def _module(self, problem: LabelledProblem, hardware: Hardware) -> BertModule:
        from addnorm.methods.mixed.training import MixedModule

        return MixedModule(hardware, self.spec, problem, keeps_outputs=self.in_cascade, folds=self.folds)

    def initialise(self, problem: LabelledProblem, head: Head) -> nn.Module:
        """Build the network around the trained ensemble, with a correction to its logits that starts near zero."""
        import torch

        network = super().initialise(problem, head._replace(bias=np.zeros(head.outputs)))
        weights = {name: torch.tensor(values) for name, values in self.table_weights.items()}
        network.get_submodule("table").load_state_dict(weights)
        return network

    def helper_baselines(self) -> list[Baseline]:
        assert self.table_predictions is not None
        return [Baseline("table-only", message("baseline-table-only"), self.table_predictions)]
