"""Which parts of the package may import which."""

import ast
import re
import sys
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from tsallis_attention.study.runs import own_code

SOURCE = Path(__file__).parents[1] / "src"
# Each may import only those before it.
LAYERS = [
    *("library", "huggingface", "lightning"),
    *(f"study.{name}" for name in ("common", "models", "train", "params", "data", "predict")),
    *(f"study.{name}" for name in ("runs", "stats", "report", "scaffold", "stages")),
    *("bench", "cli", "training", "__main__"),
]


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
    assert (("study", "models", "build"), ("study", "models", "hybrid")) in pairs
    return pairs


def layer_of(path):
    return LAYERS.index(".".join(path[: 2 if path[0] == "study" else 1]))


def test_a_layer_imports_only_those_before_it(imports):
    for importer, imported in imports:
        assert not importer or layer_of(imported) <= layer_of(importer), (importer, imported)


def test_stages_do_not_import_each_other(imports):
    for pair in imports:
        assert not all(path[:2] == ("study", "stages") and path[2:] for path in pair), pair


def test_the_library_imports_only_pytorch():
    found = set()
    for file in SOURCE.glob("tsallis_attention/library/**/*.py"):
        tree = ast.parse(file.read_bytes())
        if file.name == "report.py":  # it alone may draw, and imports matplotlib only to do so
            [plot] = [node for node in ast.walk(tree) if getattr(node, "name", "") == "plot"]
            [for_types] = [node for node in tree.body if isinstance(node, ast.If)]
            assert ast.unparse(for_types.test) == "TYPE_CHECKING"
            for lazy in (plot, for_types):
                assert set(own_code._imports(lazy)) == {"matplotlib"}
                lazy.body = []
        found.update(own_code._imports(tree))
    # Triton comes with PyTorch wherever the kernels run, and llvmlite may be absent.
    assert found - sys.stdlib_module_names == {"llvmlite", "torch", "triton", "tsallis_attention"}


def test_pytorchs_private_names_stand_in_one_module():
    private = re.compile(r"torch[\w.]*\._(?!_)|from torch.* import _|_orig_mod|_raw_saved|kineto")
    files = [file for file in SOURCE.rglob("*.py") if private.search(file.read_text("utf-8"))]
    assert [file.name for file in files] == ["torch_private.py"]


@pytest.mark.parametrize("depth", [3, None], ids=["folders", "files"])
def test_no_imports_go_round_in_a_circle(imports, depth):
    graph = defaultdict(set)
    for importer, imported in imports:
        graph[importer[:depth]] |= {imported[:depth]} - {importer[:depth]}
    assert len(list(TopologicalSorter(graph).static_order())) >= len(graph)  # raises on a circle
