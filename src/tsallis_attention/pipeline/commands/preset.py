"""`tsallis preset`."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress

from tsallis_attention.pipeline.commands.study_files import set_aside
from tsallis_attention.pipeline.harness.errors import StudyError
from tsallis_attention.pipeline.harness.files import write_text
from tsallis_attention.pipeline.harness.layout import PARAMS, PIPELINE
from tsallis_attention.pipeline.params.data import Data
from tsallis_attention.pipeline.params.fields import suggestion
from tsallis_attention.pipeline.params.load import read_tree
from tsallis_attention.pipeline.presets import PRESETS


def main(name: str | None) -> None:
    if name is None:
        for each in PRESETS:
            print(f"{each:10}{_purpose(each)}")
        return
    text = preset_text(name, own := _own_data())
    if not PIPELINE.exists():
        raise StudyError(f"there is no {PIPELINE} here: run this in the study's folder")
    unedited = [preset_text(each, own).encode() for each in PRESETS]
    if PARAMS.exists() and PARAMS.read_bytes() not in unedited:
        print(f"Your edited {PARAMS} is kept as {set_aside(PARAMS)}.")
    write_text(PARAMS, text)
    print(f"{PARAMS} is now `{name}`. {_purpose(name)}")
    if own:
        print(f"Its data is still yours: {own['source']}")


def preset_text(name: str, data: Mapping[str, object]) -> str:
    """A preset, with these keys of `data` in place of its source."""
    if name not in PRESETS:
        raise StudyError(f"there is no preset {name}; {suggestion(name, list(PRESETS))}")
    text = PRESETS[name].read_text(encoding="utf-8")
    if not data:
        return text
    # A JSON string is a YAML string, whatever it holds.
    lines = [f"  {key}: {json.dumps(value, ensure_ascii=False)}" for key, value in data.items()]
    return re.sub(r"(?m)^  source: .*", lambda _: "\n".join(lines), text, count=1)


def _own_data() -> dict[str, object]:
    """The keys that say which images a user chose and how they are split."""
    with suppress(StudyError, ValueError, KeyError, TypeError):  # a preset mends a broken file
        data = Data.model_validate(read_tree()["data"])
        if data.source not in ("digits", "imagenette"):  # the presets' own
            return data.model_dump(exclude_unset=True, exclude={"image_size", "holdout"})
    return {}


def _purpose(name: str) -> str:
    return PRESETS[name].read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
