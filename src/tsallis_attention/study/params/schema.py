"""The sections of params.yaml, and the rules that span them."""

from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, TypeAdapter, model_validator

from tsallis_attention.study.common.layout import Arm
from tsallis_attention.study.params.data import Data
from tsallis_attention.study.params.fields import (
    AnyCase,
    Count,
    ImportPath,
    Integer,
    KeyedError,
    Name,
    Real,
    Section,
    section_of,
    suggestion,
)
from tsallis_attention.study.params.model import Model
from tsallis_attention.study.params.space import Dimensions, Range, Space, ends, largest, searched
from tsallis_attention.study.train.metrics import METRICS, Metric
from tsallis_attention.study.train.regularisers import REGULARISERS
from tsallis_attention.study.train.regularisers.tsallis import BAND
from tsallis_attention.study.train.settings import OPTION, Hyperparameters, Precision, Recipe

MAX_RUNS = 10_000
# Keys of summary.json that stand beside the models' names.
RESERVED_NAMES = ("format", "protocol")
# Ends the name of the control that a user's regulariser gets, whose folders so lie in its own.
ITS_CONTROL = "/control"

RunCount = Annotated[Count, Field(le=MAX_RUNS)]


class Variant(Section):
    inherits: Name | None = None
    regulariser: ImportPath | None = None
    space: Space = Field(default_factory=Space)

    def dimensions(self) -> Dimensions:
        named = {} if self.regulariser is None else {"regulariser": self.regulariser}
        return self.space.dimensions() | named


_Recipe: Any = section_of(Recipe)


class Training(_Recipe):
    precision: Annotated[Literal["auto", Precision], AnyCase] = "auto"
    compile: bool = False
    threads: Annotated[Count, Field(le=1024)] = 1

    @cached_property
    def recipe(self) -> Recipe:
        return TypeAdapter(Recipe).validate_python(self.model_dump())


class Search(Section):
    trials: RunCount
    startup_trials: Count = 20
    paired: bool = False
    parallel: Count = 1
    pruning: Annotated[Literal["none", "median"], AnyCase] = "none"
    pruning_warmup: Count = 3
    seed: Annotated[Integer, Field(ge=0, lt=2**31)] = 0
    space: Space = Field(default_factory=Space)


class Reseed(Section):
    seeds: RunCount


class Statistics(Section):
    reference: Name = "baseline"
    pairs: list[tuple[Name, Name]] = Field(default_factory=list)
    alpha: Annotated[Real, Field(gt=0, lt=1)] = 0.05
    gain: Annotated[Real, Field(gt=0, lt=1)] = 0.01
    margin: Annotated[Real, Field(gt=0, lt=1)] | None = None  # `gain`, if it is not given
    power: Annotated[Real, Field(ge=0.5, lt=1)] = 0.8


class Params(Section):
    data: Data
    models: Annotated[dict[Name, Model], Field(min_length=1)]
    variants: Annotated[dict[Name, Variant], Field(min_length=1)]
    training: Training
    search: Search
    reseed: Reseed
    statistics: Statistics

    @cached_property
    def every_variant(self) -> dict[str, Variant]:
        """Those in the file, and the controls that come unasked."""
        tunes = bool(searched(self.search.space.dimensions()))
        every = dict(self.variants)
        for name, variant in self.variants.items():
            # Otherwise its other settings are those of a variant that is there already.
            differs = variant.space.model_fields_set - {*(variant.space.model_extra or {})}
            if variant.regulariser and (differs or (tunes and not variant.inherits)):
                off = Variant.model_construct(inherits=name, regulariser="", space=Space())
                every[name + ITS_CONTROL] = off
        return every

    @property
    def matrix(self) -> list[Arm]:
        """What dvc.yaml makes stages of. Sorted, since DVC ignores the order in params.yaml."""
        return sorted(Arm(model, variant) for model in self.models for variant in self.variants)

    @property
    def arms(self) -> list[Arm]:
        """Those that train."""
        return [arm for stage in self.matrix for arm in self.arms_of(stage)]

    def arms_of(self, stage: Arm) -> list[Arm]:
        """An arm with its own control, or none if it needs attention that its model lacks."""
        weights = (self.space(each).get("penalty_weight", 0) for each in self.lineage(stage))
        if not self.models[stage.model].attention and any(map(largest, weights)):
            return []
        control = Arm(stage.model, stage.variant + ITS_CONTROL)
        return [stage, control] if control.variant in self.every_variant else [stage]

    @property
    def metric(self) -> Metric:
        return METRICS[self.training.metric]

    @property
    def tuned_arms(self) -> list[Arm]:
        """Those that inherit from no other."""
        return [arm for arm in self.arms if not self.parent(arm)]

    def parent(self, arm: Arm) -> Arm | None:
        """The arm whose tuned settings this one takes."""
        inherits = self.every_variant[arm.variant].inherits
        return Arm(arm.model, inherits) if inherits else None

    def space(self, arm: Arm) -> Dimensions:
        """The common space, then the variant's, then the arm's. An heir has only its overrides."""
        layers = [
            None if self.parent(arm) else self.search.space,
            self.every_variant[arm.variant],
            self.models[arm.model].arms.get(arm.variant),
        ]
        return {
            key: value for layer in layers if layer for key, value in layer.dimensions().items()
        }

    def lineage(self, arm: Arm) -> list[Arm]:
        """The arm that is tuned, then its heirs down to this one."""
        line = [arm]
        while parent := self.parent(line[0]):
            if parent in line:
                raise KeyedError(f"variants.{arm.variant}.inherits", "goes round in a circle")
            line.insert(0, parent)
        return line

    def whole_space(self, arm: Arm) -> Dimensions:
        """The arm's own space, over those that it inherits from."""
        return {key: value for each in self.lineage(arm) for key, value in self.space(each).items()}

    def settled(self, arm: Arm, tuned: dict[str, Any]) -> Hyperparameters:
        """The settings tuned for the head of this arm's lineage, with each heir's overrides."""
        for heir in self.lineage(arm)[1:]:
            tuned = tuned | self.space(heir)
        return Hyperparameters.of(tuned)

    def at_largest(self, arm: Arm) -> Hyperparameters:
        """The costliest corner of its space: the largest batch, with dropout and penalty if any."""
        return Hyperparameters.of({k: largest(v) for k, v in self.whole_space(arm).items()})

    def trials(self, arm: Arm) -> int:
        """Of one search. Each fold has its own."""
        return self.search.trials if searched(self.space(arm)) else 0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self._check_names()
        self._check_references()
        for arm in self.matrix:
            self._check_own_keys(arm)
            self._check_space(arm)
        for model in self.models:
            if not self.arms_of(Arm(model, self.statistics.reference)):
                raise KeyedError(
                    f"models.{model}.attention", "is false, and the reference needs it"
                )
        return self

    def _check_names(self) -> None:
        for name in RESERVED_NAMES:
            if name in self.models:
                raise KeyedError(f"models.{name}", "this name is taken in summary.json")
        seen: dict[str, Arm] = {}
        for arm in self.matrix:
            # Folders ignore case on macOS and Windows.
            if (other := seen.setdefault(arm.name.lower(), arm)) != arm:
                key = (
                    f"variants.{arm.variant}" if other.model == arm.model else f"models.{arm.model}"
                )
                raise KeyedError(key, f"{'/'.join(arm)} and {'/'.join(other)} would share a name")

    def _check_references(self) -> None:
        pairs = self.statistics.pairs
        references = [
            *((f"variants.{n}.inherits", v.inherits) for n, v in self.variants.items()),
            *((f"models.{n}.arms.{v}", v) for n, model in self.models.items() for v in model.arms),
            *(("statistics.pairs", name) for pair in pairs for name in pair),
            ("statistics.reference", self.statistics.reference),
        ]
        for key, name in references:
            if name is not None and name not in self.variants:
                hint = suggestion(name, list(self.variants))
                raise KeyedError(key, f"there is no variant {name}; {hint}")
        for first, second in pairs:
            if first == second:
                raise KeyedError("statistics.pairs", f"compares {first} with itself")

    def _check_own_keys(self, arm: Arm) -> None:
        model, regulariser = self.models[arm.model], self.whole_space(arm).get("regulariser")
        layers = {
            "search.space": self.search.space,
            f"variants.{arm.variant}.space": self.variants[arm.variant].space,
            f"models.{arm.model}.arms.{arm.variant}": model.arms.get(arm.variant, Space()),
        }
        for where, space in layers.items():
            for key in space.model_extra or {}:
                if not regulariser or space is self.search.space:
                    raise KeyedError(f"{where}.{key}", Space.unknown(key))
            for key, setting in space.options.items():
                if (
                    isinstance(setting, Range)
                    and key in ("width", "blocks", "heads")
                    and not model.own_kinds
                ):
                    raise KeyedError(f"{where}.{OPTION}{key}", "takes whole numbers: list them")
                for value in ends(setting):
                    try:
                        model.with_options({key: value})
                    except KeyedError as fault:
                        message = f"{fault} (on {arm.model})"
                        raise KeyedError(f"{where}.{OPTION}{fault.key}", message) from None

    def _check_space(self, arm: Arm) -> None:
        own = f"variants.{arm.variant}.space"
        if self.parent(arm):
            for name in searched(self.space(arm)):
                for_arm = self.models[arm.model].arms.get(arm.variant, Space()).dimensions()
                where = f"models.{arm.model}.arms.{arm.variant}" if name in for_arm else own
                raise KeyedError(f"{where}.{name}", "must be one value in a variant that inherits")
        space = self.whole_space(arm)
        for name in ("lr", "batch_size"):
            if name not in space:
                raise KeyedError(f"search.space.{name}", f"is missing, and {arm.name} needs it")
        if space.get("qk_norm") and self.models[arm.model].own_kinds:
            raise KeyedError(
                f"{own}.qk_norm",
                f"works only on the hybrid, and {arm.model} is your own model: remove the variant, "
                f"or set qk_norm to false under models.{arm.model}.arms.{arm.variant}",
            )
        floor, ceiling = (ends(space.get(name, edge)) for edge, name in enumerate(BAND))
        if max(floor) > min(ceiling):
            raise KeyedError(f"{own}.entropy_floor", "must not be able to lie above the ceiling")
        for name in BAND:
            # An heir's band takes the place of the target that it inherits, but not the reverse.
            if name in space and "entropy_target" in self.space(arm):
                raise KeyedError(f"{own}.entropy_target", f"cannot stand beside {name}")
        for each in REGULARISERS:
            for name in each.lacking(space):
                raise KeyedError(f"{own}.{name}", f"is missing from the {each.noun} of {arm.name}")
