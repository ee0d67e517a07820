import pytest
import torch
from attach.support import DEVICE

from tsallis_attention.bench import attached
from tsallis_attention.bench.measure import Timing


@pytest.mark.parametrize("build", [attached.vit_tiny, attached.small_gpt2])
def test_the_ways_that_are_compared_compute_the_same_penalty(build, monkeypatch):
    monkeypatch.setattr(attached, "TOKENS", 16)
    steps = attached.training_steps(build(1, DEVICE), DEVICE, torch.float32)
    loss = {way: step().item() for way, step in steps.items()}
    assert loss["exact"] - loss["bare"] > 0.1
    assert loss["guard"] == loss["bare"]
    assert loss["exact"] == pytest.approx(loss["materialised"], abs=1e-3)


def test_the_overhead_is_given_for_each_layer(monkeypatch):
    def timed(steps, *_):
        return {way: Timing(0.012 if way == "bare" else 0.036, 0) for way in steps}

    monkeypatch.setattr(attached, "time_side_by_side", timed)
    row = attached.overhead_row(DEVICE, torch.float32, 1)
    assert (row["a bare layer, ms"], row["guard, ms"], row["exact, ms"]) == ("1", "2", "2")
