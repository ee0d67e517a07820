"""Reductions, targets, weights, the choice of layers, and attaching and removing."""

import functools
import inspect

import pytest
import torch
import torch.nn.functional as F
from attach.support import (
    DEVICE,
    WEIGHT,
    Attention,
    Net,
    assert_close,
    check_step,
    gradients,
    materialise,
    new_penalty,
    plain_penalty,
    real_tokens,
    tokens,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from tsallis_attention import RowEntropy, TsallisPenalty, attend

REDUCTIONS = ["global", "layer", "head", "row"]


def snapshot(model):
    return [dict(vars(module)) for module in model.modules()]


@settings(max_examples=40)
@given(
    shapes=st.lists(st.tuples(*[st.integers(1, 3)] * 3), min_size=1, max_size=4),
    reduction=st.sampled_from(REDUCTIONS),
    seed=st.integers(0, 1000),
)
def test_reductions_over_layers_of_any_shapes(shapes, reduction, seed):
    torch.manual_seed(seed)
    penalty, calls = new_penalty(reduction=reduction), []
    for layer, shape in enumerate(shapes):
        entropy = torch.rand(shape, dtype=torch.float64, requires_grad=True)
        visible = torch.randint(4, shape).double()
        visible[0, 0, 0] += 2 * (layer == 0)  # other heads and layers may have no row that counts
        penalty.record(str(layer), RowEntropy(entropy, torch.zeros_like(visible), visible))
        calls.append((entropy, visible > 1))
    value, expected = penalty(), plain_penalty(calls, reduction)
    torch.testing.assert_close(value, expected)
    leaves = [entropy for entropy, _ in calls]
    torch.testing.assert_close(
        torch.autograd.grad(value, leaves),
        torch.autograd.grad(expected, leaves, materialize_grads=True),
    )


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("q", [0.3, 1.0, 3.0])
def test_reductions_and_orders_on_a_padded_batch(reduction, q):
    model, x, real = Net(), tokens(), real_tokens([7, 4, 1])
    model.blocks[1].attn.heads = 4
    twin, _, calls = materialise(model, x, real[:, None, None], real=real, q=q)
    plain_penalty(calls, reduction).backward()
    penalty = new_penalty(q=q, reduction=reduction).attach(model)
    model(x, real[:, None, None])
    value = penalty()
    value.backward()
    assert_close(value, plain_penalty(calls, reduction))
    assert_close(gradients(model), gradients(twin))


@pytest.mark.parametrize("reduction", [None, "head", "row"])
def test_a_target_per_layer_takes_the_most_specific_name(reduction):
    model, x = Net(depth=3), tokens()
    targets = {"blocks.1": 0.2, "*": 0.9, "blocks.2.attn": 0.5}
    *_, calls = materialise(model, x)
    penalty = new_penalty(target=targets, reduction=reduction).attach(model)
    model(x)
    assert_close(penalty(), plain_penalty(calls, reduction or "layer", [0.9, 0.2, 0.5]))


def test_targets_that_miss():
    model = Net()
    with pytest.raises(ValueError, match=r"target: no module matches 'block\.0'"):
        new_penalty(target={"block.0": 0.5}).attach(model)
    penalty = new_penalty(target={"blocks.0": 0.5}).attach(model)
    model(tokens())
    with pytest.raises(ValueError, match=r"no entry for the layer 'blocks\.1\.attn'"):
        penalty()
    with pytest.raises(TypeError):
        penalty.target["blocks.1"] = 0.5


def test_a_scheduled_weight():
    model, x = Net(), tokens()
    full = plain_penalty(materialise(model, x)[2]).item()
    penalty = new_penalty().attach(model)
    for penalty.weight in (0, 5.0, torch.tensor(20.0, device=DEVICE)):
        model(x)
        assert penalty().item() == pytest.approx(full * float(penalty.weight) / WEIGHT, rel=1e-4)


@pytest.mark.parametrize(
    ("choice", "chosen"),
    [
        ({"layers": "blocks.1"}, [1]),  # not blocks.10
        ({"layers": ["blocks.[0-2].attn", "*.10"]}, [0, 1, 2, 10]),
        ({"exclude": "blocks.?"}, [10]),
    ],
)
def test_choosing_layers(choice, chosen):
    model, x = Net(depth=11), tokens()
    *_, calls = materialise(model, x)
    penalty = new_penalty().attach(model, **choice)
    model(x)
    assert_close(penalty(), plain_penalty([calls[i] for i in chosen]))
    assert list(penalty.report().entropy) == [f"blocks.{i}.attn" for i in chosen]


@pytest.mark.parametrize(
    "bad",
    [
        {"q": 0},
        {"q": float("nan")},
        {"target": 1.1},
        {"target": {"a": -0.1}},
        {"weight": -1},
        {"weight": float("inf")},
        {"reduction": "mean"},
        {"reduction": "global", "target": {"a": 0.5}},
    ],
)
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=f"^{next(iter(bad))}"):
        TsallisPenalty(**bad)


@pytest.mark.parametrize(
    ("build", "choice", "message"),
    [
        (Net, {"layers": "blocks.7"}, r"no module matches 'blocks\.7'.*blocks\.0\.attn"),
        (Net, {"exclude": "*"}, "no attention to attach to"),
        (Net, {"layers": "*.mlp"}, "no attention to attach to"),
        (lambda: nn.Sequential(nn.Linear(2, 2)), {}, "no attention to attach to"),
        (lambda: nn.DataParallel(Net()), {}, "DistributedDataParallel"),
    ],
)
def test_a_refused_model_is_left_as_it_was(build, choice, message):
    model = build()
    before = snapshot(model)
    with pytest.raises(ValueError, match=message):
        new_penalty().attach(model, **choice)
    assert snapshot(model) == before


def test_a_model_without_attention_is_an_error():
    class Plain(nn.Linear):
        def forward(self, x):
            return super().forward(x).softmax(-1)

    model = Plain(16, 16, device=DEVICE)
    penalty = new_penalty().attach(model)
    model(tokens())
    with pytest.raises(RuntimeError, match="cannot be reached"):
        penalty()


def test_removing_restores_the_model_and_nothing_global_is_touched():
    model = Net()
    model.blocks[0].forward = functools.partial(type(model.blocks[0]).forward, model.blocks[0])
    before, signature = snapshot(model), inspect.signature(model.forward)
    attention = F.scaled_dot_product_attention
    with new_penalty().attach(model) as penalty:
        assert inspect.signature(model.forward) == signature
        Net()(tokens())
        assert F.scaled_dot_product_attention is attention
        with pytest.raises(RuntimeError, match="No forward pass"):
            penalty()
    assert snapshot(model) == before
    penalty.remove()
    model(tokens())
    with pytest.raises(RuntimeError, match="attached to no model"):
        penalty()


def test_a_forward_that_was_wrapped_after_attaching_keeps_its_wrapper():
    model, calls = Attention().to(DEVICE), []
    with new_penalty().attach(model):
        inner = model.forward
        model.forward = lambda x: (calls.append(x), inner(x))[1]
    with new_penalty().attach(model) as penalty:
        model(tokens())
    penalty()
    assert len(calls) == 1
    assert penalty.report().rows["Attention"].tolist() == [21, 21]


def test_attaching_twice_is_refused():
    model = Net()
    penalty = new_penalty().attach(model)
    for again in (model, model.blocks[1]):
        with pytest.raises(ValueError, match="already attached"):
            penalty.attach(again)
    check_step(model, penalty, tokens())


def test_a_penalty_that_nobody_holds_any_more_lets_go_of_the_model():
    model = Net()
    before = snapshot(model)
    for _ in range(2):
        penalty = new_penalty().attach(model)
        check_step(model, penalty, tokens())
    del penalty
    assert snapshot(model) == before


def test_one_penalty_on_two_models():
    models, x = [Net(depth=1), Net(depth=1)], tokens()
    calls = [materialise(model, x)[2][0] for model in models]
    penalty = new_penalty(reduction="layer").attach(models[0]).attach(models[1])
    models[0](x), models[1](x)
    assert_close(penalty(), plain_penalty(calls, "layer"))


def test_two_penalties_on_one_model():
    model, x = Net(), tokens()
    other = new_penalty(q=0.5).attach(model)
    penalty = new_penalty().attach(model)
    model(x)
    assert_close(other(), plain_penalty(materialise(model, x, q=0.5)[2]))
    assert_close(penalty(), plain_penalty(materialise(model, x)[2]))
    other.remove()
    check_step(model, penalty, x)


def test_recording_by_hand_ignores_passes_without_gradients():
    penalty, x = new_penalty(), torch.randn(2, 2, 5, 4, requires_grad=True)
    with torch.no_grad():
        penalty.record("first", attend(3 * x, x, x, q=penalty.q)[1])
    _, rows = attend(x, x, x, q=penalty.q)
    penalty.record("first", rows)
    assert_close(penalty(), plain_penalty([(rows.entropy, rows.visible_keys > 1)]))


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_the_host_never_waits_for_the_gpu(reduction):
    model, x, mask = Net(), tokens(), real_tokens([7, 4, 2])[:, None, None]
    penalty = new_penalty(reduction=reduction).attach(model)
    try:
        for mode in ("default", "error"):  # the first step compiles the kernels
            torch.cuda.set_sync_debug_mode(mode)
            (model(x, mask).sum() + penalty()).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert gradients(model).isfinite().all()
