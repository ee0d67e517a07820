"""The `settle` stage: give each arm of one model its final settings.

dvc.yaml cannot say that one variant depends on another. So this quick stage reads all of a
model's searches and writes one file an arm, and only arms whose file changes are reseeded.
"""

from dataclasses import asdict

from tsallis_attention.study.common.files import read_json, write_json
from tsallis_attention.study.common.layout import BEST
from tsallis_attention.study.params.schema import Params


def run(params: Params, model: str) -> None:
    for arm in params.arms:
        if arm.model == model:
            tuned = read_json(params.lineage(arm)[0].search_folder / BEST)["settings"]
            write_json(arm.settings_file, {"settings": asdict(params.settled(arm, tuned))})
