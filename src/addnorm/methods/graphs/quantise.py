"""Storing a traced network's weights in 8, 4 or 3 bits.

The matrices of Transformer layers are also multiplied in int8, with a scale for each token's activations. ONNX
Runtime's quantiser uses one scale for a whole batch, and BERT's few huge activations then make a row's prediction
depend on the other rows in the batch. Other large weights, such as embeddings, are only stored in int8.
"""

# T tokens, I inputs, O outputs, V rows of a table, G groups of weights

import re
from collections.abc import Mapping

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper

from addnorm.core.arrays import Array
from addnorm.methods.graphs.builder import Graph, Value

_WEIGHT_PEAK = 63  # 7 bits: with 8, sums saturate on an x86 CPU without VNNI.
_PEAK, _ZERO = 127, np.uint8(128)
_IN_LAYER = re.compile(r"\.(en|de)coder\.layers\.")
_FEWEST_STORED, _SHORTEST_ROW = 4096, 16  # Smaller weights, and those with shorter rows, stay in float.
GROUP = 32  # Below 8 bits, these many weights share a step, and each has one of so many evenly spaced levels.
_LEVELS = {4: 16, 3: 6}
CODES_PER_BYTE = {4: 2, 3: 3}

Parts = Mapping[str, Array]  # A matrix's `values`, `scales`, `factors` and `bias`, as `store.int8` describes them.


def _rounded(weight: Array, peak: int) -> tuple[Array, Array]:
    """Return whole numbers, and a scale for each of their rows."""
    scales = np.abs(weight).max(axis=-1, keepdims=True).clip(min=1e-20) / np.float32(peak)
    return np.rint(weight / scales).astype(np.int8), scales


def _from_codes(codes: Array, steps: Array, bits: int) -> Array:
    return codes * steps - (_LEVELS[bits] - 1) * steps // 2


def _codes(values: Array, bits: int) -> tuple[Array, Array]:
    """Return (G, GROUP) indices of levels, and each group's best step among those that about span its weights.

    BERT depends on a few huge weights, so a step that clips them would save less than it loses.
    """
    groups, top = values.reshape(-1, GROUP).astype(np.float32), _LEVELS[bits] - 1

    def codes(steps_G1: Array) -> Array:
        return np.rint((groups + top * steps_G1 // 2) / steps_G1).clip(0, top)

    spanning_G1 = (2 * np.abs(groups).max(axis=1, keepdims=True) + 1) // top
    tried = np.stack([spanning_G1 + 1, spanning_G1, spanning_G1 * 0.85 // 1]).clip(1, 2 * _WEIGHT_PEAK // top)
    errors = [np.square(_from_codes(codes(steps), steps, bits) - groups).sum(axis=1) for steps in tried]
    best_G1 = tried[np.argmin(errors, axis=0), np.arange(len(groups))]
    return codes(best_G1).astype(np.uint8), best_G1.astype(np.int16)


def in_fewer_bits(values: Array, bits: int) -> Array:
    """Return the int8 values that a graph keeps of these."""
    return _from_codes(*_codes(values, bits), bits).astype(np.int8).reshape(values.shape)


def _unpacked(graph: Graph, values: Array, name: str, bits: int) -> Value:
    """Store several codes as the digits of a byte. A runtime computes the int8 matrix once, when it loads the graph."""
    (codes, steps_G1), levels, count = _codes(values, bits), _LEVELS[bits], CODES_PER_BYTE[bits]
    powers = levels ** np.arange(count, dtype=np.uint8)
    packed = (np.resize(codes, (-(-codes.size // count), count)) * powers).sum(axis=1, dtype=np.uint8)
    digits = graph.constant(np.arange(256, dtype=np.uint8)[:, None] // powers % levels).cast(np.int32)
    found = digits[graph.constant(packed, f"{name}.codes").cast(np.int32)].reshape(-1).slice(0, 0, codes.size)
    steps = graph.constant(steps_G1.astype(np.uint8), f"{name}.steps").cast(np.int32)
    whole = found.reshape(-1, GROUP) * steps - steps * np.int32(levels - 1) / np.int32(2)
    return whole.cast(np.int8).reshape(*values.shape)


def _product(graph: Graph, node: NodeProto, weight: Array, parts: Parts | None, bits: int) -> Value:
    """Return what a MatMul or Gemm node gives, with or without a bias."""
    (x_TI, _, *bias), name = (Value(graph, name) for name in node.input), node.input[1]
    if parts:
        values_OI, scales_O = parts["values"], parts["scales"]
        x_TI, bias = x_TI * graph.constant(parts["factors"], f"{name}.factors"), [graph.constant(parts["bias"])]
    else:
        is_turned = any(one.name == "transB" and one.i for one in node.attribute)
        values_OI, scales_O = _rounded(weight if is_turned else weight.T, _WEIGHT_PEAK)
    if bits < 8 and values_OI.shape[1] % GROUP == 0:
        values_IO = graph.Transpose(_unpacked(graph, values_OI, name, bits))
    else:
        values_IO = graph.constant(values_OI.T, f"{name}.values")
    peaks_T1 = graph.Max(graph.ReduceMax(graph.Abs(x_TI), [-1]), np.float32(1e-20))
    bytes_TI = graph.QuantizeLinear(x_TI / peaks_T1, np.float32(1 / _PEAK), _ZERO)
    sums_TO = graph.MatMulInteger(bytes_TI, values_IO, _ZERO).cast(np.float32)
    y_TO = sums_TO * graph.constant(scales_O.ravel() / np.float32(_PEAK), f"{name}.scales") * peaks_T1
    return y_TO + bias[0] if bias else y_TO


def _embedded(graph: Graph, table_VD: Array, name: str, ids: Value) -> Value:
    """Return rows of a table, of which equal rows are stored once."""
    rows = np.ascontiguousarray(table_VD).view(f"V{table_VD[0].nbytes}").ravel()
    _, firsts, places_V = np.unique(rows, return_index=True, return_inverse=True)
    if len(firsts) < len(rows):
        table_VD, ids = table_VD[firsts], graph.constant(places_V.astype(np.int32), f"{name}.rows")[ids]
    values, scales = _stored(graph, table_VD, name)
    return values[ids].cast(np.float32) * scales[ids]


def _stored(graph: Graph, weight: Array, name: str) -> tuple[Value, Value]:
    values, scales = _rounded(weight, _PEAK)
    return graph.constant(values, f"{name}.values"), graph.constant(scales, f"{name}.scales")


def _is_large(name: str, weight: Array) -> bool:
    is_matrix = weight.dtype == np.float32 and weight.ndim > 1 and weight.shape[-1] >= _SHORTEST_ROW
    return is_matrix and weight.size >= _FEWEST_STORED and ".head." not in name


def quantised(traced: GraphProto, known: Mapping[str, Parts], bits: int) -> GraphProto:
    """Return the graph with `bits` for each weight of its layers. `known` has those that the model keeps in int8."""
    graph, weights = Graph("addnorm/int8"), {one.name: numpy_helper.to_array(one) for one in traced.initializer}
    large = {name for name, weight in weights.items() if _is_large(name, weight)}
    graph.adopt([], (one for one in traced.initializer if one.name not in large))
    for name in sorted(large):  # Those that no node goes on to read as a whole are left out in the end.
        values, scales = _stored(graph, weights[name], f"{name}.whole")
        graph.adopt([helper.make_node("Identity", [(values.cast(np.float32) * scales).name], [name])])
    whole = {name for node in traced.node for name in node.input[node.op_type == "Gather" :]}
    for node in traced.node:
        first, second = [*node.input, "", ""][:2]
        if node.op_type in ("Gemm", "MatMul") and second in weights and _IN_LAYER.search(second):
            new = _product(graph, node, weights[second], known.get(second), bits)
        elif first in large - whole and not any(one.i for one in node.attribute):
            new = _embedded(graph, weights[first], first, Value(graph, second))
        else:
            graph.adopt([node])
            continue
        graph.adopt([helper.make_node("Identity", [new.name], node.output)])
    return graph.part(traced.input, traced.output)
