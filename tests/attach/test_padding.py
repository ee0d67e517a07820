"""Which keys are hidden and which queries are padding, where a mask does not simply say so."""

import pytest
import torch
import torch.nn.functional as F
from attach.support import (
    DEVICE,
    Attention,
    Net,
    assert_close,
    check_attached,
    gradients,
    materialise,
    new_penalty,
    plain_penalty,
    real_tokens,
    sharpen,
    tokens,
)
from torch import nn
from torch.nn.attention.bias import causal_lower_right, causal_upper_left

from tsallis_attention import EntropyMonitor, attend


class Caller(nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.attn, self.inputs = nn.MultiheadAttention(16, 2, batch_first=True), inputs
        sharpen(self)

    def forward(self, x, other, real):
        query, key, value = self.inputs(x, other)
        hidden = F.pad(~real, (key.shape[1] - real.shape[1], 0))
        return self.attn(query, key, value, hidden, need_weights=False)[0]


@pytest.mark.parametrize(
    ("inputs", "is_self"),
    [
        (lambda x, places: (x + places, x + places, x), True),
        (lambda x, places: (x + places[:1], x, x), True),
        (lambda x, memory: (x, *[torch.cat([memory[:, :2], x], 1)] * 2), True),
        (lambda x, memory: (x + x[:1], memory + x[:1], memory), False),
        (lambda x, memory: (x + x.sin(), *[torch.cat([x[:, :2], memory], 1)] * 2), False),
    ],
)
def test_keys_that_the_caller_makes_of_the_queries(inputs, is_self):
    real = real_tokens([7, 4, 2])
    check_attached(
        Caller(inputs), tokens(), tokens(), real, layers=1, real=real if is_self else None
    )


class Rotated(Attention):
    def forward(self, x, cos, table, mask):
        return super().forward(x * cos + table, mask)


def test_tables_of_positions_are_no_second_sequence():
    real = real_tokens([7, 4, 2])
    arguments = tokens(), tokens().cos(), tokens(1), real[:, None, None]
    check_attached(Rotated().to(DEVICE), *arguments, layers=1, real=real)


class LastQueries(nn.Module):
    def forward(self, x, mask):
        return F.scaled_dot_product_attention(x[:, None, -4:], x[:, None], x[:, None], mask)


@pytest.mark.parametrize(("bias", "diagonal"), [(causal_upper_left, 0), (causal_lower_right, 3)])
def test_causal_bias_objects(bias, diagonal):
    model, x = LastQueries(), (tokens() / 2).requires_grad_()
    spelt_out = torch.ones(4, 7, dtype=torch.bool, device=DEVICE).tril(diagonal)
    _, expected, calls = materialise(model, x, spelt_out)
    with new_penalty(reduction="row").attach(model) as penalty:
        assert_close(model(x, bias(4, 7)), expected)
        assert_close(penalty(), plain_penalty(calls, "row"))


def test_a_step_of_minus_100_hides_keys_and_a_slope_does_not():
    model, x = Net(), tokens()
    window = torch.tensor([0, 0, 0, 1, 1, 1, 2], device=DEVICE)
    apart, bias = window[:, None] != window, torch.randn(2, 7, 7, device=DEVICE)
    twin, _, calls = materialise(model, x, bias.masked_fill(apart, -torch.inf))
    plain_penalty(calls, "row").backward()
    with new_penalty(reduction="row").attach(model) as penalty:
        model(x, bias - 100 * apart)
        value = penalty()
        value.backward()
    assert_close(value, plain_penalty(calls, "row"))
    assert_close(gradients(model), gradients(twin))

    places = torch.arange(7.0, device=DEVICE)
    check_attached(model, x, -20 * ((places[:, None] - places).abs() - 2).relu(), layers=2)


@pytest.mark.parametrize("compiled", [False, True])
def test_named_tokens_replace_the_guess(compiled):
    model, x, real = Net(depth=1), tokens(), real_tokens([7, 4, 2])
    mask = real_tokens([3, 3, 3], 7)[:, None, None]
    penalty = new_penalty(reduction="row").attach(model)
    run = torch.compile(model, backend="eager", fullgraph=True) if compiled else model
    for named in (real, real.flip(0)):
        with penalty.tokens(named.long()):
            run(x, mask)
        assert_close(penalty(), plain_penalty(materialise(model, x, mask, real=named)[2], "row"))
    model(x, mask)
    penalty()
    assert penalty.report().rows["blocks.0.attn"].tolist() == [9, 9]


def test_named_tokens_by_layer_and_for_recorded_rows():
    model, x, real = Net(), tokens(), real_tokens([7, 4, 2])
    monitor = EntropyMonitor().attach(model)
    with monitor.tokens(real), monitor.tokens(~real, layers="blocks.1"):
        model(x)
        monitor.record("own", attend(x, x, x)[1])
    assert [rows[0] for rows in monitor.report().rows.values()] == [13, 8, 13]

    with monitor.tokens(real[:, :5]), pytest.raises(ValueError, match="3 sequences of 7 queries"):
        model(x)
    with pytest.raises(ValueError, match="no module matches"), monitor.tokens(real, "block"):
        pass
    with pytest.raises(TypeError, match="additive"), monitor.tokens(real.float()):
        pass
