"""Writing a network as an ONNX graph."""

import logging
import warnings
from pathlib import Path

import onnx
import onnxscript  # noqa: F401 (torch's exporter needs it, and would say so less clearly)
import torch
from torch import Tensor, nn

from addnorm.methods.neural.spec import SECOND_TOKEN_FEEDS, TOKEN_FEEDS, Feeds
from addnorm.nn.padded import Traceable

OUTPUT = "outputs"
_PER_TOKEN = (*TOKEN_FEEDS, *SECOND_TOKEN_FEEDS)
_OPSET = 20  # The first opset with a GELU operator.


class _OnFeeds(nn.Module):
    """A wrapper that takes the graph's inputs as flat tensors. Arrays with no columns are not inputs of the graph."""

    def __init__(self, network: nn.Module, feeds: Feeds) -> None:
        super().__init__()
        self.network = network
        self.example = {name: torch.from_numpy(values) for name, values in feeds.items()}
        self.names = [name for name, values in feeds.items() if values.size]

    def forward(self, *tensors: Tensor) -> Tensor:
        given, rows = dict(zip(self.names, tensors, strict=True)), tensors[0].shape[0]
        groups = [names for names in (TOKEN_FEEDS, SECOND_TOKEN_FEEDS) if names[0] in given]
        tokens = [Traceable.from_feeds(*(given[name] for name in names)) for names in groups]
        arrays = [
            given[name] if name in given else torch.zeros(rows, 0, dtype=example.dtype)
            for name, example in self.example.items()
            if name not in _PER_TOKEN
        ]
        return self.network(*tokens, *arrays)


def write_graph(network: nn.Module, feeds: Feeds, path: Path) -> None:
    """Export the network with dynamic batch size and sequence length. `feeds` is an example of two rows or more."""
    module, free = _OnFeeds(network, feeds).eval(), torch.export.Dim.DYNAMIC
    shapes = tuple({0: free, 1: free} if name in _PER_TOKEN else {0: free} for name in module.names)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # Silence warnings about absent operator libraries.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            module,
            tuple(module.example[name] for name in module.names),
            input_names=module.names,
            output_names=[OUTPUT],
            dynamic_shapes=(shapes,),
            opset_version=_OPSET,
            verbose=False,
        )
    assert program
    model = program.model_proto
    for part in (model.graph, *model.graph.node):
        del part.metadata_props[:]  # The metadata holds stack traces, with this machine's paths.
    onnx.save(model, path)
