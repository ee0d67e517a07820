"""The paper's numbers, for the arms that follow its protocol."""

from typing import Any, NamedTuple

from tsallis_attention.study.common.layout import Arm
from tsallis_attention.study.params.load import PRESETS, load_params
from tsallis_attention.study.params.schema import Params


class Published(NamedTuple):
    arm: Arm  # by the paper's names
    mean: float
    std: float
    # Against the baseline.
    difference: float | None = None
    p_value: float | None = None
    cohens_d: float | None = None


TABLE_2 = [
    Published(Arm("small", "baseline"), 0.7031, 0.0121),
    Published(Arm("small", "tsallis"), 0.7410, 0.0088, 0.03789, 6.40e-6, 2.95),
    Published(Arm("large", "baseline"), 0.6845, 0.0089),
    Published(Arm("large", "tsallis"), 0.7261, 0.0102, 0.04163, 5.39e-7, 3.96),
]


def published(params: Params) -> dict[Arm, Published]:
    """An arm follows the paper if it is an arm of the `paper` or `table2` preset, by any name."""
    presets = [load_params(PRESETS[name]) for name in ("paper", "table2")]
    return {
        arm: row
        for arm in params.arms
        for row in TABLE_2
        if any(_protocol(params, arm) == _protocol(preset, row.arm) for preset in presets)
    }


def _protocol(params: Params, arm: Arm) -> list[Any]:
    """What decides an arm's accuracy, less its seeds and what the paper does not specify."""
    search = params.search.model_dump(include={"trials", "startup_trials", "paired", "pruning"})
    return [
        params.data,
        params.models[arm.model].model_dump(exclude={"stem", "arms"}),
        params.training.model_dump(exclude={"precision", "compile", "threads"}),
        {"reduction": "global"} | params.whole_space(arm),
        search if params.trials(arm) else None,
    ]
