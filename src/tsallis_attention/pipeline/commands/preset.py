"""`tsallis preset`."""

from itertools import count
from pathlib import Path

from tsallis_attention.pipeline.harness.errors import StudyError
from tsallis_attention.pipeline.harness.layout import PARAMS, PIPELINE
from tsallis_attention.pipeline.params.fields import suggestion

PRESETS = {path.stem: path for path in sorted(Path(__file__).parents[1].glob("presets/*.yaml"))}


def main(name: str | None) -> None:
    if name is None:
        for each in PRESETS:
            print(f"{each:8}{_purpose(each)}")
        return
    if name not in PRESETS:
        raise StudyError(f"there is no preset {name}; {suggestion(name, list(PRESETS))}")
    if not PIPELINE.exists():
        raise StudyError(f"there is no {PIPELINE} here: run this in the study's folder")
    if PARAMS.exists() and PARAMS.read_bytes() not in map(Path.read_bytes, PRESETS.values()):
        backups = (PARAMS.with_name(f"{PARAMS.name}.{number}.bak") for number in count(1))
        backup = PARAMS.rename(next(path for path in backups if not path.exists()))
        print(f"Your edited {PARAMS} is kept as {backup}.")
    PARAMS.write_bytes(PRESETS[name].read_bytes())
    print(f"{PARAMS} is now `{name}`. {_purpose(name)}")


def _purpose(name: str) -> str:
    return PRESETS[name].read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
