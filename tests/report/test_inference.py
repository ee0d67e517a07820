"""Each statistic against SciPy or statsmodels, and the false-positive rate by simulation."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from report.simulate import rates, study
from scipy import stats
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.power import TTestPower

from tsallis_attention.study.stats.resampling import Resampled
from tsallis_attention.study.stats.significance import holm, permutation_p, seeds_needed


def gains_of(seed, seeds=6, images=40):
    _, control, variant = study(np.random.default_rng(seed), seeds, images, "both", (0, 0, 0.3))
    return variant - control


@pytest.mark.parametrize("count", [1, 40])
def test_holm_is_statsmodels(count):
    p_values = (np.random.default_rng(0).random(count) ** 6).round(4).tolist()  # with ties
    assert holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])


def test_holm_counts_a_test_that_could_not_be_made():
    assert holm([0.02, None, 0.01]) == [pytest.approx(0.04), None, pytest.approx(0.03)]
    assert holm([]) == []


@settings(max_examples=40)
@given(st.lists(st.integers(-60, 90), min_size=2, max_size=9))
def test_the_permutation_test_is_scipys(gains):
    expected = stats.permutation_test([gains], np.sum, permutation_type="samples")
    assert permutation_p(gains) == pytest.approx(expected.pvalue)


def test_the_permutation_test_is_exact_for_a_hundred_seeds():
    assert permutation_p([7] * 70 + [-7] * 30) == pytest.approx(stats.binomtest(70, 100).pvalue)
    assert permutation_p(range(1, 101)) == 2.0**-99


@settings(max_examples=30)
@given(st.floats(0.03, 2), st.sampled_from([0.001, 0.05, 0.2]), st.floats(0.5, 0.99))
def test_the_seeds_needed_are_the_fewest_with_statsmodels_power(effect, alpha, power):
    seeds = seeds_needed(0.01 * effect, 0.01, alpha, power)
    fewer, these = TTestPower().power(effect, np.array([max(2, seeds - 1), seeds]), alpha)
    assume(np.isfinite(fewer + these))  # statsmodels gives NaN for some large effects
    assert these >= power and (seeds == 2 or fewer < power)


def test_the_seeds_needed_at_the_extremes():
    assert seeds_needed(0.5, 1e-7, 0.05, 0.8) == 2
    assert seeds_needed(1e-6, 0.1, 0.05, 0.8) is None


def test_the_variances_are_statsmodels_two_way_anova():
    gains = gains_of(0)
    cells = pd.DataFrame(itertools.product(*map(range, gains.shape)), columns=["seed", "image"])
    fit = ols("gain ~ C(seed) + C(image)", cells.assign(gain=gains.ravel())).fit()
    ours = Resampled.of(gains)
    expected = anova_lm(fit).mean_sq.to_numpy() / gains.size
    assert [ours.over_seeds, ours.over_images, ours.shared] == pytest.approx(expected)


def test_the_variances_are_those_that_scipy_gets_by_drawing_seeds_and_images():
    gains = gains_of(1)
    seeds, images = gains.shape
    ours = Resampled.of(gains)

    def drawn(rows, columns, axis):
        return gains[rows[..., None], columns[..., None, :]].mean((-2, -1))

    indices = np.arange(seeds), np.arange(images)
    error = stats.bootstrap(
        indices, drawn, n_resamples=20_000, method="basic", rng=0
    ).standard_error
    # Drawing shrinks a variance by (n - 1) / n, and counts the shared part a third time.
    s, i = 1 - 1 / seeds, 1 - 1 / images
    variance = s * ours.over_seeds + i * ours.over_images + s * i * ours.shared
    assert error == pytest.approx(variance**0.5, rel=0.02)


@settings(max_examples=30)
@given(st.integers(0, 1000), st.integers(2, 12), st.floats(0.001, 0.5))
def test_the_interval_holds_scipys_t_interval_and_ends_at_zero_at_its_p(seed, seeds, alpha):
    gains = gains_of(seed, seeds, 200)
    ours = Resampled.of(gains)
    t_margin = stats.t.isf(alpha / 2, seeds - 1) * stats.sem(gains.mean(1))
    assert ours.margin(alpha) >= t_margin * (1 - 1e-9)
    assert ours.margin(ours.p_value) == pytest.approx(abs(ours.gain), abs=1e-9)
    assert Resampled.of(-gains).p_value == pytest.approx(ours.p_value)


def test_seeds_that_all_agree_leave_scipys_interval_over_images():
    row = gains_of(2, images=300)[0]
    ours = Resampled.of(np.tile(row, (5, 1)))
    expected = stats.ttest_1samp(row, 0)
    assert ours.gain + ours.margin(0.05) == pytest.approx(expected.confidence_interval().high)
    assert ours.p_value == pytest.approx(expected.pvalue)


@pytest.mark.parametrize(("seeds", "luck"), [(2, "seeds"), (3, "none"), (10, "images")])
def test_false_positives_stay_within_alpha(seeds, luck):
    found = rates(500, seeds, 400, luck, skill=(0, 0.8, 0.8))
    limit = stats.binom.ppf(0.99, 500, 0.05) / 500
    assert found["verdict"] <= found["resampled"] <= limit
    if luck == "images":
        assert found["t"] > limit, "the t-test is blind to the luck of the scoring images"
    else:
        assert found["permutation"] <= limit


def test_a_gain_like_the_papers_is_found():
    assert rates(40, 10, 3925, "both", skill=(0, 0, 0.14))["verdict"] > 0.8
