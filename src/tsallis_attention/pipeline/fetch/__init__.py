"""The `fetch` stage: decode and resize the images once, and pack them as arrays."""

from tsallis_attention.pipeline import sources
from tsallis_attention.pipeline.fetch.pixels import Pixels
from tsallis_attention.pipeline.harness import watched
from tsallis_attention.pipeline.harness.files import inert, write_csv, write_json
from tsallis_attention.pipeline.harness.layout import FILES, NOTES, PACKED, work_folder
from tsallis_attention.pipeline.params.schema import Params
from tsallis_attention.pipeline.sources.splitting import final_splits
from tsallis_attention.training.packed import write_packed


def run(params: Params) -> None:
    data = params.data
    # Taken first, so that the next scan sees a file that changes while it is read.
    stamp = None if data.is_named else sources.stamp(data)
    with sources.scratch_folder(work_folder()) as scratch:
        source = sources.load(data, scratch)
        pixels = Pixels(data.image_size, scratch)
        pixels.decode(source)
        splits, notes = final_splits(source, data)
        packed = {name: pixels.pack(PACKED, name, samples) for name, samples in splits.items()}
        write_packed(PACKED, packed, source.classes)
    rows = (
        {"split": split, "name": inert(sample.name), "label": inert(source.classes[sample.label])}
        for split, samples in splits.items()
        for sample in samples
    )
    write_csv(FILES, ["split", "name", "label"], rows)
    write_json(NOTES, {"notes": (notes := [*source.notes, *notes])})
    watched.record("images", stamp)

    counts = ", ".join(f"{len(samples):,} to {name}" for name, samples in splits.items())
    print(
        f"Packed {len(source.classes):,} classes of {data.name} at {data.image_size} px: {counts}."
    )
    if not data.holdout:
        notes.append(
            "data.holdout is 0: the scoring images also stop training and tune the settings."
        )
    for note in notes:
        print(note)
