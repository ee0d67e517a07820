"""The kinds of value that params.yaml holds."""

import dataclasses
import re
from difflib import get_close_matches
from typing import Annotated, Any, Literal, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, create_model, model_validator


class KeyedError(ValueError):
    """A fault at `key`, a dotted path below the section that found it."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def suggestion(word: str, known: list[str]) -> str:
    close = get_close_matches(word.lower(), known, n=1)
    return f"did you mean {close[0]}?" if close else f"expected one of {', '.join(known)}"


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, fields: Any) -> Any:
        fields = _empty_if_bare(fields)
        if not isinstance(fields, dict):
            raise ValueError(f"should hold the keys {', '.join(cls.model_fields)}, not {fields!r}")
        for key, value in fields.items():
            if key not in cls.model_fields:
                hint = suggestion(str(key), list(cls.model_fields))
                raise KeyedError(str(key), f"unknown key; {hint}")
            if value is None and cls.model_fields[key].default is None:
                raise KeyedError(key, "has no value; give it one, or remove the line")
        return fields


def _empty_if_bare(value: Any) -> Any:
    """`baseline:` with nothing under it is an empty section."""
    return {} if value is None else value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"should be a number, not {str(value).lower()}")
    return value


def _plain_name(name: Any) -> Any:
    # A name becomes a folder, a stage and a dotted params key.
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
        raise ValueError(
            "a name starts with a letter, and holds up to 64 of a-z, A-Z, 0-9, _ and -"
        )
    return name


AnyCase = BeforeValidator(lambda word: word.lower() if isinstance(word, str) else word)
MayBeBare = BeforeValidator(_empty_if_bare)
Integer = Annotated[int, BeforeValidator(_not_boolean)]
Count = Annotated[Integer, Field(ge=1)]
Real = Annotated[float, BeforeValidator(_not_boolean)]
Name = Annotated[str, BeforeValidator(_plain_name)]


def kind_of(setting: dataclasses.Field[Any]) -> Any:
    """A setting's type as params.yaml takes it, within the limits in its metadata."""
    kind: Any = setting.type
    if dataclasses.is_dataclass(kind):
        return section_of(kind)
    if get_origin(kind) is Literal:
        return Annotated[kind, AnyCase]
    return Annotated[{int: Integer, float: Real}.get(kind, kind), Field(**setting.metadata)]


def section_of(settings: Any, all_optional: bool = False) -> Any:
    """A section with a key for each field of this dataclass."""
    keys: dict[str, Any] = {}
    for setting in dataclasses.fields(settings):
        kind, default = kind_of(setting), setting.default
        if default is dataclasses.MISSING:
            keys[setting.name] = (kind | None, None) if all_optional else kind
        else:
            keys[setting.name] = (kind, kind() if dataclasses.is_dataclass(default) else default)
    return create_model(settings.__name__, __base__=Section, **keys)
