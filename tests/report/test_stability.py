"""One network at several learning rates."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from report.test_page import preset, results_of

from tsallis_attention.study.common.layout import Arm
from tsallis_attention.study.report.documents import page
from tsallis_attention.study.report.figures.stability import stability_figure
from tsallis_attention.study.report.maps import attention_maps
from tsallis_attention.study.report.stability import rates, sensitivity, stability_table
from tsallis_attention.study.train.record import as_text


def test_a_diverged_run_counts_as_an_untrained_one():
    assert sensitivity(np.array([[1.5], [1], [9], [np.nan]]), 2) == pytest.approx([2.5 / 4])


@given(arrays(float, (4, 3), elements=st.floats(0, 5)), st.floats(0, 5))
def test_sensitivity_ignores_a_common_loss(losses, shift):
    found = sensitivity(losses, 3)
    assert found == pytest.approx(sensitivity(losses + shift, 3 + shift), abs=1e-9)
    assert all(found >= 0) and not sensitivity(losses[[0, 0]], 3).any()


def test_the_preset_is_reported_as_a_sweep():
    params = preset("stability", {"data.image_size": 16})
    accuracy = {"lr-3e-2-baseline": 0.5, "lr-1e-3-floor": 0.8}
    made = results_of(params, accuracy, images=90, no_score=[("tsallis", 0)])

    def with_probabilities(run):
        return replace(run, probabilities=as_text(0.1 + 0.7 * np.eye(3)[run.predictions]))

    runs = {arm: list(map(with_probabilities, each)) for arm, each in made.runs.items()}
    results = replace(made, runs=runs)
    assert list(rates(results).values()) == [3e-4, 1e-3, 3e-3, 1e-2, 3e-2]
    assert results.models == list(rates(results))
    rows = {row[0]: row for (row,) in stability_table(results).groups}
    assert rows["floor"][1] == "0.001" and rows["qk_norm"][-1] == "3 of 3 seeds"
    assert float(rows["baseline"][3]) > 2 * float(rows["qk_norm"][3])
    html = page(results, {model: attention_maps(results, model) for model in results.models}, {})
    folded = re.search("<details><summary>The verdicts at each.*?</details>", html, re.S)
    assert folded[0].count('class="verdict') == len(results.verdicts) > 5
    line = stability_figure(results).axes[0].lines[0].get_ydata()
    assert line[-1] == pytest.approx(100 * results.entry(Arm("lr-3e-2", "baseline"))["mean"])

    arm = Arm("lr-3e-2", "floor")
    other = replace(runs[arm][0].settings.architecture, blocks=2)
    changed = [
        replace(run, settings=replace(run.settings, architecture=other)) for run in runs[arm]
    ]
    assert not rates(replace(made, runs=runs | {arm: changed}))
