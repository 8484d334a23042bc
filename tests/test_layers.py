"""Imports point one way, from the fronts down to the kernels and the data."""

import ast
import graphlib
from importlib.util import resolve_name
from pathlib import Path

import bayeshmm

ROOT = Path(bayeshmm.__file__).parent
LEVELS = {"support": -1, "kernels": 0, "data": 0, "model": 1, "inference": 2, "results": 3}
FRONT = 4


def module_of(path):
    return ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")


FILES = {module_of(path): path for path in ROOT.rglob("*.py")}


def imports(path, nodes):
    """The package's modules that these statements import."""
    package = module_of(path.with_name("__init__.py"))
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in FILES)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            for name in (f"{base}.{alias.name}" for alias in node.names if base in FILES):
                yield name if name in FILES else base


def test_no_layer_imports_one_above_or_beside_it():
    crossings = set()
    for module, path in FILES.items():
        for target in imports(path, ast.walk(ast.parse(path.read_text("utf-8")))):
            crossings.add(tuple(f"{name}.".split(".")[1] for name in (module, target)))
    assert {("model", "data"), ("hmm", "results")} <= crossings
    wrong = [
        (own, other)
        for own, other in crossings
        if own != other and own in LEVELS and LEVELS.get(other, FRONT) >= LEVELS[own]
    ]
    assert not wrong


def test_above_the_kernels_only_the_passes_know_of_lanes_and_windows():
    cutters = {"bayeshmm.kernels.dense.lanes", "bayeshmm.inference.passes.windows"}
    users = {
        module.rpartition(".")[0]
        for module, path in FILES.items()
        if cutters & set(imports(path, ast.walk(ast.parse(path.read_text("utf-8")))))
    }
    assert {x for x in users if ".kernels" not in x} == {"bayeshmm.inference.passes"}


def test_modules_import_each_other_in_no_circle():
    trees = {module: ast.parse(path.read_text("utf-8")) for module, path in FILES.items()}
    graph = {module: set(imports(FILES[module], tree.body)) for module, tree in trees.items()}
    graphlib.TopologicalSorter(graph).prepare()
