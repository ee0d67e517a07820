"""How often each test finds a gain where there is none. Run it for the table in docs/report.md."""

import numpy as np
from scipy import stats

from tsallis_attention.study.stats.resampling import Resampled
from tsallis_attention.study.stats.significance import holm, permutation_p
from tsallis_attention.study.stats.verdict import judge

ALPHA = 0.05
# How far a run's luck, and an arm's luck with an image, move the odds. The first gives seeds a
# standard deviation of about 1 point. The second is an arm's own strengths, on every seed alike.
LUCK = {"none": (0, 0), "seeds": (0.035, 0), "images": (0, 0.3), "both": (0.035, 0.3)}


def study(generator, seeds, images, luck, skill=(0, 0, 0)):
    """Whether each [arm, seed, image] is right, for the baseline, the control and the variant."""
    of_run, of_image = LUCK[luck]
    margin = (
        0.65  # about 72% right
        + np.reshape(skill, (3, 1, 1))
        + generator.normal(0, 1, images)
        + generator.normal(0, of_run, (3, seeds, 1))
        + generator.normal(0, of_image, (3, 1, images))
        + generator.normal(0, 0.5, (3, seeds, images))
    )
    return (margin > 0).astype(np.int8)


def rates(studies, seeds, images, luck, skill=(0, 0, 0)):
    """The share of studies in which the variant differs from its control, by each test."""
    generator = np.random.default_rng(0)
    counts, found = [], {"permutation": [], "resampled": [], "verdict": []}
    for _ in range(studies):
        baseline, control, variant = study(generator, seeds, images, luck, skill)
        counts.append((variant - control).sum(1))
        gains = [variant - baseline, variant - control, control - baseline]
        resampled = [Resampled.of(each) for each in gains]
        raw = [each.p_value for each in resampled]
        tests = [
            {"difference": r.gain, "pairs": seeds, "resampled_p": p, "resampled_p_holm": adjusted}
            for r, p, adjusted in zip(resampled, raw, holm(raw), strict=True)
        ]
        rivals = {"baseline": tests[0], "control": tests[1]}
        verdict = judge(rivals, seeds, dict.fromkeys(rivals, seeds), ALPHA)["verdict"]
        found["permutation"].append(permutation_p(counts[-1].tolist()) < ALPHA)
        found["resampled"].append(raw[1] < ALPHA)
        found["verdict"].append(verdict != "inconclusive")
    counts = np.array(counts)
    varies = np.ptp(counts, axis=1) > 0
    t_test = np.sum(stats.ttest_1samp(counts[varies], 0, axis=1).pvalue < ALPHA) / studies
    return {"t": t_test} | {name: np.mean(hits) for name, hits in found.items()}


if __name__ == "__main__":
    print("| seeds | luck of | t-test | permutation test | resampled interval | verdict |")
    for seeds in (3, 10):
        for luck in LUCK:
            # The control beats the baseline by far, so the verdict hangs on one comparison.
            row = rates(2000, seeds, 2000, luck, skill=(0, 0.4, 0.4))
            print(f"| {seeds} | {luck} | {' | '.join(f'{r:.1%}' for r in row.values())} |")
