"""One entry under `models`: a hybrid, a timm model or a user's factory."""

from typing import Annotated, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from tsallis_attention.models.architecture import Architecture, OwnModel, Stem
from tsallis_attention.pipeline.params.fields import (
    AnyCase,
    Count,
    KeyedError,
    MayBeBare,
    Name,
    Section,
)
from tsallis_attention.pipeline.params.space import Space

SHAPE = ("width", "blocks", "heads")


class Model(Section):
    width: Annotated[Count, Field(le=4096)] | None = None
    blocks: Annotated[Count, Field(le=128)] | None = None
    heads: Count | None = None
    stem: Annotated[Stem, AnyCase] = "pool"
    timm: Annotated[str, Field(min_length=1)] | None = None
    factory: str | None = None
    options: Annotated[dict[str, JsonValue], MayBeBare] = Field(default_factory=dict)
    arms: Annotated[dict[Name, Space], MayBeBare] = Field(default_factory=dict)

    @property
    def is_hybrid(self) -> bool:
        return not (self.timm or self.factory)

    @property
    def architecture(self) -> Architecture | OwnModel:
        """A user's own model has no version here: see `own_models.versioned`."""
        if name := self.timm or self.factory:
            return OwnModel(
                source="timm" if self.timm else "factory", name=name, options=self.options
            )
        return Architecture(**{key: getattr(self, key) for key in (*SHAPE, "stem")})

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
        if self.timm and self.factory:
            raise KeyedError("factory", "cannot stand beside timm")
        if not self.is_hybrid:
            for key in sorted(self.model_fields_set.intersection((*SHAPE, "stem"))):
                raise KeyedError(key, "is for the hybrid; your own model's go under options")
            return self
        if self.options:
            raise KeyedError("options", "is for a model with a timm or factory key")
        for key in SHAPE:
            if getattr(self, key) is None:
                raise KeyedError(key, "is missing")
        try:
            _ = self.architecture
        except ValueError as error:
            raise KeyedError(*str(error).split(" ", 1)) from error
        return self
