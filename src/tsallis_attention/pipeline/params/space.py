"""A search space: each setting is a range, a list of choices or a fixed value."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from tsallis_attention.pipeline.params.fields import AnyCase, Integer, KeyedError, Real, Section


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


if TYPE_CHECKING:
    type Setting[T] = T | list[T] | Range[T]
else:

    class Setting:
        """Not a generic alias, which would leave a pydantic model's T unbound and unchecked."""

        def __class_getitem__(cls, kind: Any) -> Any:
            forms = (
                Annotated[kind, Tag("[fixed]")]
                | Annotated[list[kind], Field(min_length=1), Tag("[choices]")]
                | Annotated[Range[kind], Tag("[range]")]
            )
            return Annotated[forms, Discriminator(_form)]


# By a setting's name: a Range, a list of two or more choices, or the value itself.
Dimensions = dict[str, Any]


class Space(Section):
    lr: Setting[Annotated[Real, Field(gt=0)]] | None = None
    batch_size: Setting[Annotated[Integer, Field(ge=1)]] | None = None
    weight_decay: Setting[Annotated[Real, Field(ge=0)]] | None = None
    dropout: Setting[Annotated[Real, Field(ge=0, lt=1)]] | None = None
    tsallis_q: Setting[Annotated[Real, Field(gt=0)]] | None = None
    entropy_target: Setting[Annotated[Real, Field(ge=0, le=1)]] | None = None
    penalty_weight: Setting[Annotated[Real, Field(ge=0)]] | None = None
    reduction: Setting[Annotated[Literal["global", "layer", "head", "row"], AnyCase]] | None = None
    label_smoothing: Setting[Annotated[Real, Field(ge=0, lt=1)]] | None = None
    qk_norm: Setting[bool] | None = None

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
