"""The code of a user's own models: finding it, and naming it so that an edit retrains its runs."""

import ast
import hashlib
import json
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from importlib.machinery import PathFinder
from importlib.metadata import PackageNotFoundError, packages_distributions, version
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from tsallis_attention.models.architecture import Architecture, OwnModel
from tsallis_attention.pipeline.harness.errors import StudyError
from tsallis_attention.pipeline.params.schema import Params
from tsallis_attention.training.identity import syntax_words

MAX_BYTES = 100 * 10**6
LIBRARIES = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]


class Code(NamedTuple):
    """Read once, so that workers run the very bytes that were hashed."""

    files: dict[str, bytes]  # the user's own, by their path from where they are imported
    libraries: dict[str, str]  # the versions of installed ones that they import


def make_importable() -> None:
    """A factory may lie in the study's folder or under its src/. Installed packages come first."""
    for folder in (Path("src"), Path()):
        if (entry := str(folder.resolve())) not in sys.path:
            sys.path.append(entry)


def versioned(params: Params, model: str) -> Architecture | OwnModel:
    architecture = params.models[model].architecture
    if isinstance(architecture, Architecture):
        return architecture
    files, libraries = _code(params, model)
    contents = {name: _fingerprint(name, content) for name, content in files.items()}
    parts = [f"{name} {release}" for name, release in sorted(libraries.items())]
    if contents:
        parts.append(hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest()[:16])
    return replace(architecture, version=", ".join(parts))


def stamp(params: Params) -> str | None:
    """None for a study with only hybrid models."""
    every = {name: versioned(params, name) for name in sorted(params.models)}
    own = [f"{name}: {each.version}" for name, each in every.items() if isinstance(each, OwnModel)]
    return "; ".join(own) or None


def copy_code(params: Params, model: str, folder: Path) -> None:
    """Put a model's files where workers import from."""
    for name, content in _code(params, model).files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _code(params: Params, model: str) -> Code:
    entry = params.models[model]
    if entry.is_hybrid:
        return Code({}, {})
    top = (entry.factory or "timm").replace(":", ".").partition(".")[0]
    make_importable()
    if find_spec(top) is None:
        advice = (
            "needs timm: pip install timm"
            if entry.timm
            else f"there is no {top}.py or {top}/ in the study's folder or its src/, nor installed"
        )
        raise StudyError(
            f"params.yaml: models.{model}.{'timm' if entry.timm else 'factory'}: {advice}"
        )
    return _gather(top, Path.cwd())


@cache
def _gather(top: str, study: Path) -> Code:
    """A top-level module or package, and all that its import statements reach."""
    code, waiting, seen = Code({}, {}), [top], {"tsallis_attention", "torch", "__main__"}
    while waiting:
        name = waiting.pop()
        if name in seen or name in sys.stdlib_module_names:
            continue
        seen.add(name)
        for place in _places(name):
            if any(map(place.is_relative_to, LIBRARIES)) or "site-packages" in place.parts:
                code.libraries[name] = _release(name)
                continue
            for file in _files(place):
                relative = file.relative_to(place.parent).as_posix()
                code.files[relative] = content = file.read_bytes()
                if file.suffix == ".py":
                    waiting += _imports(_parse(relative, content))
    return code


def _places(name: str) -> list[Path]:
    spec = PathFinder.find_spec(name) or find_spec(name)
    if spec is None:
        return []
    return [
        Path(place) for place in spec.submodule_search_locations or [spec.origin or ""] if place
    ]


def _files(place: Path) -> list[Path]:
    files = [
        file
        for file in (sorted(place.rglob("*")) if place.is_dir() else [place])
        if file.is_file()
        and not any(
            part.startswith((".", "__pyc")) for part in file.relative_to(place.parent).parts
        )
    ]
    if sum(file.stat().st_size for file in files) > MAX_BYTES:
        raise StudyError(
            f"{place} is copied to each worker, and is over the limit of {MAX_BYTES // 10**6} MB: "
            "keep large files outside it"
        )
    return files


def _release(module: str) -> str:
    try:
        release = version(module)
    except PackageNotFoundError:  # as for PIL, whose distribution is Pillow
        release = " ".join(map(version, packages_distributions().get(module, [])))
    return release.partition("+")[0]  # builds for different accelerators differ after the sign


@cache
def _fingerprint(name: str, content: bytes) -> str:
    """Comments and docstrings do not count."""
    if name.endswith(".py"):
        content = json.dumps(list(syntax_words(_parse(name, content)))).encode()
    return hashlib.sha256(content).hexdigest()


def _parse(name: str, content: bytes) -> ast.Module:
    try:
        return ast.parse(content)
    except SyntaxError as error:
        raise StudyError(f"{name}, line {error.lineno}: {error.msg}") from None


def _imports(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
