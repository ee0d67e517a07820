"""Which parts of the package may import which."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src"
LAYERS = ["penalty", "images", "models", "training", "inference", "bench", "pipeline", "cli"]
STAGES = {"scan", "fetch", "optimize", "settle", "reseed", "statistics", "report"}


def module_of(file):
    parts = file.relative_to(SOURCE).with_suffix("").parts
    return parts[:-1] if parts[-1] == "__init__" else parts


@pytest.fixture(scope="module")
def imports():
    """(importer, imported) as paths below the package. Lazy and type-only imports count."""
    files = {module_of(file): file for file in SOURCE.glob("tsallis_attention/**/*.py")}
    pairs = set()
    for importer, file in files.items():
        nodes = ast.walk(ast.parse(file.read_bytes()))
        for node in (node for node in nodes if isinstance(node, ast.ImportFrom)):
            if (home := tuple(node.module.split("."))) in files:
                for name in ((*home, alias.name) for alias in node.names):
                    pairs.add((importer[1:], (name if name in files else home)[1:]))
    assert (("models", "hybrid"), ("models", "stem")) in pairs
    return pairs


def test_a_layer_imports_only_those_before_it(imports):
    for importer, imported in imports:
        if importer and importer[0] != "__main__":
            assert LAYERS.index(imported[0]) <= LAYERS.index(importer[0]), (importer, imported)


def test_stages_do_not_import_each_other(imports):
    for pair in imports:
        assert len(STAGES & {path[1] for path in pair if path[:1] == ("pipeline",)}) < 2, pair


@pytest.mark.parametrize("depth", [2, None], ids=["folders", "files"])
def test_no_imports_go_round_in_a_circle(imports, depth):
    graph = defaultdict(set)
    for importer, imported in imports:
        graph[importer[:depth]] |= {imported[:depth]} - {importer[:depth]}
    assert len(list(TopologicalSorter(graph).static_order())) >= len(graph)  # raises on a circle
