"""How many workers a machine gets, and what becomes of them when memory runs out."""

import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from importlib import import_module
from pathlib import Path
from threading import Barrier, BrokenBarrierError
from types import SimpleNamespace

import pytest

from tsallis_attention.study.common.errors import OutOfMemory, StudyError, WorkerLost
from tsallis_attention.study.runs import capacity, local
from tsallis_attention.study.runs.runner import Runner
from tsallis_attention.study.runs.scheduler import Scheduler
from tsallis_attention.study.train.settings import Hyperparameters, Numerics

pytestmark = pytest.mark.usefixtures("in_study_folder")

GB = 10**9


def numerics(device="cpu", threads=1):
    return Numerics(device=device, precision="fp32", compile=False, threads=threads)


@pytest.fixture(autouse=True)
def eight_cores_and_20_gb(monkeypatch, tmp_path):
    monkeypatch.setattr(capacity, "ROOT", tmp_path)
    monkeypatch.setattr("joblib.cpu_count", lambda **_: 8)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=20 * GB))


@pytest.mark.parametrize(
    ("kind", "need", "gpus", "seats"),
    [
        (numerics(), 1, [], [0] * 8),
        (numerics(threads=3), 1, [], [0] * 2),
        (numerics(threads=16), 1, [], [0]),
        (numerics(), 6, [], [0] * 3),
        (numerics(), 99, [], [0]),
        (numerics("mps"), 1, [], [0]),
        (numerics("cuda"), 10, [80, 16, 8], [0, 1, 2, 0]),
    ],
)
def test_workers_fill_cores_and_gpus_as_far_as_memory_allows(kind, need, gpus, seats):
    assert capacity.seats(kind, need * GB, [size * GB for size in gpus]) == seats


def test_the_user_may_set_the_number(monkeypatch):
    monkeypatch.setenv("TSALLIS_WORKERS", " 3 ")
    assert capacity.seats(numerics("cuda"), GB, [GB, GB]) == [0, 1, 0]
    for text in ("0", "-1", "two", "1.5"):
        monkeypatch.setenv("TSALLIS_WORKERS", text)
        with pytest.raises(StudyError, match="TSALLIS_WORKERS must be"):
            capacity.requested_workers()


def test_runs_that_do_not_fit_together_finish_one_at_a_time(pretend, monkeypatch):
    live, together = [], Barrier(3)

    class Process:
        def __init__(self, device):
            self.device = device
            live.append(self)

        def call(self, name, _, job, device, checkpoint, on_epoch):
            if not together.broken:
                with suppress(BrokenBarrierError):
                    together.wait(60)
                together.abort()
                raise OutOfMemory("all three at once")
            time.sleep(0.01)
            if len(live) > 1:
                raise OutOfMemory("two at once")
            return pretend.workers.train(job, checkpoint, on_epoch)

        def close(self):
            live.remove(self)

    monkeypatch.setattr(local, "Process", Process)
    workers, runner = local.LocalWorkers(Path(), lambda *_: [0] * 3), Runner(pretend.params)
    values = Hyperparameters(lr=0.01, batch_size=1)
    jobs = [runner.seed(pretend.params.arms[0], values, seed) for seed in range(5)]
    with closing(Scheduler(workers, workers.open(numerics(), GB), runner.store)) as scheduler:
        records = [future.result() for future in list(map(scheduler.submit, jobs))]
    assert [record.key for record in records] == [job.key for job in jobs]
    assert len(live) == workers.sharing == 1


def test_a_run_that_keeps_losing_its_worker_stops_the_stage(pretend):
    def lose(job):
        raise WorkerLost("gone")

    pretend.workers.before_run = lose
    with pytest.raises(StudyError, match="lost 5 workers in a row: gone"):
        pretend.search()


def test_what_the_fork_server_imports_never_asks_for_cuda():
    ask = "torch.cuda.is_available = torch.cuda.device_count = torch.cuda._lazy_init"
    code = f"import os, torch; {ask} = lambda: os._exit(3); import {local.WORKER}"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_progress_bar_in_a_worker_leaves_no_semaphore_to_warn_of():
    start = "import multiprocessing, os, tqdm; multiprocessing.set_start_method('forkserver')"
    code = f"{start}; import {local.WORKER}; tqdm.tqdm(disable=True); os._exit(0)"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert not ended.returncode and "leaked" not in ended.stderr


@pytest.fixture
def cluster(monkeypatch):
    pytest.importorskip("ray", reason="needs Ray, which has no build for Python 3.15")
    module = import_module("tsallis_attention.study.runs.cluster")
    monkeypatch.setattr(module.ray, "init", pytest.fail)
    return module


@pytest.mark.parametrize("address", ["local", "ray://head:10001", "head"])
def test_an_address_that_is_not_a_running_clusters_is_refused(address, cluster):
    with pytest.raises(StudyError, match="must be HOST:PORT or auto"):
        cluster.RayWorkers(address, Path(), "")


def test_an_address_where_nothing_listens_is_refused_at_once(cluster):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(StudyError, match="cannot join the Ray cluster"):
            cluster.RayWorkers(f"127.0.0.1:{silent.getsockname()[1]}", Path(), "")
