"""Dynamic int8 quantisation of the matrices in BERT's encoder layers.

Each token's activations get their own scale. ONNX Runtime's quantiser uses one scale for a whole batch, and BERT's few
huge activations then make a row's prediction depend on the other rows in the batch.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from addnorm.core.arrays import Array

_WEIGHT_PEAK = 63  # 7 bits: with 8, sums saturate on an x86 CPU without VNNI.
_SHARED = {
    "int8.last": np.array([-1]),
    "int8.least": np.float32(1e-20),
    "int8.step": np.float32(1 / 127),
    "int8.zero": np.uint8(128),
}


def _in_int8(node: NodeProto, weight_IO: Array) -> tuple[list[NodeProto], dict[str, Array]]:
    """Return the nodes and constants that replace one MatMul or Gemm node, with or without a bias."""
    (x, _, *bias), (y,) = node.input, node.output
    scale_O = np.abs(weight_IO).max(axis=0).clip(min=1e-20) / _WEIGHT_PEAK
    constants = {f"{y}.weight": np.rint(weight_IO / scale_O).astype(np.int8), f"{y}.scale": scale_O / np.float32(127)}
    make = helper.make_node
    nodes = [
        make("Abs", [x], [f"{y}.size"]),
        make("ReduceMax", [f"{y}.size", "int8.last"], [f"{y}.largest"]),
        make("Max", [f"{y}.largest", "int8.least"], [f"{y}.peak"]),
        make("Div", [x, f"{y}.peak"], [f"{y}.unit"]),
        make("QuantizeLinear", [f"{y}.unit", "int8.step", "int8.zero"], [f"{y}.bytes"]),
        make("MatMulInteger", [f"{y}.bytes", f"{y}.weight", "int8.zero"], [f"{y}.sums"]),
        make("Cast", [f"{y}.sums"], [f"{y}.floats"], to=onnx.TensorProto.FLOAT),
        make("Mul", [f"{y}.floats", f"{y}.scale"], [f"{y}.scaled"]),
        make("Mul", [f"{y}.scaled", f"{y}.peak"], [f"{y}.product"]),
        make("Add" if bias else "Identity", [f"{y}.product", *bias], [y]),
    ]
    return nodes, constants


def write_int8(source: Path, out: Path) -> None:
    graph = (model := onnx.load(source)).graph
    stored, nodes = {tensor.name: tensor for tensor in graph.initializer}, []
    constants = {name: np.asarray(value) for name, value in _SHARED.items()}
    for node in graph.node:
        if node.op_type in ("Gemm", "MatMul") and ".encoder.layers." in node.input[1]:
            weight = numpy_helper.to_array(stored[node.input[1]])
            is_turned = any(one.name == "transB" and one.i for one in node.attribute)
            new_nodes, new_constants = _in_int8(node, weight.T if is_turned else weight)
            nodes += new_nodes
            constants |= new_constants
        else:
            nodes.append(node)
    used = {name for node in nodes for name in node.input}
    tensors = [*stored.values(), *(numpy_helper.from_array(value, name) for name, value in constants.items())]
    smaller = helper.make_graph(nodes, graph.name, graph.input, graph.output, [t for t in tensors if t.name in used])
    onnx.save(helper.make_model(smaller, opset_imports=model.opset_import, ir_version=model.ir_version), out)
