"""Naming a run by all that decides its result."""

import ast
import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from pathlib import Path

from tsallis_attention.training.packed import PackedData
from tsallis_attention.training.record import Origin
from tsallis_attention.training.settings import RunSettings

PACKAGE = Path(__file__).parents[1]
TRAINER_FOLDERS = ("models", "penalty", "training")
# From the hash of code that computes the same, to that of the release whose runs it can use.
SAME_RESULTS = Path(__file__).with_name("same_results.json")


@cache
def code_fingerprint() -> str:
    """A hash of the trainer's code as it was when first asked, less comments and docstrings."""
    digest = hashlib.sha256()
    for path in sorted(file for name in TRAINER_FOLDERS for file in (PACKAGE / name).rglob("*.py")):
        words = [path.relative_to(PACKAGE).as_posix(), *syntax_words(ast.parse(path.read_bytes()))]
        digest.update(json.dumps(words).encode())
    return json.loads(SAME_RESULTS.read_bytes()).get(digest.hexdigest(), digest.hexdigest())


def current_origin(data: PackedData) -> Origin:
    # Builds of one release for different accelerators differ only after the plus sign.
    release = version("torch").partition("+")[0]
    return Origin(data=data.fingerprint, code=code_fingerprint(), torch=release)


def run_key(settings: RunSettings, origin: Origin) -> str:
    text = json.dumps([asdict(settings), asdict(origin)], sort_keys=True)
    same_for_1_and_1_0 = json.loads(text, parse_float=_whole_as_int)
    return hashlib.sha256(json.dumps(same_for_1_and_1_0).encode()).hexdigest()[:32]


def _whole_as_int(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


def syntax_words(node: object) -> Iterator[str]:
    """A syntax tree in words. Unlike `ast.dump`, it omits the empty fields that new Pythons add."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    if isinstance(node, ast.JoinedStr):  # early releases of 3.12 pad f-strings with empty parts
        node = ast.JoinedStr([part for part in node.values if getattr(part, "value", None) != ""])
    if isinstance(node, ast.AST):
        yield type(node).__name__
        for name, field in ast.iter_fields(node):
            if words := list(syntax_words(field)):
                yield from (name, *words)
        yield "end"
    elif isinstance(node, list):
        for item in node:
            yield from syntax_words(item) if item is not None else ["None"]
    elif node is not None:
        yield repr(node)
