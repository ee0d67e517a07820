import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy as shannon

from tsallis_attention import effective_keys, tsallis_entropy
from tsallis_attention.library.ops.dropout import draw_words, kept

any_q = st.floats(0.01, 8) | st.floats(0.95, 1.05) | st.just(1.0)
distributions = (
    st.lists(st.floats(-12, 12), min_size=2, max_size=50)
    .map(lambda scores: torch.tensor(scores, dtype=torch.float64))
    .map(lambda scores: scores.softmax(0))
)


@given(distributions, any_q.filter(lambda q: abs(q - 1) > 1e-4))
def test_the_definition(p, q):
    power = sum(value**q for value in p.tolist())
    assert tsallis_entropy(p, q, normalize=False) == pytest.approx((1 - power) / (q - 1), abs=1e-9)
    assert tsallis_entropy(p, q) == pytest.approx((1 - power) / (1 - len(p) ** (1 - q)), abs=1e-9)
    assert effective_keys(p, q) == pytest.approx(power ** (1 / (1 - q)))


@given(distributions, st.floats(-1e-6, 1e-6))
def test_float32_is_continuous_through_shannon(p, step):
    ours = tsallis_entropy(p.float(), 1 + step, normalize=False)
    assert ours == pytest.approx(shannon(p), abs=2e-5)


@given(distributions, any_q, st.floats(0, 1))
def test_evening_out_never_lowers_the_entropy(p, q, share):
    evener = (1 - share) * p + share / len(p)
    assert -1e-9 <= tsallis_entropy(p, q) <= tsallis_entropy(evener, q) + 1e-9 <= 1 + 2e-9


@given(any_q, st.integers(1, 30))
def test_zeros_add_nothing_and_keep_the_gradient_finite(q, attended):
    scores = torch.zeros(31, 2, requires_grad=True)
    p = scores.masked_fill(torch.arange(31)[:, None] >= attended, -math.inf).softmax(0)
    assert effective_keys(p, q, dim=0).tolist() == pytest.approx([attended] * 2, rel=1e-4)
    assert torch.autograd.grad(tsallis_entropy(p, q, dim=0).sum(), scores)[0].isfinite().all()


def test_the_normalised_entropy_saturates_at_a_large_q():
    p = torch.zeros(401).index_fill(0, torch.arange(10), 0.1)
    assert tsallis_entropy(p, 4) == pytest.approx(0.999, abs=1e-5)


@pytest.mark.parametrize("q", [0, -1, math.inf, math.nan])
def test_an_impossible_q_is_refused(q):
    with pytest.raises(ValueError, match="q must be"):
        tsallis_entropy(torch.ones(2) / 2, q)


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_masks_look_independent(rate):
    torch.manual_seed(0)
    size = 1024
    mask = kept(*draw_words(2, size, device=torch.device("cpu")), torch.tensor(rate))
    z = (mask.double() - (1 - rate)) / math.sqrt(rate * (1 - rate))
    rectangles = z[::2, ::2] * z[1::2, ::2] * z[::2, 1::2] * z[1::2, 1::2]
    for sample in (z, z[::2] * z[1::2], z[:, ::2] * z[:, 1::2], rectangles):
        assert abs(sample.mean()) < 4 / math.sqrt(sample.numel())
    between_rows = (z @ z.T / math.sqrt(size)).fill_diagonal_(0)
    assert between_rows.std() == pytest.approx(1, abs=0.02)


def test_a_rate_of_zero_keeps_everything():
    assert kept(*draw_words(2, 999, device=torch.device("cpu")), torch.tensor(0.0)).all()
