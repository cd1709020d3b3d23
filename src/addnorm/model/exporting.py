"""Writing an ONNX bundle, and checking it against the network that it came from."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from addnorm.core.errors import ConfigError, ModelError
from addnorm.core.extras import requires_extra
from addnorm.core.messages.storage import plain
from addnorm.core.notices import collect
from addnorm.data.io.read import Data
from addnorm.methods.neural.runtime import forward_fn
from addnorm.methods.neural.spec import RowSpec
from addnorm.methods.neural.text import TextSpec
from addnorm.model.bundle import Bundle, difference
from addnorm.model.export_check import check_drop, compare, held_out_rows, require_data
from addnorm.store import bundle, folder

_TOLERANCE = 1e-4
_SHAPES = ((1, 5), (7, 100), (2, 1024))  # The (rows, maximum length) of each batch that checks a graph.
_INT8_DRAFT = "int8.onnx"
_MAX_GRAPH_BYTES = 2.1e9  # An ONNX file holds at most 2 GiB.


@dataclass(frozen=True)
class Exportable:
    """A network to export, with what its bundle's manifest records."""

    network: nn.Module
    spec: RowSpec
    task: dict[str, Any]  # The manifest's `task` entry.
    summary: dict[str, Any]


def _check_graph(what: Exportable, written: Bundle) -> float:
    """Check the graph against PyTorch on random rows, in shapes that were not traced. Return the largest difference."""
    rng, run, gaps = np.random.default_rng(0), forward_fn(what.network, what.spec), []
    for count, length in _SHAPES:
        encoded, rows = what.spec.preprocessor.random_rows(count, length, rng), np.arange(count)
        expected = run(encoded, rows, lambda _: None)
        gaps.append(difference(expected, written.session(what.spec.preprocessor.feeds(encoded, rows))))
    if not np.max(gaps) <= _TOLERANCE:
        raise ModelError(
            f"The ONNX graph differs from the model by {np.max(gaps):.1e}, past the {_TOLERANCE:.0e} allowed, so "
            "nothing was written. Use the model folder itself, or other versions of torch and onnxruntime."
        )
    return max(gaps)


def export_bundle(
    what: Exportable, out: Path, *, overwrite: bool, int8: bool, data: Data, force: bool, reading: Mapping[str, Any]
) -> dict[str, Any]:
    reference, inputs = what.spec.reference, what.spec.preprocessor
    spec = replace(what.spec, reference=reference and reference.blurred())
    if int8 and not isinstance(spec, TextSpec):
        raise ConfigError("--int8 shrinks BERT's layers, and a table model has none. Leave it out.")
    if int8:
        require_data(data, "--int8 changes the predictions.")
    elif data is not None or force or reading:
        raise ConfigError("A float bundle is the model itself. Add --int8, or leave out --data and --force.")
    if (size := sum(parameter.nbytes for parameter in what.network.parameters())) > _MAX_GRAPH_BYTES:
        raise ModelError(
            f"This model's weights take {size / 1e9:.1f} GB, and an ONNX file holds {_MAX_GRAPH_BYTES / 1e9} GB. "
            "Use the model folder itself, or train with fewer --layers or a smaller --base."
        )
    with requires_extra("onnx", "Exporting to ONNX"):
        from addnorm.model.deploy.graph import write_graph
        from addnorm.model.deploy.quantise import write_int8

    summary = {**what.summary, "task": what.task["name"], "network": spec.describe(), "precision": "float"}
    manifest = {"task": what.task, "inputs": spec.to_json(), "summary": summary}
    feeds = inputs.feeds(inputs.random_rows(2, 8, np.random.default_rng(1)), np.arange(2))
    with collect(), bundle.writing_bundle(out, inputs.tokenizer_files(), spec.ngram_arrays(), overwrite) as draft:
        on_cpu = next(what.network.parameters()).device.type == "cpu"
        write_graph(what.network if on_cpu else copy.deepcopy(what.network).cpu(), feeds, draft / bundle.GRAPH)
        written = Bundle(draft, manifest)
        summary["difference"] = _check_graph(what, written)
        if int8:
            table = held_out_rows(written, data, reading)
            write_int8(draft / bundle.GRAPH, draft / _INT8_DRAFT)
            smaller = Bundle(draft, manifest, _INT8_DRAFT)
            sizes = [(draft / name).stat().st_size for name in (bundle.GRAPH, _INT8_DRAFT)]
            sides = {  # At full effort, every row tests the graph.
                name: one.predictor.at_effort("full") if one.predictor else one
                for name, one in (("float", written), ("int8", smaller))
            }
            summary |= {"precision": "int8", "int8": compare(table, sides, sizes)}
            check_drop(summary["int8"], force, "Export without --int8")
            (draft / _INT8_DRAFT).replace(draft / bundle.GRAPH)
            written = smaller
        stored = {name: {"type": values.dtype.name, "values": values.tolist()} for name, values in feeds.items()}
        sample = {"feeds": stored, "outputs": written.session(feeds).tolist()}
        folder.write_versioned(draft / bundle.MANIFEST, {**manifest, "sample": sample})
    return {"format": "onnx", "out": str(out), **plain(summary)}
