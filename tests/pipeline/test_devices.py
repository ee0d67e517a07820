"""Machines that the tests seldom run on, each by its nearest stand-in."""

import os
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from training.tiny import DEVICE, pack_stripes, settings_with

from tsallis_attention.library.ops import blockwise, custom_op
from tsallis_attention.library.ops.problem import Problem
from tsallis_attention.study.common.errors import OutOfMemory
from tsallis_attention.study.runs import capacity, worker
from tsallis_attention.study.runs.job import Job
from tsallis_attention.study.train import numerics
from tsallis_attention.study.train.identity import current_origin
from tsallis_attention.study.train.learner import Learner

GB = 10**9


def fail_with(message):
    def fail(*_):
        raise RuntimeError(message)

    return fail


@pytest.mark.parametrize(
    ("capability", "hip", "weight", "captured"),
    [
        pytest.param((9, 0), None, 10, True, id="H100"),
        pytest.param((7, 5), None, 10, False, id="T4"),
        pytest.param((7, 5), None, 0, True, id="T4, no penalty"),
        pytest.param((9, 4), "7.0", 10, False, id="ROCm"),
    ],
)
def test_a_step_is_captured_only_if_it_never_reads_q(
    capability, hip, weight, captured, monkeypatch
):
    network = Learner(settings_with(penalty_weight=weight), 24, 3).network
    network.device = torch.device("cuda")
    monkeypatch.setattr(custom_op, "_HAS_TRITON", True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.version, "hip", hip)
    assert network.capturable == captured


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
def test_a_gpu_without_the_kernels_takes_the_same_steps(monkeypatch):
    pixels = torch.randint(256, (8, 24, 24, 3), dtype=torch.uint8)
    labels, totals = torch.arange(8, device="cuda") % 3, []
    for has_triton in (True, False):
        monkeypatch.setattr(custom_op, "_HAS_TRITON", has_triton)
        learner = Learner(settings_with(device="cuda", precision="fp16", dropout=0), 24, 3)
        for _ in range(3):
            learner.step(pixels, labels)
        totals.append(learner.take_totals()[:2])
    assert totals[1] == pytest.approx(totals[0], rel=0.01)


def test_on_another_accelerator_a_product_starts_from_zeros():
    calls = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator.overloadpacket in (torch.ops.aten.zero_, torch.ops.aten.baddbmm_):
                calls.append(operator.overloadpacket.__name__)
            return operator(*args, **kwargs or {})

    x = torch.empty(1, 2, 8, 4, device="meta")
    with Watch():
        blockwise.forward(Problem(x, x, x, None, torch.tensor(1.5), None, None, False, 1.0))
    assert calls == ["zero_", "baddbmm_"]


def test_a_gpu_that_cannot_be_used_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(numerics, "DEVICE_FILES", tmp_path)
    monkeypatch.setattr(numerics, "_is_present", lambda device: device == "cpu")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.cuda, "init", fail_with("the driver is too old"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def note():
        assert numerics.resolve_numerics().device == "cpu"
        return capsys.readouterr().err

    assert not note()
    (tmp_path / "nvidia0").touch()
    assert "cannot use this GPU: the driver is too old" in note()
    with pytest.raises(ValueError, match=r"no cuda device.*the driver is too old"):
        numerics.resolve_numerics("cuda")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not note()


def test_a_gpu_in_exclusive_mode_asks_for_fewer_runs(tmp_path, monkeypatch):
    refusal = "CUDA error: CUDA-capable device(s) is/are busy or unavailable"
    monkeypatch.setattr(torch.cuda, "set_device", fail_with(refusal))
    settings = settings_with(device="cuda")
    job = Job("run", settings, current_origin(pack_stripes(tmp_path).fingerprint, settings))
    with pytest.raises(OutOfMemory, match="busy or unavailable"):
        worker.execute(tmp_path, job, 0, tmp_path / "checkpoint", print)


@pytest.fixture
def linux(tmp_path, monkeypatch):
    """Writes the files of a made-up /proc and /sys."""
    monkeypatch.setattr(capacity, "ROOT", tmp_path)

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")

    return write


@pytest.mark.parametrize(
    ("membership", "limits", "free"),
    [
        ("0::/", {"memory.max": 4 * GB}, 4),
        ("0::/", {"memory.max": "max"}, 20),
        ("0::/job/step", {"job/memory.max": 6 * GB, "job/step/memory.max": "max"}, 6),
        ("5:cpu:/box\n4:memory:/box", {"memory/memory.limit_in_bytes": 3 * GB}, 3),
    ],
)
def test_a_containers_memory_limit_counts(membership, limits, free, linux, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=20 * GB))
    linux("proc/self/cgroup", membership)
    for name, limit in limits.items():
        linux(f"sys/fs/cgroup/{name}", limit)
    assert capacity.free_bytes() == free * GB


@pytest.mark.parametrize(("mask", "cores"), [({0, 1, 2, 3}, 4), ({0, 1, 4, 5}, 2)])
def test_hyperthreads_in_an_affinity_mask_are_not_cores(mask, cores, linux, monkeypatch):
    for cpu in range(8):
        siblings = f"{cpu % 4},{cpu % 4 + 4}"
        linux(f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list", siblings)
    monkeypatch.setattr("joblib.cpu_count", lambda **_: len(mask))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: mask, raising=False)
    assert capacity.physical_cores() == cores


@pytest.fixture
def open_cluster(monkeypatch):
    """Workers on made-up nodes. Ray itself is never started."""
    ray = pytest.importorskip("ray", reason="needs Ray, which has no build for Python 3.15")
    cluster = import_module("tsallis_attention.study.runs.cluster")
    monkeypatch.setattr(cluster, "PACKED", Path("nowhere"))
    for name in ("init", "put"):
        monkeypatch.setattr(ray, name, lambda *_, **__: None)
    monkeypatch.setattr(ray, "remote", lambda **options: lambda _: options)

    def open_on(device, *nodes):
        monkeypatch.setattr(ray, "nodes", lambda: [{"Alive": True, "Resources": n} for n in nodes])
        workers = cluster.RayWorkers("auto", Path(__file__).parent, "")
        workers._gpus = [80 * GB]
        workers.open(settings_with(device=device).numerics, GB)
        return workers

    return open_on


def test_on_ray_runs_share_a_gpu_only_when_each_gpu_has_one(open_cluster):
    workers, shares = open_cluster("cuda", {"CPU": 8, "GPU": 2, "memory": 64 * GB}), []
    workers.sharing = 2
    for run in range(5):
        shares.append(workers._share()["num_gpus"])
        workers._streams.add(run)
    assert shares == [1, 1, 0.5, 0.5, 0.5]
    assert workers._train["max_calls"] == 1, "a process would stay on its first GPU"


def test_on_ray_a_run_never_asks_for_more_memory_than_a_worker_has(open_cluster):
    workers = open_cluster("cpu", {"memory": 64 * GB}, {"CPU": 4, "memory": 8 * GB})
    workers.sharing = 1  # as after running out of memory
    assert workers._share() == {"memory": 8 * GB}
