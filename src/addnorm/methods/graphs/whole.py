"""The two graphs of a bundle: the whole model, for any runtime, and its network alone, which addnorm runs.

docs/model-folder.md lists their inputs and outputs.
"""

# B rows, O outputs, T tokens, D width

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from onnx import GraphProto, ModelProto, helper

from addnorm.core.errors import listing
from addnorm.core.messages import Message, lookup, message
from addnorm.core.shapes import BertConfig
from addnorm.data.text.ngram_features import text_columns
from addnorm.methods.cascade.predictor import Cascade
from addnorm.methods.graphs.builder import Graph, Value
from addnorm.methods.graphs.decisions import DECISIONS
from addnorm.methods.graphs.ngrams import ngram_outputs
from addnorm.methods.graphs.search import add_search
from addnorm.methods.graphs.tables import table_feeds
from addnorm.methods.graphs.tokens import network_tokens
from addnorm.methods.neural.spec import SECOND_TOKEN_FEEDS, TOKEN_FEEDS
from addnorm.methods.predictor import LabelledPredictor, Predictor
from addnorm.tasks.base.task import DataFormat
from addnorm.tasks.translate import USUAL_BEAMS

_OUTPUTS = ("outputs", "prediction", "confidence", "probabilities", "unknown_categories")


def code_point_names(count: int) -> list[str]:
    """Return the names of the inputs that take the code points of so many text columns."""
    return ["code_points", *(f"code_points_{place}" for place in range(2, count + 1))]


def input_names(columns: Mapping[str, str]) -> dict[str, str]:
    """Return the input of each column that is not text: its own name, and an underscore if the graph uses that."""
    taken = {*_OUTPUTS, *TOKEN_FEEDS, *SECOND_TOKEN_FEEDS, *code_point_names(len(columns))}
    names = {name: name for name, kind in columns.items() if kind != "text"}
    for name in names:
        while names[name] in taken:
            names[name] += "_"
        taken.add(names[name])
    return names


@dataclass(frozen=True)
class Graphs:
    """Builds the graphs of a predictor, around its traced network. A model of n-grams alone has no such network."""

    predictor: Predictor
    traced: GraphProto | None
    spellings: Mapping[str, Sequence[str]]  # How the training file spelt each column's categories.

    @property
    def _spec(self) -> Any:
        return getattr(self.predictor.inner, "spec", None)

    def _token_inputs(self, graph: Graph) -> list[list[Value]]:
        each = zip((TOKEN_FEEDS, SECOND_TOKEN_FEEDS), self._spec.preprocessor.encoders, strict=False)
        return [[graph.input(name, np.int64, ["rows", f"{names[0]}_length"]) for name in names] for names, _ in each]

    def network(self) -> ModelProto | None:
        if not self.traced:
            return None
        graph = Graph("addnorm/network")
        if self.predictor.task.data_format == DataFormat.PAIRS:
            settings = graph.input("beams", np.int64, []), graph.input("length_penalty", np.float32, [])
            add_search(graph, self.traced, self._spec, *settings)
            return graph.model()
        self._call_on_inputs(graph)
        return graph.model()

    def _call_on_inputs(self, graph: Graph) -> Value:
        """Give the graph the network's own inputs, and its `outputs`."""
        assert self.traced
        types = {one.name: helper.tensor_dtype_to_np_dtype(one.type.tensor_type.elem_type) for one in self.traced.input}
        feeds = {name: graph.input(name, dtype, ["rows", None]) for name, dtype in types.items()}
        graph.output("outputs", outputs := graph.call(self.traced, feeds, ["outputs"])[0], np.float32, [None, None])
        return outputs

    def whole(self) -> ModelProto:
        graph, task = Graph(), self.predictor.task
        if task.data_format == DataFormat.PAIRS:
            assert self.traced
            add_search(graph, self.traced, self._spec, graph.constant(USUAL_BEAMS), graph.constant(np.float32(1)))
        elif task.data_format == DataFormat.SERIES:
            outputs_BO, horizon = self._call_on_inputs(graph), self._spec.preprocessor.horizon
            graph.output("prediction", outputs_BO.slice(1, 0, horizon), float, ["rows", horizon])
        elif self.traced and self._spec.preprocessor.per_token:
            self._add_token_outputs(graph)
        else:
            self._add_row_outputs(graph)
        about = {"task": task.name, "columns": self.predictor.columns, "classes": getattr(task, "classes", None)}
        return graph.model({name: json.dumps(value, ensure_ascii=False) for name, value in about.items() if value})

    def _add_token_outputs(self, graph: Graph) -> None:
        assert self.traced
        (tokens,), is_encoder = self._token_inputs(graph), self.predictor.task.data_format != DataFormat.LABELLED
        tokens = network_tokens(graph, self._spec.preprocessor, 1, tokens) if is_encoder else tokens
        (outputs_TD,) = graph.call(self.traced, dict(zip(TOKEN_FEEDS, tokens, strict=True)), ["outputs"])
        graph.output("outputs", outputs_TD, np.float32, ["all_tokens", None])
        if is_encoder:
            embeddings_BD = _embeddings(graph, self._spec.config, outputs_TD, tokens[1].sum(1))
            graph.output("embeddings", embeddings_BD, np.float32, ["rows", self._spec.config.width])

    def _add_row_outputs(self, graph: Graph) -> None:
        predictor = cast(LabelledPredictor, self.predictor)
        task, texts, cascade = predictor.task, len(text_columns(predictor.columns)), getattr(predictor, "cascade", None)
        encoders, table = (
            (self._spec.preprocessor.encoders, self._spec.preprocessor.tabular) if self.traced else ([], None)
        )
        tokens, names = self._token_inputs(graph) if encoders else [], input_names(predictor.columns)
        arrays, unknown = table_feeds(graph, table, names, self.spellings) if table else ({}, [])

        def network_outputs(rows: Value | None) -> Value:
            assert self.traced
            feeds = {name: one[rows] if rows else one for name, one in arrays.items()}
            for names, inputs, given in zip((TOKEN_FEEDS, SECOND_TOKEN_FEEDS), encoders, tokens, strict=False):
                given, count = [one[rows] if rows else one for one in given], texts + len(predictor.optional_columns)
                feeds |= zip(names, network_tokens(graph, inputs, count, given), strict=True)
            return graph.call(self.traced, feeds, ["outputs"])[0].cast(float)

        if cascade:
            points = [graph.input(name, np.int64, ["rows", f"{name}_length"]) for name in code_point_names(texts)]
            outputs_BO = _cascade(graph, cascade, task, points, network_outputs)
        else:
            outputs_BO = network_outputs(None)
        graph.output("outputs", outputs_BO, np.float32, ["rows", task.head.outputs])
        if task.name in DECISIONS:
            DECISIONS[task.name].add_outputs(graph, task, outputs_BO)
        if unknown:
            counts_B1 = graph.Concat(*unknown, axis=1).cast(np.int64).sum(1)
            graph.output("unknown_categories", counts_B1.reshape(-1), np.int64, ["rows"])

    def left_out(self) -> list[Message]:
        """Return the steps of `predict` that the caller of the whole graph has to do."""
        task, columns = self.predictor.task, self.predictor.columns
        if task.data_format == DataFormat.SERIES:
            return [message("graph-needs-windows", count=self._spec.preprocessor.window)]
        by_type = {kind: [name for name in columns if columns[name] == kind] for kind in ("number", "date", "string")}
        steps = [message("graph-lacks-tokenizer")] * bool(self.traced and text_columns(columns))
        steps += [lookup("graph-lacks", kind, columns=listing(names, 3)) for kind, names in by_type.items() if names]
        features = getattr(self.predictor, "features", None)
        if structured := [
            one.name for one in (features.strings if features else []) if columns[one.name] == "category"
        ]:
            steps.append(message("graph-lacks-rare-categories", columns=listing(structured, 3)))
        if task.data_format == DataFormat.MATCHES:
            steps.append(message("graph-lacks-search"))
        if task.data_format == DataFormat.LABELLED and task.name not in DECISIONS:
            steps.append(message("graph-lacks-spans" if task.names_its_inputs else "graph-lacks-decoding"))
        return steps


def _cascade(
    graph: Graph, cascade: Cascade, task: Any, texts: Sequence[Value], network_outputs: Callable[[Value], Value]
) -> Value:
    """Return (B, O). The network runs only on the rows that the n-gram model is unsure of, if there are any."""
    ngrams_BO, prior_O = ngram_outputs(graph, cascade.ngrams, texts), cascade.ngrams.prior.astype(float)
    if cascade.threshold is None:
        return ngrams_BO
    is_asked_B = (DECISIONS[task.name].uncertainty(graph, task, ngrams_BO) >= float(cascade.threshold)).reshape(-1)

    def combined() -> Value:
        rows, (first, second) = graph.NonZero(is_asked_B).reshape(-1), map(float, cascade.weights)
        blend = (network_outputs(rows) - prior_O) * first + (ngrams_BO[rows] - prior_O) * second + prior_O
        return graph.ScatterND(ngrams_BO, rows.new_axis(), blend)

    return graph.branch(graph.has_any(is_asked_B), combined, ngrams_BO)


def _embeddings(graph: Graph, config: BertConfig, states_TD: Value, lengths_B1: Value) -> Value:
    """Return (B, D), as `embed` does by default."""
    starts_B1 = graph.CumSum(lengths_B1, 0, exclusive=1)
    if config.sentence_encoder and config.pooling == "cls":
        vectors_BD = states_TD[starts_B1.reshape(-1)]
    else:
        totals_TD = graph.CumSum(graph.Pad(states_TD.cast(float), [1, 0, 0, 0]), 0)
        first_BD, last_BD = (totals_TD[ends_B1.reshape(-1)] for ends_B1 in (starts_B1, starts_B1 + lengths_B1))
        vectors_BD = (last_BD - first_BD) / lengths_B1.cast(float)
    return graph.LpNormalization(vectors_BD) if config.sentence_encoder and config.unit_length else vectors_BD
