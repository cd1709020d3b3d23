"""Writing an ONNX graph as Python expressions.

`graph.Gather(table, rows)` adds a node of that standard operator, and Python's operators on a `Value` add theirs. A
Python int becomes an int64 constant, and a float a float64 one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

OPSET = 20  # The first opset with a GELU operator.
_ML_OPSET, _IR_VERSION = 2, 10
_TO_END = np.iinfo(np.int64).max

Shape = Sequence[int | str | None]  # A name or None stands for any size.


def _type_code(dtype: DTypeLike) -> int:
    return TensorProto.STRING if np.dtype(dtype).kind in "OU" else helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _operator(name: str) -> Callable[[Value, Any], Value]:
    return lambda self, other: self.graph.node(name, self, other)[0]


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor that the graph computes."""

    graph: Graph
    name: str

    __add__, __sub__, __mul__, __matmul__ = map(_operator, ("Add", "Sub", "Mul", "MatMul"))
    __truediv__, __mod__, __and__, __or__ = map(_operator, ("Div", "Mod", "And", "Or"))  # Div truncates integers.
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("Less", "LessOrEqual", "Greater", "GreaterOrEqual"))
    equals = _operator("Equal")

    def __invert__(self) -> Value:
        return self.graph.Not(self)

    def __getitem__(self, rows: Any) -> Value:
        return self.graph.Gather(self, rows)

    def cast(self, dtype: DTypeLike) -> Value:
        return self.graph.Cast(self, to=_type_code(dtype))

    def size(self, axis: int) -> Value:
        return self.graph.Shape(self)[axis]

    def new_axis(self, axis: int = -1) -> Value:
        return self.graph.Unsqueeze(self, [axis])

    def reshape(self, *sizes: Any) -> Value:
        return self.graph.Reshape(self, self.graph.vector(*sizes))

    def slice(self, axis: int, start: Any, stop: Any = _TO_END) -> Value:
        return self.graph.Slice(self, self.graph.vector(start), self.graph.vector(stop), [axis])

    def sum(self, axis: int) -> Value:
        """Return the sums along an axis, which stays with the size 1."""
        return self.graph.ReduceSum(self, [axis])

    def where(self, mask: Value) -> Value:
        """Return the rows at which `mask` is true."""
        return self.graph.Compress(self, mask, axis=0)


class Graph:
    def __init__(self, prefix: str = "addnorm") -> None:
        """`prefix` keeps the names that this graph makes up apart from those of its inputs and of any caller."""
        self._prefix = prefix
        self._nodes: list[NodeProto] = []
        self._inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []
        self._constants: dict[str, TensorProto] = {}
        self._unnamed: dict[bytes, Value] = {}
        self._numbers = count()

    def _new(self) -> Value:
        return Value(self, f"{self._prefix}/{next(self._numbers)}")

    def input(self, name: str, dtype: DTypeLike, shape: Shape) -> Value:
        self._inputs.append(helper.make_tensor_value_info(name, _type_code(dtype), shape))
        return Value(self, name)

    def output(self, name: str, value: Value, dtype: DTypeLike, shape: Shape) -> None:
        self._nodes.append(helper.make_node("Identity", [value.cast(dtype).name], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, _type_code(dtype), shape))

    def constant(self, value: Any, name: str | None = None) -> Value:
        """Return a `Value` as it is, and store anything else. Equal constants without a name are stored once."""
        if isinstance(value, Value):
            return value
        tensor = numpy_helper.from_array(np.asarray(value, order="C"))
        stored = Value(self, name) if name else self._unnamed.setdefault(tensor.SerializeToString(), self._new())
        tensor.name = stored.name
        self._constants[stored.name] = tensor
        return stored

    def node(self, operator: str, *inputs: Any, results: int = 1, **attributes: Any) -> list[Value]:
        outputs, names = [self._new() for _ in range(results)], [self.constant(one).name for one in inputs]
        self._nodes.append(helper.make_node(operator, names, [one.name for one in outputs], **attributes))
        return outputs

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        if not operator[0].isupper():
            raise AttributeError(operator)
        return lambda *inputs, **attributes: self.node(operator, *inputs, **attributes)[0]

    def vector(self, *scalars: Any) -> Value:
        if not any(isinstance(one, Value) for one in scalars):
            return self.constant(scalars)
        return self.Concat(*(self.constant(one).new_axis() for one in scalars), axis=0)

    def full(self, value: Any, *sizes: Any) -> Value:
        return self.Expand(value, self.vector(*sizes))

    def arange(self, stop: Any) -> Value:
        return self.Range(0, stop, 1)

    def has_any(self, mask: Value) -> Value:
        return self.ReduceSum(mask.cast(np.int64), keepdims=0) > 0

    def top(self, values: Value, wanted: Any, *, largest: bool = True) -> list[Value]:
        """Return the `wanted` most extreme values along the last axis, and their indices. Ties go to the earlier."""
        return self.node("TopK", values, self.vector(wanted), largest=int(largest), results=2)

    def find(self, ascending: Value, length: int, values: Value) -> tuple[Value, Value]:
        """Return each value's index among `length` ascending ones, by binary search, and whether it is there."""
        places = self.Expand(0, self.Shape(values))
        for bit in reversed(range((length - 1).bit_length())):
            further = self.Min(places + 2**bit, length - 1)
            places = self.Where(ascending[further] <= values, further, places)
        return places, ascending[places].equals(values)

    def lookup(self, strings: Value, numbers: Mapping[str, int], default: int) -> Value:
        if not numbers:  # The operator needs a key.
            numbers = {"": default}
        table = {"keys_strings": list(numbers), "values_int64s": list(numbers.values()), "default_int64": default}
        return self.LabelEncoder(strings, domain="ai.onnx.ml", **table)

    def _subgraph(self, build: Callable[..., Iterable[Value]], inputs: Sequence[ValueInfoProto]) -> GraphProto:
        outer, self._nodes = self._nodes, []
        outputs = [self.Identity(one) for one in build(*(Value(self, one.name) for one in inputs))]
        nodes, self._nodes = self._nodes, outer
        ends = [helper.make_empty_tensor_value_info(one.name) for one in outputs]
        return helper.make_graph(nodes, self._new().name, inputs, ends)

    def branch(self, condition: Value, then: Callable[[], Value], otherwise: Value) -> Value:
        """Return what `then` computes if `condition` holds. Its nodes run only in that case."""
        first, second = self._subgraph(lambda: [then()], []), self._subgraph(lambda: [otherwise], [])
        return self.If(condition, then_branch=first, else_branch=second)

    def loop(self, most: Value, state: Sequence[Value], step: Callable[..., Iterable[Value]]) -> list[Value]:
        """Return the last state. `step` takes its number and the state, and returns whether to go on and the state."""
        inputs = [helper.make_tensor_value_info(self._new().name, _type_code(one), []) for one in (np.int64, bool)]
        inputs += [helper.make_empty_tensor_value_info(self._new().name) for _ in state]
        body = self._subgraph(lambda number, _, *state: step(number, *state), inputs)
        return self.node("Loop", most, True, *state, body=body, results=len(state))

    def adopt(self, nodes: Iterable[NodeProto], constants: Iterable[TensorProto] = ()) -> None:
        """Add parts of another graph, under their own names."""
        self._nodes += nodes
        self._constants |= {one.name: one for one in constants}

    def call(self, other: GraphProto, feeds: Mapping[str, Value], outputs: Sequence[str]) -> list[Value]:
        """Add those nodes of a graph without subgraphs that compute `outputs`. Its weights keep their names."""
        prefix = self._new().name + "/"
        outer = {name: value.name for name, value in feeds.items()} | {one.name: one.name for one in other.initializer}

        def renamed(names: Iterable[str]) -> list[str]:
            return [name and outer.get(name, prefix + name) for name in names]  # An omitted input has no name.

        for node in _needed(other.node, outputs):
            self._nodes.append(new := helper.make_node(node.op_type, renamed(node.input), renamed(node.output)))
            new.attribute.extend(node.attribute)
        self.adopt([], other.initializer)
        return [Value(self, name) for name in renamed(outputs)]

    def part(self, inputs: Iterable[ValueInfoProto], outputs: Iterable[ValueInfoProto]) -> GraphProto:
        """Return the graph between these ends, without the nodes and constants that no output needs."""
        nodes = _needed(self._nodes, [one.name for one in outputs])
        read = {name for node in nodes for name in _read_by(node)}
        constants = [tensor for name, tensor in self._constants.items() if name in read]
        return helper.make_graph(nodes, "addnorm", list(inputs), list(outputs), constants)

    def model(self, metadata: Mapping[str, str] | None = None) -> ModelProto:
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("ai.onnx.ml", _ML_OPSET)]
        model = helper.make_model(self.part(self._inputs, self._outputs), opset_imports=opsets, ir_version=_IR_VERSION)
        helper.set_model_props(model, dict(metadata or {}))
        return model


def _read_by(node: NodeProto) -> set[str]:
    """Return the names that a node and its subgraphs read."""
    return {*node.input, *(name for one in node.attribute for inner in one.g.node for name in _read_by(inner))}


def _needed(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> list[NodeProto]:
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            wanted |= _read_by(node)
            kept.append(node)
    return kept[::-1]
