"""`tsallis runs fill`: every arm's runs on one set of workers, where DVC takes an arm at a time."""

from concurrent.futures import ThreadPoolExecutor, as_completed

from tsallis_attention.pipeline.commands.packing import pack_images
from tsallis_attention.pipeline.harness.layout import Arm
from tsallis_attention.pipeline.harness.lock import study_lock
from tsallis_attention.pipeline.params.load import load_params
from tsallis_attention.pipeline.runs.runner import Runner
from tsallis_attention.pipeline.search import Search


def main() -> None:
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
    jobs = [job for seeds in Search(runner, arm).seeds().values() for job in seeds]
    for pending in [runner.submit(job) for job in jobs]:
        pending()
