"""`tsallis check`."""

from tsallis_attention.pipeline import own_models
from tsallis_attention.pipeline.harness.layout import PARAMS
from tsallis_attention.pipeline.params.load import load_params


def main() -> None:
    params = load_params()
    own_models.stamp(params)  # finds their code, or says what is missing
    arms = params.arms
    trials, seeds = sum(map(params.trials, arms)), len(arms) * params.reseed.seeds
    print(f"{PARAMS} is valid: {len(arms)} arms, with {trials} trials and {seeds} seeds in all.")
