"""A model that `fit` trained on labelled rows, or that was fine-tuned elsewhere."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from addnorm.analysis.explanations import NetworkAccess
from addnorm.core.arrays import Array, Floats
from addnorm.core.config import Settings
from addnorm.core.errors import DataError, ModelError, listing
from addnorm.core.notices import collect
from addnorm.data.io.read import Data, read_table
from addnorm.data.io.table import Table
from addnorm.methods.finetune.hf_heads import exported_head, head_kind
from addnorm.methods.finetune.hf_pipeline import check_hf_export
from addnorm.methods.finetune.imported import describe_imported, imported_spec
from addnorm.methods.neural.attention import encoder_views
from addnorm.methods.neural.runtime import forward_fn, run_network
from addnorm.methods.neural.saliency import network_access
from addnorm.methods.neural.spec import RowSpec
from addnorm.methods.neural.text import TextSpec
from addnorm.methods.neural.tokens import text_columns
from addnorm.methods.predictor import Predictor, predictor_for
from addnorm.methods.pretraining.runtime import TextEncoder
from addnorm.methods.probe.runtime import probe_features
from addnorm.methods.probe.spec import ProbeSpec
from addnorm.model.exporting import Exportable
from addnorm.model.trained import TrainedModel
from addnorm.nn import Backbone
from addnorm.nn.ensemble import Ensemble
from addnorm.nn.probe import LinearProbe
from addnorm.report.attention_page import AttentionView
from addnorm.store.bases import Base
from addnorm.store.pretrained import load_fine_tuned
from addnorm.store.weights import build_with_weights
from addnorm.tasks.base.labelled import LabelledTask
from addnorm.tasks.base.row import RowTask


class LabelledModel(TrainedModel):
    """A model that takes raw rows, and predicts in the target's own labels or units."""

    predictor: Predictor
    _task: LabelledTask
    _spec: RowSpec

    def __init__(self, task: LabelledTask, spec: RowSpec, network: nn.Module, *more: Any) -> None:
        super().__init__(task, spec, network, *more)
        self.predictor = predictor_for(task, spec, forward_fn(network, spec), self.summary)
        self.target, self.classes = task.target, task.label_names

    def __repr__(self) -> str:
        return f"<addnorm.Model: {self.task} {self.target!r} from {listing(self.columns)}>"

    def _held_out_predictor(self) -> Predictor:
        network, members = self._network, self.summary.get("scouts")
        if not (members and isinstance(network, Ensemble)):
            return self.predictor

        def held_out(*inputs: Tensor) -> Tensor:
            return network.each(*inputs)[:members].mean(dim=0) * network.confidence

        device = network.confidence.device
        return replace(
            self.predictor, run=lambda x, rows, tick: run_network(held_out, self._spec, x, rows, device, tick)
        )

    def _network_access(self, predictor: Predictor) -> NetworkAccess:
        return network_access(self._network, self._spec, predictor)

    def _attention_views(self, texts: Sequence[str]) -> list[AttentionView]:
        encoder, names = self._text_encoder(), text_columns(self.columns)
        if not len(names) <= len(texts) <= len(names) + len(self.predictor.optional_columns):
            raise DataError(f"This model needs one text for each of {listing(names)}, but got {len(texts)}.")
        prompt = self._spec.preprocessor.prompt if isinstance(self._spec, ProbeSpec) else ()
        return encoder_views(encoder, texts, prompt)

    def precise_predictions(self, data: Data) -> Floats:
        """Return probabilities or numbers. A table model runs in float64, so that batching does not affect them."""
        predictor = self.predictor
        if not isinstance(self._spec, TextSpec):
            run = forward_fn(copy.deepcopy(self._network).cpu().double(), self._spec)
            predictor = replace(predictor, run=lambda x, *rest: run((x[0].astype(np.float64), *x[1:]), *rest))
        with collect():
            return predictor.predictions(read_table(data, Settings()))

    def _scored_with_vectors(self, table: Table) -> tuple[Array, Array | None]:
        """Score a linear probe through the embedding cache, so that later rounds of labelling take seconds."""
        network, task, cascade = self._network, self._task, self._spec.cascade
        if not (isinstance(network, LinearProbe) and isinstance(task, RowTask)):
            return super()._scored_with_vectors(table)
        features = probe_features(network, self._spec.preprocessor.encode(table))
        outputs = features @ network.head.weight.cpu().numpy().T + network.head.bias.cpu().numpy()
        return task.activate(cascade.combine(outputs, cascade.ngrams.outputs(table)) if cascade else outputs), features

    def _text_encoder(self) -> TextEncoder:
        spec = self._spec
        if not (isinstance(spec, TextSpec) and isinstance(bert := getattr(self._network, "bert", None), Backbone)):
            raise ModelError("This is a table model and holds no BERT, which this needs. Give a text model.")
        return TextEncoder(bert, spec.preprocessor.tokenizer, spec.preprocessor.max_length, spec.preprocessor.truncate)

    def _for_transformers(self) -> tuple[dict[str, Tensor], str, dict[str, Any]]:
        network, encoder, task = self._network, self._text_encoder(), self.predictor.task
        if isinstance(network, LinearProbe):
            raise ModelError(
                "transformers has no model for a linear probe, which fit chooses for few labels. Export it with "
                "--format onnx, or train with --set few_labels=false."
            )
        weights = network.state_dict()
        if "head.weight" not in weights:
            raise ModelError("transformers has no model for text beside other columns. Export it with --format onnx.")
        if len(self.columns) > 2:
            raise ModelError(
                f"transformers reads one text or a pair, and this model reads {listing(self.columns)}. Export it with "
                "--format onnx."
            )
        if self._spec.preprocessor.per_token and not encoder.bert.pools_tokens:
            weights = {name: value for name, value in weights.items() if not name.startswith("bert.pooler.")}
        weight, bias, extras = exported_head(task, weights.pop("head.weight"), weights.pop("head.bias"))
        return weights | {"head.weight": weight, "head.bias": bias}, head_kind(task), extras

    def _check_for_transformers(self, data: Data, force: bool, reading: Mapping[str, Any]) -> dict[str, Any]:
        if "imported" in self.summary:  # It came from transformers, and goes back unchanged.
            return super()._check_for_transformers(data, force, reading)
        assert isinstance(self._spec, TextSpec)
        return check_hf_export(self, self._spec, self._network, data, force, reading)

    def _for_onnx(self) -> Exportable:
        imported = {name: self.summary[name] for name in ["imported"] if name in self.summary}
        return Exportable(self._network, self._spec, self._task.to_json(), imported)


def open_imported(base: Base, task: LabelledTask, device: torch.device) -> LabelledModel:
    spec = imported_spec(base, task)
    weights, weight, bias = load_fine_tuned(base, head_kind(task))
    if (len(bias), task.head.outputs) == (2, 1):  # Two classes share one logit.
        weight, bias = weight.diff(dim=0), bias.diff()
    network = build_with_weights(lambda: spec.build(task.head), weights | {"head.weight": weight, "head.bias": bias})
    return LabelledModel(task, spec, network.to(device), describe_imported(base, task))
