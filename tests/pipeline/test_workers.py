"""How many workers a machine gets, and what becomes of them when memory runs out."""

import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier
from types import SimpleNamespace

import pytest

from tsallis_attention.pipeline.harness.errors import StudyError
from tsallis_attention.pipeline.runs.job import OutOfMemory
from tsallis_attention.pipeline.runs.workers import capacity, local
from tsallis_attention.training.settings import Numerics

pytestmark = pytest.mark.usefixtures("in_study_folder")

GB = 10**9


def numerics(device="cpu", threads=1):
    return Numerics(device=device, precision="fp32", compile=False, threads=threads)


@pytest.fixture(autouse=True)
def eight_cores_and_20_gb(monkeypatch):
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


def test_runs_that_do_not_fit_together_finish_one_at_a_time(monkeypatch):
    live, together = [], Barrier(3)

    class Process:
        def __init__(self, code, device):
            self.device, self.first_run = device, len(live) < 3 and not together.broken
            live.append(self)

        def call(self, name, job=None, *_, **__):
            if name == "execute" and self.first_run:
                together.wait(60)
                raise OutOfMemory("all three at once")
            assert name != "execute" or len(live) == 1
            return job

        def close(self):
            live.remove(self)
            if not live:
                together.abort()

    monkeypatch.setattr(local, "Process", Process)
    monkeypatch.setenv("TSALLIS_WORKERS", "3")
    workers = local.LocalWorkers(Path())
    jobs = [SimpleNamespace(label=number) for number in range(5)]
    with ThreadPoolExecutor(workers.open(numerics(), GB)) as threads:
        assert list(threads.map(lambda job: workers.train(job, None, None), jobs)) == jobs
    assert len(live) == 1


@pytest.mark.parametrize("address", ["local", "ray://head:10001", "head"])
def test_an_address_that_is_not_a_running_clusters_is_refused(address, monkeypatch):
    from tsallis_attention.pipeline.runs.workers import cluster

    monkeypatch.setattr(cluster.ray, "init", pytest.fail)
    with pytest.raises(StudyError, match="must be HOST:PORT or auto"):
        cluster.RayWorkers(address, Path(), "")


def test_an_address_where_nothing_listens_is_refused_at_once(monkeypatch):
    from tsallis_attention.pipeline.runs.workers import cluster

    monkeypatch.setattr(cluster.ray, "init", pytest.fail)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(StudyError, match="cannot join the Ray cluster"):
            cluster.RayWorkers(f"127.0.0.1:{silent.getsockname()[1]}", Path(), "")
