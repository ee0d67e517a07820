"""The `fetch` stage: decode and resize the images once, and pack them as arrays."""

from tsallis_attention.study.common import watched
from tsallis_attention.study.common.files import inert, write_csv, write_json
from tsallis_attention.study.common.layout import FILES, NOTES, PACKED
from tsallis_attention.study.data import sources
from tsallis_attention.study.data.packing import pack
from tsallis_attention.study.params.schema import Params


def run(params: Params) -> None:
    data = params.data
    # Taken first, so that the next scan sees a file that changes while it is read.
    stamp = None if data.is_named else sources.stamp(data)
    splits, classes, notes = pack(data, PACKED)
    rows = (
        {"split": split, "name": inert(sample.name), "label": inert(classes[sample.label])}
        for split, samples in splits.items()
        for sample in samples
    )
    write_csv(FILES, ["split", "name", "label"], rows)
    write_json(NOTES, {"notes": notes})
    watched.record("images", stamp)

    counts = ", ".join(f"{len(samples):,} to {name}" for name, samples in splits.items())
    print(f"Packed {len(classes):,} classes of {data.name} at {data.image_size} px: {counts}.")
    for note in notes:
        print(note)
    if not data.holdout:
        print("data.holdout is 0: the scoring images also stop training and tune the settings.")
