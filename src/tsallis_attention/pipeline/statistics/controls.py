"""Which arm tells a penalty from the settings that were tuned along with it."""

from collections.abc import Mapping
from dataclasses import replace

from tsallis_attention.pipeline.harness.layout import Arm
from tsallis_attention.training.settings import Hyperparameters

CONTROL = "control"


def find_controls(settings: Mapping[Arm, Hyperparameters], reference: str) -> dict[Arm, Arm]:
    """The control of each penalised arm that has one.

    It is the model's arm with the same settings and no penalty, whatever its name. Failing that,
    it is the one named `control`, so that no variant has an easier test than the paper's.
    """
    plain = [arm for arm, values in settings.items() if not values.penalty_weight]
    plain.sort(key=lambda arm: (arm.variant != CONTROL, arm.variant != reference, arm))
    controls = {}
    for arm, values in settings.items():
        if values.penalty_weight and arm.variant != reference:
            own = [other for other in plain if other.model == arm.model]
            found = [other for other in own if differ_only_in_penalty(settings[other], values)]
            if found := found or [other for other in own if other.variant == CONTROL]:
                controls[arm] = found[0]
    return controls


def differ_only_in_penalty(first: Hyperparameters, second: Hyperparameters) -> bool:
    return second == replace(
        first,
        tsallis_q=second.tsallis_q,
        entropy_target=second.entropy_target,
        penalty_weight=second.penalty_weight,
        reduction=second.reduction,
    )
