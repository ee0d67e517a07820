"""What the earlier stages wrote, in the order in which the report shows it."""

import csv
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from tsallis_attention.study.common.files import read_json
from tsallis_attention.study.common.layout import METRICS, PACKED, RECORDS, Arm
from tsallis_attention.study.common.packed import PackedData
from tsallis_attention.study.params.schema import Params
from tsallis_attention.study.report.published import Published, published
from tsallis_attention.study.runs.rows import setting_row
from tsallis_attention.study.runs.seeds import Seed, by_seed
from tsallis_attention.study.runs.store import read_records
from tsallis_attention.study.stats import sentences


@dataclass(frozen=True)
class Results:
    params: Params
    summary: sentences.Summary
    data: PackedData
    runs: sentences.Records
    trials: sentences.Records
    history: list[dict[str, str]]  # search.csv
    paper: dict[Arm, Published]

    @classmethod
    def read(cls, params: Params) -> Self:
        history = (METRICS / "search.csv").read_text(encoding="utf-8")
        return cls(
            params=params,
            summary=read_json(METRICS / "summary.json"),
            data=PackedData.open(PACKED),
            runs={arm: read_records(arm.reseed_folder / RECORDS) for arm in params.arms},
            trials={arm: read_records(arm.search_folder / RECORDS) for arm in params.arms},
            history=list(csv.DictReader(history.splitlines())),
            paper=published(params),
        )

    # DVC takes a reordered params.yaml for the same one, so its order decides nothing here.
    @cached_property
    def models(self) -> list[str]:
        return sorted(
            self.params.models, key=lambda name: (name != "small", _by_number(name), name)
        )

    @cached_property
    def variants(self) -> list[str]:
        """The reference, the controls, the paper's variant, then the rest."""
        reference = self.params.statistics.reference
        controls = {self.entry(arm).get("control") for arm in self.params.arms}
        return sorted(
            {arm.variant for arm in self.params.arms},
            key=lambda name: (name != reference, name not in controls, name != "tsallis", name),
        )

    def arms(self, model: str) -> list[Arm]:
        return [Arm(model, variant) for variant in self.variants if variant in self.summary[model]]

    def entry(self, arm: Arm) -> dict[str, Any]:
        return self.summary[arm.model][arm.variant]

    @cached_property
    def units(self) -> sentences.Units:
        return sentences.Units(self.params.metric)

    @cached_property
    def labels(self) -> np.ndarray:
        return np.asarray(self.data.score.labels)

    @cached_property
    def seeds(self) -> dict[Arm, list[Seed]]:
        return {arm: list(by_seed(runs, self.data).values()) for arm, runs in self.runs.items()}

    def classes(self, arm: Arm) -> list[np.ndarray]:
        """The predictions of each seed that has a score."""
        return [seed.classes for seed in self.seeds[arm] if seed.classes is not None]

    def probabilities(self, arm: Arm) -> list[np.ndarray]:
        return [seed.probabilities for seed in self.seeds[arm] if seed.probabilities is not None]

    def settings(self, arm: Arm, fold: int = 0) -> dict[str, Any]:
        return setting_row(self.seeds[arm][0].runs[fold].settings, self.params.data.image_size)

    def published_gain(self, arm: Arm, other: str) -> Published | None:
        """The paper's row, if it made this comparison."""
        first, second = self.paper.get(arm), self.paper.get(Arm(arm.model, other))
        return first if first and second and first.difference and not second.difference else None

    def comparisons(self, model: str) -> list[sentences.Comparison]:
        """Those of the variants that have a verdict come first."""
        found = sentences.comparisons(self.params, self.summary)
        return sorted(
            (each for each in found if each.arm.model == model),
            key=lambda each: (
                "verdict" not in self.entry(each.arm),
                self.variants.index(each.arm.variant),
            ),
        )

    @cached_property
    def verdicts(self) -> list[sentences.Verdict]:
        return sorted(
            sentences.verdicts(self.params, self.summary),
            key=lambda v: (self.variants.index(v.arm.variant), self.models.index(v.arm.model)),
        )


def _by_number(name: str) -> list[str | float]:
    """So that `width-64` sorts before `width-128`, and `lr-3e-4` before `lr-1e-3`."""
    parts = re.split(r"(\d+(?:e-\d+)?)", name)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]
