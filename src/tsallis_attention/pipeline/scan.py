"""The `scan` stage: notice a change to the user's own images or model code."""

from tsallis_attention.pipeline import own_models
from tsallis_attention.pipeline.harness import watched
from tsallis_attention.pipeline.harness.layout import study_folder
from tsallis_attention.pipeline.params.schema import Params


def run(params: Params, kind: watched.Kind) -> None:
    data = params.data
    if kind == "models":
        watched.record(kind, own_models.stamp(params))
    elif data.is_named:
        watched.record(kind, None)
    elif (path := data.path(study_folder())).exists():
        from tsallis_attention.pipeline import sources

        watched.record(kind, sources.stamp(data))
    else:
        # A colleague who pulled the packed images does not need the originals.
        print(f"{path} is not on this machine, so the images stay as they were last packed.")
