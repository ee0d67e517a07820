"""A penalty that works, but not as its user would think, says so."""

import pytest
from attach.support import Net, check_step, new_penalty, tokens


def test_a_frozen_layer_in_the_global_mean_is_named():
    model = Net()
    penalty = new_penalty().attach(model)
    model.blocks[0].requires_grad_(False)
    model(tokens())
    with pytest.warns(UserWarning, match=r"\['blocks\.0\.attn'\] is frozen"):
        penalty()


@pytest.mark.filterwarnings("error")
def test_training_that_never_asks_for_the_penalty_is_told_once(monkeypatch):
    model = Net()

    def train(steps):
        for _ in range(steps):
            model(tokens()).sum().backward()

    with pytest.warns(UserWarning, match="never called"), new_penalty().attach(model):
        train(2)
    monkeypatch.setattr("tsallis_attention.library.step.PATIENCE", 2)
    with new_penalty().attach(model), pytest.warns(UserWarning, match="never called"):
        train(3)
    with new_penalty().attach(model) as penalty:  # a warm-up
        train(1)
        model.zero_grad()
        check_step(model, penalty, tokens())
        train(3)
