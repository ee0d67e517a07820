"""The `scan` stage: notice a change to the user's own images or model code."""

from tsallis_attention.study.common import watched
from tsallis_attention.study.common.layout import study_folder
from tsallis_attention.study.params.schema import Params
from tsallis_attention.study.runs import own_code


def run(params: Params, kind: watched.Kind) -> None:
    data = params.data
    if kind == "models":
        watched.record(kind, own_code.stamp(params))
    elif data.is_named:
        watched.record(kind, None)
    elif (path := data.path(study_folder())).exists():
        from tsallis_attention.study.data import sources

        watched.record(kind, sources.stamp(data))
    else:
        # A colleague who pulled the packed images does not need the originals.
        print(f"{path} is not on this machine, so the images stay as they were last packed.")
