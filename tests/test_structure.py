"""Rules of the source that import-linter cannot check."""

import ast
import subprocess
import sys
from pathlib import Path

import addnorm
from addnorm.methods.base import Method
from addnorm.methods.neural.spec import NetworkSpec, Preprocessor
from addnorm.methods.predictor import Predictor
from addnorm.methods.registry import METHODS, method_of
from addnorm.model.inference import Inference
from addnorm.tasks import TASKS
from addnorm.tasks.base.task import Task
from addnorm.tasks.problem.base import Problem

SOURCE = Path(addnorm.__file__).parent
TREES = {path.relative_to(SOURCE): ast.parse(path.read_bytes()) for path in SOURCE.rglob("*.py")}


def test_no_code_outside_tasks_compares_or_looks_up_the_name_of_a_task():
    found = [
        f"{path}:{node.lineno}"
        for path, tree in TREES.items()
        if not {"tasks", "migrations", "__init__.py"} & set(path.parts)  # `addnorm.pretrain` is also a function.
        for node in ast.walk(tree)
        if isinstance(node, ast.Compare | ast.MatchValue | ast.Subscript | ast.Dict)
        and any(isinstance(part, ast.Constant) and part.value in TASKS for part in ast.walk(node))
    ]
    assert found == []


def family(root):
    return {root.__name__}.union(*map(family, root.__subclasses__()))


def names_in_type_test(node):
    match node:
        case ast.Call(func=ast.Name(id="isinstance" | "issubclass"), args=[_, classes]):
            return {part.id for part in ast.walk(classes) if isinstance(part, ast.Name)}
        case ast.MatchClass(cls=ast.Name(id=name)):
            return {name}
        case ast.Compare(ops=[ast.Is() | ast.IsNot() | ast.In() | ast.NotIn()], comparators=[classes]):
            return {part.id for part in getattr(classes, "elts", [classes]) if isinstance(part, ast.Name)}
    return set()


def test_at_most_twenty_places_test_the_type_of_a_task_a_method_or_a_predictor():
    methods = list(map(method_of, METHODS))
    assert [method.kind for method in methods] == list(METHODS)
    ours = set().union(*map(family, (Task, Problem, Method, Predictor, NetworkSpec, Preprocessor, Inference)))
    assert {method.__name__ for method in methods} < ours
    found = [
        f"{path}:{node.lineno}"
        for path, tree in TREES.items()
        for node in ast.walk(tree)
        if names_in_type_test(node) & ours
    ]
    assert 0 < len(found) <= 20, found


def test_importing_every_method_loads_neither_a_heavy_library_nor_a_module_of_an_old_pickle():
    check = "import sys, addnorm.pipeline.flow, addnorm.methods.registry as r; list(map(r.method_of, r.METHODS));"
    check += "print({'torch', 'scipy', 'sklearn', 'matplotlib', 'sacrebleu', 'addnorm.shapes'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", check], capture_output=True, text=True).stdout == "set()\n"
