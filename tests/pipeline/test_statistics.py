import json
import math

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

from tsallis_attention import tsallis_entropy
from tsallis_attention.study.runs.rows import target_keys
from tsallis_attention.study.stats.significance import TEST_KEYS, compare, describe


def by_seed(values):
    return dict(enumerate(map(float, values)))


@pytest.mark.parametrize(("gain", "p", "d"), [(0.03789, 6.40e-6, 2.95), (0.04163, 5.39e-7, 3.96)])
def test_samples_with_the_papers_differences_give_its_p_and_d(gain, p, d):
    generator = np.random.default_rng(0)
    baseline = generator.normal(0.7, 0.01, 10)
    differences = gain + gain / d * stats.zscore(generator.normal(size=10), ddof=1)
    result = compare(by_seed(baseline + differences), by_seed(baseline), 0.05)
    assert result["difference"] == pytest.approx(gain)
    assert result["cohens_d"] == pytest.approx(d)
    assert result["p_value"] == pytest.approx(p, rel=0.015)  # the paper rounds d to two places


accuracy = st.integers(0, 3925).map(lambda right: right / 3925)


@given(st.lists(st.tuples(accuracy, accuracy), min_size=2, max_size=30), st.floats(0.001, 0.5))
def test_the_comparison_is_scipys_paired_test(pairs, alpha):
    variant, reference = np.array(pairs).T
    assume(np.ptp(variant - reference) > 1e-9)
    result = compare(by_seed(variant), by_seed(reference), alpha)
    expected = stats.ttest_rel(variant, reference)
    assert result["p_value"] == pytest.approx(expected.pvalue)
    assert result["log10_p"] == pytest.approx(math.log10(expected.pvalue), abs=1e-9)
    interval = expected.confidence_interval(1 - alpha)
    assert (result["ci_low"], result["ci_high"]) == pytest.approx(interval)
    differences = variant - reference
    assert result["cohens_d"] == pytest.approx(differences.mean() / differences.std(ddof=1))


@pytest.mark.parametrize(
    ("variant", "reference", "reason"),
    [
        ([], [0.5], "fewer than 2"),
        ([0.6], [0.5], "fewer than 2"),
        ([0.5, 0.6], [0.5, 0.6], "the same on every seed"),
        ([0.3, 0.8, 0.7], [0.2, 0.7, 0.6], "the same on every seed"),  # but for rounding
    ],
)
def test_what_cannot_be_tested_is_null_with_a_reason(variant, reference, reason):
    result = compare(by_seed(variant), by_seed(reference), 0.05)
    assert all(result[key] is None for key in TEST_KEYS if key != "difference")
    assert reason in result["reason"]
    json.dumps([result, describe(by_seed(variant))], allow_nan=False)


def test_pairs_are_matched_by_seed():
    result = compare({0: 0.6, 2: 0.9}, {0: 0.5, 1: 0.0, 2: 0.7}, 0.05)
    assert (result["pairs"], result["difference"]) == (2, pytest.approx(0.15))


def test_a_p_too_small_for_a_float_is_still_valid_json():
    result = compare(by_seed(np.linspace(0.9, 0.9001, 500)), by_seed(np.zeros(500)), 0.05)
    assert -math.inf < result["log10_p"] < -300


@given(st.integers(1, 401), st.floats(0.2, 4))
def test_target_keys_inverts_the_entropy_of_an_even_row(keys, q):
    row = torch.zeros(401, dtype=torch.float64)
    row[:keys] = 1 / keys
    assert target_keys(min(1, tsallis_entropy(row, q).item()), q, 401) == pytest.approx(keys, 1e-5)
