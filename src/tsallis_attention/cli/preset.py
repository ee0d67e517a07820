"""`tsallis preset`."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress

from tsallis_attention.study.common.errors import StudyError
from tsallis_attention.study.common.files import set_aside, write_text
from tsallis_attention.study.common.layout import PARAMS, require_study
from tsallis_attention.study.params.data import Data, data_set_named
from tsallis_attention.study.params.fields import suggestion
from tsallis_attention.study.params.load import PRESETS, read_tree


def main(name: str | None) -> None:
    if name is None:
        for each in PRESETS:
            print(f"{each:10}{_purpose(each)}")
        return
    text = preset_text(name, own := _own_data())
    require_study()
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
    lines = [
        f"  {key}: {json.dumps(value, ensure_ascii=False, default=str)}"
        for key, value in data.items()
    ]
    return re.sub(r"(?m)^  source: .*", lambda _: "\n".join(lines), text, count=1)


def _own_data() -> dict[str, object]:
    """The keys that say which images a user chose and how they are split."""
    with suppress(StudyError, AttributeError, KeyError, TypeError):  # a preset mends a broken file
        data = read_tree()["data"]
        # Not validated: a source that is away just now, or one wrong key, must not cost the rest.
        if data_set_named(str(data["source"])) not in ("digits", "imagenette"):  # the presets' own
            kept = [key for key in Data.model_fields if key not in ("image_size", "holdout")]
            return {key: data[key] for key in kept if data.get(key) is not None}
    return {}


def _purpose(name: str) -> str:
    return PRESETS[name].read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
