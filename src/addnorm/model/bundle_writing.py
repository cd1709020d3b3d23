"""Writing one predictor as a bundle, and checking its graphs against the code that they repeat."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from onnx import GraphProto

from addnorm.core.arrays import Array
from addnorm.core.errors import ModelError
from addnorm.core.messages import message
from addnorm.core.messages.storage import message_ids
from addnorm.methods.graphs.checking import network_results, sample_feeds, whole_results
from addnorm.methods.graphs.layout import write_graphs
from addnorm.methods.graphs.quantise import quantised
from addnorm.methods.graphs.tracing import WEIGHT_PREFIX, trace_rows, trace_translation
from addnorm.methods.graphs.whole import Graphs
from addnorm.methods.predictor import LabelledPredictor
from addnorm.methods.protocols import ExportsToOnnx
from addnorm.model.bundle import ROUNDING, difference, open_graph
from addnorm.model.inference import Inference
from addnorm.model.session import run_graph, start_session
from addnorm.store import bundle, folder
from addnorm.store.int8 import quantised_parts
from addnorm.store.sharing import shareable
from addnorm.tasks.base.task import DataFormat

_TOLERANCE = 1e-4
_MAX_GRAPH_BYTES = 2.1e9  # An ONNX file holds at most 2 GiB.


def _require_close(results: Sequence[tuple[Array, Array]], tolerance: float) -> float:
    gaps = [difference(*both) for both in results]
    if wrong := [gap for gap in gaps if not gap <= tolerance]:
        raise ModelError(message("export-graph-differs", gap=wrong[0], tolerance=tolerance))
    return max(gaps)


@dataclass(frozen=True)
class Traced:
    """A network's graph in float, and its largest difference from PyTorch."""

    graph: GraphProto | None = None
    difference: float = 0.0

    @classmethod
    def of(cls, predictor: Any) -> "Traced":
        if not isinstance(predictor.inner, ExportsToOnnx):
            return cls()
        source: Any = predictor.inner.for_onnx()
        if (size := sum(parameter.nbytes for parameter in source.network.parameters())) > _MAX_GRAPH_BYTES:
            raise ModelError(message("export-too-large", size=size / 1e9, most=_MAX_GRAPH_BYTES / 1e9))
        trace: Any = trace_translation if source.task.data_format == DataFormat.PAIRS else trace_rows
        network = Graphs(predictor.of_passages, graph := trace(source.network, source.spec), {}).network()
        assert network
        run = partial(run_graph, start_session(network.SerializeToString()))
        return cls(graph, _require_close(network_results(source, run), _TOLERANCE))


@dataclass(frozen=True)
class Draft:
    """A bundle that has been written to a folder, and what it predicts with."""

    path: Path
    inference: Inference
    manifest: Mapping[str, Any]

    @property
    def size(self) -> int:
        return bundle.size_of(self.path)

    def with_entries(self, part: str, **entries: Any) -> "Draft":
        """Write the manifest, with further entries in its `summary` or its `inputs`."""
        manifest = {**self.manifest, part: self.manifest[part] | entries}
        folder.write_versioned(self.path / bundle.MANIFEST, manifest | {"messages": message_ids(manifest["summary"])})
        return replace(self, manifest=manifest)


def write_bundle(
    path: Path, inference: Inference, traced: Traced, precision: str, origin: Mapping[str, Any], local: Sequence[str]
) -> Draft:
    """Write a bundle into a new folder. `origin` starts its summary, and the paths `local` are not stored."""
    predictor, reference, graph = inference.predictor, inference.reference, traced.graph
    source: Any = predictor.inner
    saved = replace(inference, reference=reference and reference.blurred()).saved(local)
    if graph and precision != "float":
        known = {f"{WEIGHT_PREFIX}{name}.weight": parts for name, parts in quantised_parts(saved.weights).items()}
        graph = quantised(graph, known, int(precision.removeprefix("int")))
    spellings = {name: one.keys for name, one in reference.columns.items()} if reference else {}
    graphs = Graphs(predictor.of_passages, graph, spellings)
    path.mkdir()
    bundle.write_requirements(path)
    places = write_graphs(path, graphs.whole(), graphs.network(), saved.ngrams)
    replace(saved, ngrams={} if places else saved.ngrams).write_input_files(path)  # Unless the graph holds them.

    network = source.spec.describe() if graph else message("network-ngrams-alone")
    summary = {**origin, "task": predictor.task.name, "network": network, "precision": precision}
    outside = [message("graph-lacks-passages")] * bool(predictor.selector) + graphs.left_out()
    summary = shareable(summary | {"difference": traced.difference, "outside_graph": outside}, local)
    manifest = {"task": predictor.task.to_json(), "inputs": saved.inputs, "summary": summary, "sample": None}
    manifest["ngrams"] = {name: asdict(place) for name, place in places.items()}
    written, sessions = open_graph(path, manifest)
    whole = partial(run_graph, start_session((path / bundle.GRAPH).read_bytes()))
    if isinstance(written.predictor, LabelledPredictor) and not predictor.task.names_its_inputs:
        _require_close([whole_results(written.predictor.of_passages, whole)], ROUNDING[precision])
    # In int8, a rounding can change a translation's words, and so its score is no check of a machine.
    if sessions and (precision == "float" or predictor.task.data_format != DataFormat.PAIRS):
        feeds = sample_feeds(source)
        stored = {name: {"type": values.dtype.name, "values": values.tolist()} for name, values in feeds.items()}
        manifest = manifest | {"sample": {"feeds": stored, "outputs": sessions[0].run(feeds)[-1].tolist()}}
    return Draft(path, written, manifest).with_entries("summary")
