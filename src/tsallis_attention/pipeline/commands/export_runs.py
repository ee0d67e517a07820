"""`tsallis runs export`."""

from dataclasses import asdict
from pathlib import Path

from tsallis_attention.pipeline.commands.survey import all_jobs
from tsallis_attention.pipeline.harness.errors import StudyError
from tsallis_attention.pipeline.harness.files import write_json
from tsallis_attention.pipeline.harness.layout import PACKED
from tsallis_attention.pipeline.params.load import load_params
from tsallis_attention.pipeline.runs.catalog import Catalog
from tsallis_attention.pipeline.runs.job import Platform
from tsallis_attention.training.record import Origin
from tsallis_attention.training.settings import DeviceKind


def main(file: Path, device: DeviceKind) -> None:
    if file.suffix != ".json" or file.is_dir():
        raise StudyError(f"the settings file must be named *.json, and {file} is not such a file")
    catalog = Catalog(load_params())
    earlier = [each for each in catalog.earlier_platforms() if each.numerics.device == device]
    # The other machine is not here to ask: its torch is unknown, and a CPU may lack bf16.
    numerics = catalog.numerics(device, "bf16" if device == "cuda" else "fp32")
    unknown = Platform(numerics, Origin(data=catalog.data.fingerprint, code=catalog.code, torch=""))
    catalog.platform = earlier[0] if earlier else unknown

    missing = {job.key: job.settings for job in all_jobs(catalog) if not catalog.find(job)}
    write_json(file, {"runs": [asdict(settings) for settings in missing.values()]})
    if not missing:
        print(f"Every run is in the store, so {file} lists none. `dvc repro` will train nothing.")
        return
    print(
        f"{file} lists {len(missing)} runs, in {catalog.platform.numerics.precision} on {device}. "
        f"Copy it, src/ and {PACKED}/ to the other machine, and there run\n"
        f"  PYTHONPATH=src python -m tsallis_attention.training {file.name} {PACKED} out\n"
        "Then bring out/ back, and run `tsallis runs import out`."
    )
