"""DistributedDataParallel, with two processes that meet through a file and talk on loopback."""

import os
import subprocess
import sys
from pathlib import Path

import torch
from attach.support import (
    Net,
    assert_close,
    gradients,
    materialise,
    new_penalty,
    plain_penalty,
    tokens,
)
from torch import distributed
from torch.nn.parallel import DistributedDataParallel


def train(rank, folder):
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    torch.manual_seed(0)
    model, batches = Net(), [tokens(), tokens()]
    expected = 0
    for x in batches:
        twin, output, calls = materialise(model, x)
        (output.square().mean() + plain_penalty(calls)).backward()
        expected = expected + gradients(twin) / 2

    wrapped = DistributedDataParallel(model, find_unused_parameters=True)
    for attached_to, checkpoints in [(model, {}), (wrapped, {1: False})]:
        model.reentrant = checkpoints
        with new_penalty().attach(attached_to, layers="blocks.*") as penalty:
            for _ in range(2):
                (wrapped(batches[rank]).square().mean() + penalty()).backward()
                assert_close(gradients(model), expected)
    distributed.destroy_process_group()


if __name__ == "__main__":
    train(int(sys.argv[1]), Path(sys.argv[2]))


def test_two_processes_average_their_penalties_gradients(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
    workers = [subprocess.Popen([sys.executable, __file__, rank, tmp_path]) for rank in "01"]
    try:
        assert [worker.wait(timeout=300) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
