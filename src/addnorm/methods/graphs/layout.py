"""Writing a bundle's graphs so that each weight is stored once, inside the file of the whole model.

The network's graph names that file as its external data, and the manifest says where the n-gram model's arrays are.
"""

from collections.abc import Mapping
from pathlib import Path

from onnx import ModelProto, TensorProto
from onnx.external_data_helper import set_external_data

from addnorm.core.arrays import Array
from addnorm.methods.graphs.ngrams import PREFIX
from addnorm.store.bundle import GRAPH, NETWORK, ArrayPlace

_ALIGNMENT = 16
_FEWEST_SHARED_BYTES = 1024  # Shape inference reads small constants, which must therefore not be external.


def _offsets(content: bytes, tensors: list[TensorProto]) -> list[int]:
    """Return where the values of each tensor start in the serialised model."""
    found = [0]
    for tensor in tensors:
        record = tensor.SerializeToString()
        found.append(content.index(record, found[-1]) + record.rindex(tensor.raw_data))
    return found[1:]


def _serialised(model: ModelProto) -> tuple[bytes, dict[str, int]]:
    """Return the model's bytes, and each constant's offset. The description of the one before it aligns a constant."""
    tensors = [tensor for tensor in model.graph.initializer if tensor.HasField("raw_data")]
    for tensor in tensors:
        tensor.doc_string = " "
    while True:  # Padding can lengthen the number that gives a record's size, which moves all that follows.
        offsets, added = _offsets(content := model.SerializeToString(), tensors), 0
        for previous, offset in zip([None, *tensors], offsets, strict=False):
            padding = " " * (-(offset + added) % _ALIGNMENT)
            if previous is None:
                model.graph.name += padding
            else:
                previous.doc_string += padding
            added += len(padding)
        if not added:
            return content, {tensor.name: offset for tensor, offset in zip(tensors, offsets, strict=True)}


def write_graphs(
    path: Path, whole: ModelProto, network: ModelProto | None, ngrams: Mapping[str, Array]
) -> dict[str, ArrayPlace]:
    """Write the graphs into a bundle's folder. Return the places of those n-gram arrays that the whole graph holds."""
    content, offsets = _serialised(whole)
    (path / GRAPH).write_bytes(content)
    if network:
        for tensor in network.graph.initializer:
            if tensor.name in offsets and (length := len(tensor.raw_data)) >= _FEWEST_SHARED_BYTES:
                set_external_data(tensor, GRAPH, offsets[tensor.name], length)
                tensor.ClearField("raw_data")
        (path / NETWORK).write_bytes(network.SerializeToString())
    held = {name: one for name, one in ngrams.items() if PREFIX + name in offsets}
    return {name: ArrayPlace(offsets[PREFIX + name], one.dtype.name, list(one.shape)) for name, one in held.items()}
