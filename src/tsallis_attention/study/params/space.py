"""A search space: each setting is a range, a list of choices or a fixed value."""

from dataclasses import fields
from typing import Annotated, Any, Self

from pydantic import Discriminator, Field, Tag, create_model, model_validator

from tsallis_attention.study.params.fields import (
    KeyedError,
    Section,
    kind_of,
)
from tsallis_attention.study.train.settings import Hyperparameters


class Range[T](Section):
    low: T
    high: T
    log: bool = False

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        low: Any = self.low
        high: Any = self.high
        if isinstance(low, str | bool):
            raise ValueError("has no order, so give a value or a list of choices")
        if low > high:
            raise KeyedError("low", f"{low} is above high, {high}")
        if self.log and low <= 0:
            raise KeyedError("low", "must be above 0 on a logarithmic scale")
        return self


def _form(value: Any) -> str:
    if isinstance(value, dict):
        return "[range]"
    return "[choices]" if isinstance(value, list) else "[fixed]"


def _any_form(kind: Any) -> Any:
    forms = (
        Annotated[kind, Tag("[fixed]")]
        | Annotated[list[kind], Field(min_length=1), Tag("[choices]")]
        | Annotated[Range[kind], Tag("[range]")]
    )
    return Annotated[forms, Discriminator(_form)] | None, None


_KEYS: Any = {setting.name: _any_form(kind_of(setting)) for setting in fields(Hyperparameters)}
_Settings: Any = create_model("Settings", __base__=Section, **_KEYS)

# By a setting's name: a Range, a list of two or more choices, or the value itself.
Dimensions = dict[str, Any]


class Space(_Settings):
    def dimensions(self) -> Dimensions:
        return {name: _simplest(setting) for name, setting in self if setting is not None}


def _simplest(setting: Any) -> Any:
    if isinstance(setting, Range) and setting.low == setting.high:
        return setting.low
    if isinstance(setting, list):
        choices = list(dict.fromkeys(setting))
        return choices if len(choices) > 1 else choices[0]
    return setting


def searched(dimensions: Dimensions) -> Dimensions:
    """The settings that are not fixed, sorted: Optuna's draws depend on their order."""
    return {
        name: setting
        for name, setting in sorted(dimensions.items())
        if isinstance(setting, Range | list)
    }


def largest(setting: Any) -> Any:
    if isinstance(setting, Range):
        return setting.high
    return max(setting) if isinstance(setting, list) else setting


def allows(setting: Any, value: Any) -> bool:
    if isinstance(setting, Range):
        return setting.low <= value <= setting.high
    return value in setting if isinstance(setting, list) else value == setting
