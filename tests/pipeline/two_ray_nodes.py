"""Run stages on a two-node Ray cluster, and kill one node in the middle of a run.

The test starts this in its own network, mount and process namespaces, in the study's folder.
"""

import fcntl
import os
import secrets
import socket
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

HEAD = "127.0.0.1:6379"
SET_INTERFACE_FLAGS, UP = 0x8914, 1

assert [name for _, name in socket.if_nameindex()] == ["lo"], "Ray probes outside addresses"
with socket.socket() as control:
    fcntl.ioctl(control, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))

study = Path.cwd()
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "TSALLIS_RAY_ADDRESS": HEAD}
os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex()


def start_node(temp, *options, before_epoch=""):
    """The node sees an empty folder where the study is, and so neither its code nor its data."""
    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', study]
    ray = ["ray", "start", "--num-cpus=1", "--node-ip-address=127.0.0.1", "--disable-usage-stats"]
    hook = {"BEFORE_EPOCH": f"{os.environ['BEFORE_EPOCH']}\n{before_epoch}"}
    command = [*hide, *ray, "--object-store-memory=100000000", *options]
    subprocess.run(command, check=True, cwd=temp, env=os.environ | hook)


# Not under pytest's folder: a socket's path must be short.
with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temp:
    stalled = Path(temp, "stalled")
    # The head holds its first run until the other node has one too.
    hold = f"while not os.path.exists({str(stalled)!r}): time.sleep(0.05)"
    start_node(temp, "--head", "--include-dashboard=false", f"--temp-dir={temp}", before_epoch=hold)
    head = {process.pid for process in psutil.process_iter()}
    stall = f"if number == 4: open({str(stalled)!r}, 'w'); time.sleep(600)"
    start_node(temp, f"--address={HEAD}", before_epoch=stall)
    second = [process for process in psutil.process_iter() if process.pid not in head]

    first, *rest = sys.argv[1:]
    driver = subprocess.Popen(["python", "src/stage.py", first])
    while not stalled.exists():
        assert driver.poll() is None
        time.sleep(0.05)
    for process in {each for root in second for each in (root, *root.children(recursive=True))}:
        process.kill()
    assert driver.wait() == 0
    (copy,) = Path(temp).glob("session_2*/tsallis-attention/*/manifest.json")
    received = copy.stat().st_mtime_ns
    for stage in rest:
        subprocess.run(["python", "src/stage.py", stage], check=True)
    assert copy.stat().st_mtime_ns == received, "a later stage sent the data again"
