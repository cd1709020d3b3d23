"""The matrices of BERT's layers in int8. Activations are scaled afresh for every pass."""

import logging
from pathlib import Path

import onnx
from onnxruntime.quantization import QuantType, quantize_dynamic


def write_int8(source: Path, out: Path) -> None:
    """Weights take 7 bits, with a scale for each output: with 8, sums saturate on an x86 CPU without VNNI."""
    model = onnx.load(source)
    del model.graph.value_info[:]  # The quantiser transposes the weights, but not what is noted here of their shapes.
    products = [node for node in model.graph.node if node.op_type in ("Gemm", "MatMul")]
    chosen = [node.name for node in products if ".encoder.layers." in node.input[1]]
    before = logging.root.manager.disable, logging.root.handlers[:]
    logging.disable(logging.WARNING)  # It advises, through the root logger, on steps that this graph does not need.
    try:
        quantize_dynamic(
            model,
            out,
            op_types_to_quantize=["MatMul"],
            nodes_to_quantize=[*chosen, *(f"{name}_MatMul" for name in chosen)],
            per_channel=True,
            reduce_range=True,
            weight_type=QuantType.QInt8,
        )
    finally:
        logging.disable(before[0])
        logging.root.handlers[:] = before[1]
