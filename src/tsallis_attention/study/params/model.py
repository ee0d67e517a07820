"""One entry under `models`: a hybrid, a timm model or a user's factory."""

from typing import Annotated, Any, Self

from pydantic import Field, JsonValue, create_model, field_validator, model_validator

from tsallis_attention.study.models.architecture import OWN_KINDS, Architecture, OwnModel
from tsallis_attention.study.params.fields import (
    KeyedError,
    MayBeBare,
    Name,
    section_of,
)
from tsallis_attention.study.params.space import Space

_Shape: Any = section_of(Architecture, all_optional=True)
_OWN: Any = dict.fromkeys(OWN_KINDS, (Annotated[str, Field(min_length=1)] | None, None))
_AnyKind: Any = create_model("AnyKind", __base__=_Shape, **_OWN)


class Model(_AnyKind):
    options: Annotated[dict[str, JsonValue], MayBeBare] = Field(default_factory=dict)
    arms: Annotated[dict[Name, Space], MayBeBare] = Field(default_factory=dict)

    @property
    def own_kinds(self) -> list[str]:
        """One at most, and none for a hybrid."""
        return [kind for kind in OWN_KINDS if getattr(self, kind)]

    @property
    def architecture(self) -> Architecture | OwnModel:
        """A user's own model has no version here: see `own_code.versioned`."""
        for kind in self.own_kinds:
            return OwnModel(source=kind, name=getattr(self, kind), options=self.options)
        return Architecture(**{key: getattr(self, key) for key in _Shape.model_fields})

    @field_validator("factory")
    @classmethod
    def _import_path(cls, path: str) -> str:
        module, _, function = path.rpartition(":" if ":" in path else ".")
        words = f"{module}.{function}".split(".")
        if module.endswith(".py") or function == "py" or not all(map(str.isidentifier, words)):
            raise ValueError(f"should be an import path, such as my_models:build, not {path!r}")
        return f"{module.removeprefix('src.')}:{function}"  # src/ is itself on the path

    @model_validator(mode="after")
    def _of_one_kind(self) -> Self:
        for second in self.own_kinds[1:]:
            raise KeyedError(second, f"cannot stand beside {self.own_kinds[0]}")
        if self.own_kinds:
            for key in sorted(self.model_fields_set.intersection(_Shape.model_fields)):
                raise KeyedError(key, "is for the hybrid; your own model's go under options")
            return self
        if self.options:
            raise KeyedError("options", f"is for a model with a {' or '.join(OWN_KINDS)} key")
        for key in _Shape.model_fields:
            if getattr(self, key) is None:
                raise KeyedError(key, "is missing")
        try:
            _ = self.architecture
        except ValueError as error:
            raise KeyedError(*str(error).split(" ", 1)) from error
        return self
