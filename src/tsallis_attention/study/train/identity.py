"""Which code a run executes: what of it decides the run's key, and its true name for the record.

`sealed.json` names the golden curves that this release gives, and has a hash of each of its files.
Only `make golden` writes it. Sealed code is keyed by the name of its curves, so an upgrade that
computes the same reuses runs. A file that differs from the seal is a user's edit, and enters the
key of each run that executes it.
"""

import ast
import hashlib
import json
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from pathlib import Path

from tsallis_attention.study.common.files import is_leftover
from tsallis_attention.study.common.layout import PACKAGE
from tsallis_attention.study.models.architecture import Architecture
from tsallis_attention.study.train.record import Origin
from tsallis_attention.study.train.regularisers import REGULARISERS
from tsallis_attention.study.train.settings import RunSettings

SEAL = Path(__file__).with_name("sealed.json")
TRAINER = ("library", "study/common/packed.py", "study/models", "study/train")
BUNDLED = "_project"  # a wheel's copy of files from outside the package


def current_origin(data: str, settings: RunSettings | None = None) -> Origin:
    """With no settings, what all runs here have in common."""
    # Builds of one release for different accelerators differ only after the plus sign.
    return Origin(data=data, code=code_key(settings), torch=version("torch").partition("+")[0])


def code_key(settings: RunSettings | None = None) -> str:
    """The name of the golden curves, and after a plus sign any edits that this run executes."""
    results, edits = _edits()
    edits = {name: each for name, each in edits.items() if settings and executes(settings, name)}
    return f"{results}+{short_hash(json.dumps(edits).encode())}" if edits else results


def executes(settings: RunSettings, file: str) -> bool:
    """Whether this run may execute a file of the trainer. A test holds it to what really runs."""
    model, on = settings.architecture, settings.hyperparameters.regularisers
    hybrid = isinstance(model, Architecture)
    # A user's code may import anything of ours.
    users = bool(settings.hyperparameters.regulariser)
    factory = users or getattr(model, "source", None) == "factory"
    needs = {
        "library/attach/": not hybrid or users,
        "library/ops/cpu/": settings.numerics.device == "cpu",
        "library/ops/kernels/": settings.numerics.device == "cuda",
        "library/penalty.py": bool(on) or factory,
        "library/reduction.py": bool(on) or factory,
        "study/models/own.py": not hybrid,
        "study/models/pretrained.py": settings.is_pretrained,
        "study/models/tuning.py": settings.is_pretrained,
        "study/train/features.py": settings.is_pretrained,
        "study/train/holdings.py": users,
        "study/models/hybrid.py": hybrid or factory,
        "study/models/fused_norm.py": (hybrid and settings.numerics.compile) or factory,
    }
    for each in REGULARISERS:
        needs[f"study/train/regularisers/{each.__module__.rpartition('.')[2]}.py"] = each in on
    return all(needed for start, needed in needs.items() if file.startswith(start))


def trainer_files() -> dict[str, bytes]:
    places = [PACKAGE / name for name in TRAINER]
    files = sorted(file for place in places for file in (place, *place.rglob("[!.]*.py")))
    return {f.relative_to(PACKAGE).as_posix(): f.read_bytes() for f in files if f.is_file()}


@cache
def _edits() -> tuple[str, dict[str, str]]:
    """As they were when first asked. Comments, docstrings and layout are no edits."""
    seal, edits = json.loads(SEAL.read_bytes()), {}
    for name, content in trainer_files().items():
        as_text, as_syntax = seal["files"].get(name, " ").split(" ")
        if short_hash(content) != as_text and (syntax := syntax_hash(content)[:16]) != as_syntax:
            edits[name] = syntax
    return seal["results"], edits


@cache
def source_id(path: Path = PACKAGE) -> str:
    """Git's own name for the package's folder, which `git log --find-object` finds."""
    if path.is_file():
        return git_id(path.read_bytes())
    entries = [e for e in path.iterdir() if not is_leftover(e.name) and e.name != BUNDLED]
    tree = b"".join(
        b"%b %b\0" % (b"40000" if entry.is_dir() else b"100644", entry.name.encode())
        + bytes.fromhex(source_id(entry))
        for entry in sorted(entries, key=lambda entry: entry.name + "/" * entry.is_dir())
        if source_id(entry) != git_id(b"", b"tree")  # git keeps no empty folder
    )
    return git_id(tree, b"tree")


def git_id(content: bytes, kind: bytes = b"blob") -> str:
    named = b"%b %d\0%b" % (kind, len(content), content)
    return hashlib.sha1(named, usedforsecurity=False).hexdigest()


def short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def syntax_hash(source: bytes) -> str:
    return hashlib.sha256(json.dumps(list(syntax_words(ast.parse(source)))).encode()).hexdigest()


def syntax_words(node: object) -> Iterator[str]:
    """A syntax tree in words. Unlike `ast.dump`, it omits the empty fields that new Pythons add."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    if isinstance(node, ast.JoinedStr):  # early releases of 3.12 pad f-strings with empty parts
        node = ast.JoinedStr([part for part in node.values if getattr(part, "value", None) != ""])
    if isinstance(node, ast.AST):
        yield type(node).__name__
        for name, field in ast.iter_fields(node):
            if name == "is_lazy" and not field:  # Python 3.15 gives every import this field
                continue
            if words := list(syntax_words(field)):
                yield from (name, *words)
        yield "end"
    elif isinstance(node, list):
        for item in node:
            yield from syntax_words(item) if item is not None else ["None"]
    elif node is not None:
        yield repr(node)
