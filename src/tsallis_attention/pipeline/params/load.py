"""Read params.yaml. Any fault becomes one line that names its key."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.error import MarkedYAMLError

from tsallis_attention.pipeline.harness.errors import StudyError
from tsallis_attention.pipeline.harness.layout import PARAMS
from tsallis_attention.pipeline.params.fields import KeyedError
from tsallis_attention.pipeline.params.schema import Params


def load_params(path: Path = PARAMS) -> Params:
    return validate(read_tree(path))


def read_tree(path: Path = PARAMS) -> Any:
    """Parse as DVC does, by YAML 1.2. PyYAML would read `5e-5` as a string."""
    try:
        return YAML(typ="safe").load(path.read_bytes())
    except FileNotFoundError:
        raise StudyError(
            f"there is no {path} here: run this in the study's folder (`tsallis init` makes one)"
        ) from None
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        raise StudyError(f"{path}, line {line}: {_one_line(error.problem)}") from None
    except YAMLError as error:
        raise StudyError(f"{path} is not UTF-8 text: {_one_line(error)}") from None


def validate(tree: Any) -> Params:
    try:
        return Params.model_validate(tree)
    except ValidationError as failure:
        raise StudyError(f"{PARAMS}: {explain(failure)}") from None


def explain(failure: ValidationError) -> str:
    """The first fault, after its key."""
    fault = failure.errors()[0]
    # Pydantic marks the parts of a location that are not keys with brackets.
    keys = [str(part) for part in fault["loc"] if not str(part).startswith("[")]
    if cause := fault.get("ctx", {}).get("error"):
        keys += [cause.key] if isinstance(cause, KeyedError) else []
        message = str(cause)
    elif fault["type"] == "missing":
        message = "is missing"
    else:
        message = fault["msg"].removeprefix("Input ").split(", unable to")[0]
        message = f"{message.replace(' after validation, not 0', '')}, not {fault['input']!r}"
    return _one_line(f"{'.'.join(keys) or 'the file'}: {message}")


def _one_line(text: object) -> str:
    return " ".join(str(text).split())
