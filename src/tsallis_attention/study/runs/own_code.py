"""A user's model's code and files: finding them, and naming them so that an edit retrains it."""

import ast
import hashlib
import json
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from importlib.machinery import PathFinder
from importlib.metadata import PackageNotFoundError, packages_distributions, version
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tsallis_attention.study.common.errors import StudyError
from tsallis_attention.study.models.architecture import Architecture, OwnModel
from tsallis_attention.study.train.identity import short_hash, syntax_hash

if TYPE_CHECKING:  # a worker may have no pydantic
    from tsallis_attention.study.params.schema import Params

WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".npz")
MAX_BYTES = 100 * 10**6
LIBRARIES = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]


class Code(NamedTuple):
    """Read once, so that workers run the very bytes that were hashed."""

    files: dict[str, bytes]  # the user's own, by their path from where they are imported
    libraries: dict[str, str]  # the versions of installed ones that they import

    @property
    def releases(self) -> list[str]:
        return [f"{name} {release}" for name, release in sorted(self.libraries.items())]

    @property
    def fingerprint(self) -> str:
        contents = {name: _fingerprint(name, content) for name, content in self.files.items()}
        return short_hash(json.dumps(contents, sort_keys=True).encode()) if contents else ""


def make_importable() -> None:
    """A factory may lie in the study's folder or under its src/. Installed packages come first."""
    for folder in (Path("src"), Path()):
        if (entry := str(folder.resolve())) not in sys.path:
            sys.path.append(entry)


def versioned(params: "Params", model: str) -> Architecture | OwnModel:
    architecture = params.models[model].architecture
    if isinstance(architecture, Architecture):
        return architecture
    code = _code(architecture, f"params.yaml: models.{model}.{architecture.source}")
    parts = [*code.releases, *filter(None, [code.fingerprint])]
    return replace(architecture, version=", ".join(parts), files=_named_files(architecture.options))


def stamp(params: "Params") -> str | None:
    """None for a study with only hybrid models."""
    every = {name: versioned(params, name) for name in sorted(params.models)}
    own = [
        " ".join([f"{name}: {each.version}", *each.files.values()])
        for name, each in every.items()
        if isinstance(each, OwnModel)
    ]
    return "; ".join(own) or None


def confirm(architecture: Architecture | OwnModel) -> list[str]:
    """On a worker: check that it has the user's very code and files, and name its libraries."""
    if isinstance(architecture, Architecture):
        return []
    code, here = _code(architecture, architecture.name), _named_files(architecture.options)
    differing = [name for name, digest in architecture.files.items() if here.get(name) != digest]
    if differing or not architecture.version.endswith(code.fingerprint):
        what = differing[0] if differing else f"the code of {architecture.name}"
        raise StudyError(f"on a worker, {what} is missing or is not what the study has")
    return code.releases


def copy_code(architecture: Architecture | OwnModel, folder: Path) -> None:
    """Put a model's code where workers import from."""
    if isinstance(architecture, OwnModel):
        for name, content in _code(architecture, architecture.name).files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)


def _named_files(options: object) -> dict[str, str]:
    """The hash of each file that an option names, alone or in a folder of weights."""
    if isinstance(options, dict | list):
        values = options.values() if isinstance(options, dict) else options
        return {name: digest for each in values for name, digest in _named_files(each).items()}
    # os.path, since a Path raises on text that is too long to be one.
    if not isinstance(options, str) or not os.path.exists(os.path.expanduser(options)):  # noqa: PTH110, PTH111
        return {}
    path = Path(options).expanduser()
    files = {options: path}
    if path.is_dir():
        files = {f"{options}/{file.name}": file for file in sorted(path.glob("[!.]*"))}
        if path.samefile(".") or not any(file.suffix in WEIGHTS for file in files.values()):
            return {}  # a word such as `data`, or a place to write to
    return {
        name: _file_hash(file.resolve(), file.stat().st_ctime_ns)
        for name, file in files.items()
        if file.is_file()
    }


@cache
def _file_hash(file: Path, changed_at: int) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def _code(model: OwnModel, where: str) -> Code:
    factory = model.source == "factory"
    top = re.split("[.:]", model.name)[0] if factory else model.source
    make_importable()
    if find_spec(top) is None:
        absent = f"there is no {top}.py or {top}/ in the study's folder or its src/, nor installed"
        raise StudyError(f"{where}: {absent if factory else f'needs {top}: pip install {top}'}")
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
    return syntax_hash(content) if name.endswith(".py") else hashlib.sha256(content).hexdigest()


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
