"""`tsallis runs fill`, `export` and `import`."""

import shlex
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict
from pathlib import Path

from tsallis_attention.study.common import layout
from tsallis_attention.study.common.errors import StudyError
from tsallis_attention.study.common.files import write_json
from tsallis_attention.study.common.layout import PACKAGE, PACKAGE_COPY, PACKED, Arm, study_lock
from tsallis_attention.study.common.packed import MANIFEST, PackedData
from tsallis_attention.study.params.load import load_params
from tsallis_attention.study.runs.catalog import Catalog
from tsallis_attention.study.runs.intake import explain, files_in, read_runs, take_in
from tsallis_attention.study.runs.job import Platform
from tsallis_attention.study.runs.runner import Runner
from tsallis_attention.study.runs.search import Search
from tsallis_attention.study.runs.store import (
    DAMAGE,
    RECORD,
    RunStore,
)
from tsallis_attention.study.runs.survey import all_jobs, pack_images
from tsallis_attention.study.train.identity import code_key
from tsallis_attention.study.train.record import Origin
from tsallis_attention.study.train.settings import DeviceKind


def fill() -> None:
    """Every arm's runs on one set of workers, where DVC takes an arm at a time."""
    params = load_params()
    pack_images()
    arms = params.tuned_arms
    # The runner closes first, which ends the threads that wait for its runs.
    with (
        study_lock(),
        ThreadPoolExecutor(len(arms)) as threads,
        Runner(params, *params.arms) as runner,
    ):
        _ = runner.platform  # found once, before the threads ask for it
        for finished in as_completed([threads.submit(_tune_and_reseed, runner, a) for a in arms]):
            finished.result()
    print("Every run is in the store. `dvc repro` will write the metrics and the report.")


def _tune_and_reseed(runner: Runner, arm: Arm) -> None:
    heirs = Search(runner, arm).seeds().values()
    with ThreadPoolExecutor(len(heirs)) as threads:
        list(threads.map(runner.reseed, heirs))


def export_runs(file: Path, device: DeviceKind) -> None:
    if file.suffix != ".json" or file.is_dir():
        raise StudyError(f"the settings file must be named *.json, and {file} is not such a file")
    params = load_params()
    pack_images()
    with study_lock():
        catalog = Catalog(params, PackedData.open(PACKED).fingerprint)
        take_in(catalog.store)
    earlier = [each for each in catalog.earlier_platforms() if each.numerics.device == device]
    # The other machine is not here to ask: its torch is unknown, and a CPU may lack bf16.
    numerics = catalog.numerics(device, "bf16" if device == "cuda" else "fp32")
    unknown = Platform(numerics, Origin(data=catalog.fingerprint, code=catalog.code, torch=""))
    catalog.platform = earlier[0] if earlier else unknown

    missing = {job.key: job.settings for job in all_jobs(catalog) if not catalog.store.find(job)}
    write_json(file, {"runs": [asdict(settings) for settings in missing.values()]})
    if not missing:
        print(f"Every run is in the store, so {file} lists none. `dvc repro` will train nothing.")
        return
    code = ["src"] if Path("src", PACKAGE.name).exists() else [str(PACKAGE_COPY.parent)]
    code += ["src"] * (code != ["src"] and Path("src").exists())
    print(
        f"{file} lists {len(missing)} runs, in {catalog.platform.numerics.precision} on {device}. "
        f"Copy it, {'/, '.join(code)}/ and {PACKED}/ to the other machine, and there run\n"
        f"  PYTHONPATH={':'.join(code)} python -m tsallis_attention.training "
        f"{shlex.quote(file.name)} {PACKED} out\n"
        "Then bring out/ back, and run `tsallis runs import out`."
    )


def import_runs(paths: list[Path]) -> None:
    layout.require_study()
    for path in paths:
        if not _record_files(path):
            raise StudyError(f"{path} holds no {RECORD} or {layout.RECORDS}")
    files = [f for path in paths or [layout.SEARCHES, layout.RESEEDS] for f in _record_files(path)]
    if not files:
        print("No stage outputs are here, so there are no runs to import.")
        return

    store, faults, seen, added = RunStore(), [], set(), {}
    with study_lock():
        take_in(store, from_cache=False)
        for source in (files_in(file.parent) for file in files):
            try:
                for run in read_runs(source):
                    seen.add(run.record.key)
                    if store.add(run):
                        added[run.record.key] = run.record
            except DAMAGE as error:
                faults.append(explain(source, error))
    print(f"Imported {len(added)} runs; {len(seen) - len(added)} were in the store already.")
    if foreign := sum(run.origin.code != code_key(run.settings) for run in added.values()):
        print(f"{foreign} of them were made with other code, so this study will not use them.")
    data = PackedData.open(PACKED).fingerprint if (PACKED / MANIFEST).exists() else None
    if unmatched := sum(data not in (None, run.origin.data) for run in added.values()):
        # The packed images may be those of earlier params.
        print(f"{unmatched} of them are of other images than {PACKED} holds at present.")
    if faults:
        raise StudyError("cannot read " + "\n  and ".join(faults))


def _record_files(path: Path) -> list[Path]:
    files = [path] if path.is_file() else sorted(path.rglob("*.json*"))
    return [file for file in files if file.name in (RECORD, layout.RECORDS)]
