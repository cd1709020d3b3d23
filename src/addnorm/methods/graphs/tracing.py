"""Tracing a PyTorch network into an ONNX graph."""

# B rows, S longest source, K beams, R = B * K, H heads, E head width, D width, L earlier steps

import copy
import logging
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnxscript  # noqa: F401 (torch's exporter needs it, and would say so less clearly)
import torch
from onnx import GraphProto, numpy_helper
from torch import Tensor, nn

from addnorm.methods.graphs.builder import OPSET
from addnorm.methods.graphs.search import cache_names
from addnorm.methods.neural.spec import SECOND_TOKEN_FEEDS, TOKEN_FEEDS, Feeds, RowSpec
from addnorm.methods.translation.spec import Seq2SeqSpec
from addnorm.nn import Seq2Seq
from addnorm.nn.attention import MultiHeadAttention, attend_padded
from addnorm.nn.backbones.base import Embeddings
from addnorm.nn.decoder import DecoderLayer
from addnorm.nn.padded import Traceable

WEIGHT_PREFIX = "network."  # A weight's name in the graph is this, and then its name in the network.
_PER_TOKEN = (*TOKEN_FEEDS, *SECOND_TOKEN_FEEDS)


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


def _by_head(attention: MultiHeadAttention, x_RD: Tensor, rows: Any) -> Tensor:
    return attention.split_heads(x_RD.view(rows, -1, attention.width))


def _mixed(attention: MultiHeadAttention, q: Tensor, keys: Tensor, values: Tensor, mask: Any) -> Tensor:
    return attention.out(attend_padded(q, keys, values, mask).transpose(1, 2).reshape(-1, attention.width))


class _EncodeAndStep(nn.Module):
    """Two unconnected parts, which share weights and so are traced together: the encoder, and one decoding step."""

    def __init__(self, network: Seq2Seq) -> None:
        super().__init__()
        self.network = network
        self.layers = [layer for layer in network.modules() if isinstance(layer, DecoderLayer)]

    def encode(self, ids_BS: Tensor, mask_BS: Tensor) -> list[Tensor]:
        """Return the (B, H, S, E) keys and values that each decoder layer reads of the source."""
        network, batch = self.network, Traceable.from_feeds(ids_BS, mask_BS, mask_BS)
        x = network.embed(network.source_tokens or network.target_tokens, batch.ids, batch.positions)
        memory = network.encoder_norm(network.encoder.run(x, batch.layout))
        return [
            attention.split_heads(torch.embedding(part, batch.layout.rows_BL))
            for attention in (layer.cross_attention for layer in self.layers)
            for part in attention.keys_and_values(memory).chunk(2, dim=1)
        ]

    def step(self, tokens_BK: Tensor, position: Tensor, mask_BS: Tensor, *cache: Tensor) -> list[Tensor]:
        """Return the (B, K, V) logits, and the (R, H, L + 1, E) keys and values. `cache` has the source's first."""
        network, source, past, present = self.network, iter(cache), iter(cache[len(cache) // 2 :]), list[Tensor]()

        def attend_to_earlier(attention: MultiHeadAttention, x_RD: Tensor) -> Tensor:
            q_RH1E, *new = (_by_head(attention, part, x_RD.shape[0]) for part in attention.qkv(x_RD).chunk(3, dim=1))
            present.extend(torch.cat([next(past), part], dim=2) for part in new)
            return _mixed(attention, q_RH1E, present[-2], present[-1], None)

        def attend_to_source(attention: MultiHeadAttention, x_RD: Tensor) -> Tensor:
            q_BHKE = _by_head(attention, attention.queries(x_RD), tokens_BK.shape[0])
            return _mixed(attention, q_BHKE, next(source), next(source), mask_BS[:, None, None] > 0)

        x_RD = network.embed(network.target_tokens, tokens_BK.flatten(), position)
        for layer in self.layers:
            attends = partial(attend_to_earlier, layer.attention), partial(attend_to_source, layer.cross_attention)
            x_RD = layer.with_attention(x_RD, *attends)
        return [network.logits(x_RD).unflatten(0, tokens_BK.shape), *present]

    def forward(self, *tensors: Tensor) -> list[Tensor]:
        return self.encode(*tensors[:2]) + self.step(*tensors[2:])


def _trace(module: nn.Module, inputs: Mapping[str, tuple[Tensor, Sequence[int]]], outputs: Sequence[str]) -> GraphProto:
    """`inputs` holds an example of each input, and its axes that may have any size."""
    module = module if next(module.parameters()).is_cpu else copy.deepcopy(module).cpu()
    shapes = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for _, axes in inputs.values())
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # Silence warnings about absent operator libraries.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            module.eval(),
            tuple(example for example, _ in inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=(shapes,),
            opset_version=OPSET,
            verbose=False,
        )
    assert program
    for tensor in (graph := program.model_proto.graph).initializer:
        del tensor.metadata_props[:]
    return graph


def trace_rows(network: nn.Module, spec: RowSpec) -> GraphProto:
    """Return the graph from a preprocessor's `feeds` to `outputs`, without the positions that no row can reach."""
    inputs = spec.preprocessor
    module = _OnFeeds(network, inputs.feeds(inputs.random_rows(2, 8, np.random.default_rng(1)), np.arange(2)))
    examples = {name: (module.example[name], [0, 1] if name in _PER_TOKEN else [0]) for name in module.names}
    graph = _trace(module, examples, ["outputs"])
    tables = [(name, one) for name, one in module.named_modules() if isinstance(one, Embeddings)]
    reached = {
        f"{name}.positions.weight": table.first_position + encoder.max_length + len(encoder.prompt)
        for (name, table), encoder in zip(tables, inputs.encoders, strict=True)
    }
    for tensor in graph.initializer:
        if tensor.name in reached:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor)[: reached[tensor.name]], tensor.name))
    return graph


def trace_translation(network: Seq2Seq, spec: Seq2SeqSpec) -> GraphProto:
    """Return the graph of the encoder and of one decoding step, which `search.add_search` calls."""
    heads, head_width = spec.config.heads, spec.config.width // spec.config.heads
    shapes = {"ids": (2, 5), "mask": (2, 5), "tokens": (2, 3), "position": (1,), "source_mask": (2, 5)}
    inputs = {name: (torch.ones(shape, dtype=torch.int64), [0, 1] * len(shape[1:])) for name, shape in shapes.items()}
    for kind, rows, length in (("source", 2, 5), ("past", 6, 4)):
        inputs |= {name: (torch.zeros(rows, heads, length, head_width), [0, 2]) for name in cache_names(kind, spec)}
    outputs = [*cache_names("encoded", spec), "logits", *cache_names("present", spec)]
    return _trace(_EncodeAndStep(network), inputs, outputs)
