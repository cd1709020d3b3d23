"""Writing an ONNX bundle, and checking it against the network that it came from. Nothing here imports torch at load."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from addnorm.core.config import Settings
from addnorm.core.errors import ConfigError, ModelError
from addnorm.core.extras import requires_extra
from addnorm.core.messages import message
from addnorm.core.messages.storage import message_ids, plain
from addnorm.core.notices import collect
from addnorm.data.io.read import Data
from addnorm.data.text.ngram_features import text_columns
from addnorm.methods.neural.predictor import RowNetwork
from addnorm.methods.protocols import ExportsToOnnx
from addnorm.model.bundle import difference, open_graph
from addnorm.model.export_check import check_drop, compare, held_out_rows, require_data
from addnorm.model.inference import Inference
from addnorm.store import bundle, folder
from addnorm.store.sharing import shareable
from addnorm.tasks.base.task import DataFormat

if TYPE_CHECKING:
    from addnorm.model.deploy.session import Session

_TOLERANCE = 1e-4
_SHAPES = ((1, 5), (7, 100), (2, 1024))  # The (rows, maximum length) of each batch that checks a graph.
_INT8_DRAFT = "int8.onnx"
_MAX_GRAPH_BYTES = 2.1e9  # An ONNX file holds at most 2 GiB.


def _check_graph(source: RowNetwork, session: Session) -> float:
    """Check the graph against PyTorch on random rows, in shapes that were not traced. Return the largest difference."""
    rng, inputs, gaps = np.random.default_rng(0), source.spec.preprocessor, []
    for count, length in _SHAPES:
        encoded, rows = inputs.random_rows(count, length, rng), np.arange(count)
        expected = source.forward(encoded, rows, lambda _: None)
        gaps.append(difference(expected, session.run(inputs.feeds(encoded, rows))))
    if not np.max(gaps) <= _TOLERANCE:
        raise ModelError(message("export-graph-differs", gap=np.max(gaps), tolerance=_TOLERANCE))
    return max(gaps)


def _check_request(source: RowNetwork, int8: bool, data: Data, has_options: bool) -> None:
    if int8 and not text_columns(source.columns):
        raise ConfigError(message("export-int8-of-table"))
    if int8:
        require_data(data, message("export-int8-changes"))
    elif data is not None or has_options:
        raise ConfigError(message("export-float-unmeasured"))
    if (size := sum(parameter.nbytes for parameter in source.network.parameters())) > _MAX_GRAPH_BYTES:
        raise ModelError(message("export-too-large", size=size / 1e9, most=_MAX_GRAPH_BYTES / 1e9))


def export_bundle(
    inference: Inference,
    out: Path,
    *,
    origin: Mapping[str, Any],
    local_paths: Sequence[str],
    overwrite: bool,
    int8: bool,
    data: Data,
    force: bool,
    reading: Mapping[str, Any],
) -> dict[str, Any]:
    """Write a bundle. `origin` holds the entries of the model's summary that the bundle's summary repeats."""
    source = inference.able(ExportsToOnnx).for_onnx()
    if source.task.data_format == DataFormat.TEXTS:  # Only the encoder is exported.
        inference, origin = Inference(source), {}
    _check_request(source, int8, data, bool(force or reading))
    with requires_extra("onnx", message("run-purpose-export")):
        from addnorm.model.deploy.graph import write_graph
        from addnorm.model.deploy.quantise import write_int8

    saved = replace(inference, reference=inference.reference and inference.reference.blurred()).saved(local_paths)
    summary = {**origin, "task": source.task.name, "network": source.spec.describe(), "precision": "float"}
    summary = shareable(summary, local_paths)
    manifest = {"task": inference.predictor.task.to_json(), "inputs": saved.inputs, "summary": summary}
    inputs, network = source.spec.preprocessor, source.network
    feeds = inputs.feeds(inputs.random_rows(2, 8, np.random.default_rng(1)), np.arange(2))
    with collect(), bundle.writing_bundle(out, overwrite) as draft:
        saved.write_input_files(draft)
        on_cpu = next(network.parameters()).device.type == "cpu"
        write_graph(network if on_cpu else copy.deepcopy(network).cpu(), feeds, draft / bundle.GRAPH)
        written, session = open_graph(draft, manifest)
        summary["difference"] = _check_graph(source, session)
        if int8:
            table = held_out_rows(written, data, reading)
            write_int8(draft / bundle.GRAPH, draft / _INT8_DRAFT)
            smaller, session = open_graph(draft, manifest, _INT8_DRAFT)
            sizes = [(draft / name).stat().st_size for name in (bundle.GRAPH, _INT8_DRAFT)]
            full = Settings(effort="full")  # Every row then tests the graph.
            sides = {"float": written.predictor.with_settings(full), "int8": smaller.predictor.with_settings(full)}
            summary |= {"precision": "int8", "int8": compare(table, sides, sizes)}
            check_drop(summary["int8"], force, message("export-without-int8"))
            (draft / _INT8_DRAFT).replace(draft / bundle.GRAPH)
        stored = {name: {"type": values.dtype.name, "values": values.tolist()} for name, values in feeds.items()}
        sample = {"feeds": stored, "outputs": session.run(feeds).tolist()}
        folder.write_versioned(
            draft / bundle.MANIFEST, {**manifest, "messages": message_ids(summary), "sample": sample}
        )
    return {"format": "onnx", "out": str(out), **plain(summary)}
