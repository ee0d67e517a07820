"""A search space: each setting is a range, a list of choices or a fixed value."""

import math
from dataclasses import fields
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    create_model,
    model_validator,
)

from tsallis_attention.study.params.fields import (
    KeyedError,
    MayBeBare,
    Real,
    Section,
    kind_of,
)
from tsallis_attention.study.train.settings import OPTION, Hyperparameters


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


def _any_form(kind: Any, ranged: Any = None) -> Any:
    ends: Any = ranged or kind
    forms: Any = (
        Annotated[kind, Tag("[fixed]")]
        | Annotated[list[kind], Field(min_length=1), Tag("[choices]")]
        | Annotated[Range[ends], Tag("[range]")]
    )
    return Annotated[forms, Discriminator(_form)]


def _plain(value: Any) -> Any:
    if not isinstance(value, int | float | str) or value in (math.inf, -math.inf) or value != value:
        raise ValueError(f"should be a finite number, a word, true or false, not {value!r}")
    return value


# Only a user's code knows its type. A range is of real numbers, as `{low: 0, high: 1}` is meant.
_Untyped: Any = _any_form(Annotated[Any, AfterValidator(_plain)], Real)
_KEYS: Any = {
    setting.name: (_any_form(kind_of(setting)) | None, None)
    for setting in fields(Hyperparameters)
    if not setting.name.startswith(("options", "regulariser"))
}
_Settings: Any = create_model("Settings", __base__=Section, **_KEYS)

# By a setting's name: a Range, a list of two or more choices, or the value itself.
Dimensions = dict[str, Any]


class Space(_Settings):
    """Further keys are a user's regulariser's. `Params` refuses them where there is none."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, _Untyped]

    options: Annotated[dict[str, _Untyped], MayBeBare] = Field(default_factory=dict)

    def dimensions(self) -> Dimensions:
        settings = dict(self) | {OPTION + name: each for name, each in self.options.items()}
        del settings["options"]
        return {name: _simplest(each) for name, each in settings.items() if each is not None}

    @model_validator(mode="after")
    def _no_regulariser(self) -> Self:
        for key in ("regulariser", "regulariser_settings"):
            if key in (self.model_extra or {}):
                raise KeyedError(key, "does not go in a space: put regulariser beside it")
        return self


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


def quantile(setting: Range[Any] | list[Any], share: float) -> Any:
    """The value that lies `share` of the way through a range or a list, for 0 <= share < 1."""
    if isinstance(setting, list):
        return setting[int(share * len(setting))]
    whole = isinstance(setting.low, int)
    # Each whole number owns the unit around it, so the ends are as likely as their neighbours.
    low, high = setting.low - whole / 2, setting.high + whole / 2
    value = low * (high / low) ** share if setting.log else low + (high - low) * share
    return min(max(round(value) if whole else value, setting.low), setting.high)


def largest(setting: Any) -> Any:
    if isinstance(setting, Range):
        return setting.high
    if isinstance(setting, list):
        return max(setting, key=lambda choice: (isinstance(choice, str), choice))
    return setting


def ends(setting: Any) -> list[Any]:
    """The values that must all be valid for every value to be so."""
    if isinstance(setting, Range):
        return [setting.low, setting.high]
    return setting if isinstance(setting, list) else [setting]


def allows(setting: Any, value: Any) -> bool:
    if isinstance(setting, Range):
        return isinstance(value, int | float) and setting.low <= value <= setting.high
    return value in setting if isinstance(setting, list) else value == setting
