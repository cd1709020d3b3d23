"""What each task does with a model's outputs, as a graph: probabilities, thresholds, costs and the target's scale."""

# B rows, O outputs, C classes

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from addnorm.methods.graphs.builder import Graph, Value
from addnorm.tasks.classify import Classify
from addnorm.tasks.multilabel import Multilabel
from addnorm.tasks.regress import Regress


class Decision(NamedTuple):
    uncertainty: Callable[[Graph, Any, Value], Value]  # Returns (B, 1), as `RowTask.uncertainty`.
    add_outputs: Callable[[Graph, Any, Value], None]


def _class_probabilities(graph: Graph, task: Classify, outputs_BO: Value) -> Value:
    return graph.Softmax(graph.Pad(outputs_BO, [0, 1, 0, 0]) if task.head.outputs == 1 else outputs_BO)


def _class_uncertainty(graph: Graph, task: Classify, outputs_BO: Value) -> Value:
    return graph.Sub(1.0, graph.ReduceMax(_class_probabilities(graph, task, outputs_BO), [1]))


def _add_class(graph: Graph, task: Classify, outputs_BO: Value) -> None:
    p_BC, count, labels = _class_probabilities(graph, task, outputs_BO), len(task.classes), task.labels.to_numpy()
    stakes_BC = p_BC if task.costs is None else p_BC * np.array(task.costs, float)
    if (tree := task.tree) and task.costs is None:
        stakes_BC = p_BC + graph.Gather(graph.MatMul(p_BC, tree.members) > 0.5, tree.parent_C, axis=1).cast(float)
    if task.threshold is not None and task.positive is not None:
        passes_B1 = p_BC.slice(1, task.positive, task.positive + 1) >= float(task.threshold)
        stakes_BC = graph.Where(np.arange(count) == task.positive, graph.Where(passes_B1, np.inf, -1.0), stakes_BC)
    chosen_B1 = graph.ArgMax(stakes_BC, axis=1)
    graph.output("prediction", graph.Gather(labels, chosen_B1.reshape(-1)), labels.dtype, ["rows"])
    graph.output("confidence", graph.GatherElements(p_BC, chosen_B1, axis=1).reshape(-1), float, ["rows"])
    graph.output("probabilities", p_BC, float, ["rows", count])


def _sigmoid(graph: Graph, x: Value) -> Value:
    return graph.Reciprocal(graph.Exp(graph.Neg(x)) + 1.0)


def _label_uncertainty(graph: Graph, task: Multilabel, outputs_BO: Value) -> Value:
    return graph.Sub(1.0, graph.Exp(graph.Log(_sigmoid(graph, graph.Abs(outputs_BO))).sum(1)))


def _add_labels(graph: Graph, task: Multilabel, outputs_BO: Value) -> None:
    p_BC, shape = _sigmoid(graph, outputs_BO), ("rows", len(task.classes))
    graph.output("prediction", p_BC >= np.array(task.thresholds, float), bool, shape)
    graph.output("probabilities", p_BC, float, shape)


def _number_uncertainty(graph: Graph, task: Regress, outputs_B1: Value) -> Value:
    return graph.Expand(1.0, graph.Shape(outputs_B1))


def _add_number(graph: Graph, task: Regress, outputs_B1: Value) -> None:
    numbers_B = outputs_B1.reshape(-1) * float(task.scale) + float(task.centre)
    numbers_B = graph.Max(numbers_B, 0.0) if task.output_activation == "relu" else numbers_B
    graph.output("prediction", numbers_B, float, ["rows"])


DECISIONS = {
    Classify.name: Decision(_class_uncertainty, _add_class),
    Multilabel.name: Decision(_label_uncertainty, _add_labels),
    Regress.name: Decision(_number_uncertainty, _add_number),
}
