"""Timing candidates against each other, weighing their memory, and printing the result."""

import os
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate
from typing import NamedTuple

import torch

from tsallis_attention.library.torch_private import memory_events

Step = Callable[[], object]

SAMPLE_SECONDS = 0.05  # quick steps are repeated to fill this, which hides the clock's cost


class Timing(NamedTuple):
    seconds: float  # the median for one step
    first_seconds: float  # the first step, with its compilation


def time_side_by_side(
    steps: Mapping[str, Step], device: torch.device, repeats: int
) -> dict[str, Timing]:
    """The candidates take turns, so that a change in the machine's load falls on all alike."""
    first = {name: _seconds(step, device) for name, step in steps.items()}
    return {
        name: Timing(seconds, first[name])
        for name, seconds in _take_turns(steps, device, repeats).items()
    }


def peak_bytes(step: Step, device: torch.device) -> int:
    """The most tensor memory that one step holds, beyond what was held before it."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return torch.cuda.max_memory_allocated() - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler logs to the terminal
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step()
    return max(accumulate(memory_events(profile), initial=0))


def peak_flops(device: torch.device, dtype: torch.dtype) -> float:
    """What a large matrix product reaches, in operations a second."""
    size = 8192 if device.type == "cuda" else 1536
    left, right = torch.randn(2, size, size, device=device, dtype=dtype)
    timing = time_side_by_side({"product": lambda: left @ right}, device, 5)["product"]
    return 2 * size**3 / timing.seconds


def print_table(title: str, rows: Iterable[Mapping[str, object]]) -> None:
    """Markdown, each row as soon as it is measured."""
    print(f"\n### {title}\n")
    for index, row in enumerate(rows):
        if index == 0:
            print(f"| {' | '.join(row)} |\n|{'---|' * len(row)}")
        print(f"| {' | '.join(map(str, row.values()))} |", flush=True)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3g}" if seconds < 0.1 else f"{seconds * 1e3:,.0f}"


def mebibytes(count: int) -> str:
    return f"{count / 2**20:,.0f}"


def _take_turns(steps: Mapping[str, Step], device: torch.device, repeats: int) -> dict[str, float]:
    turns = [{name: _seconds(step, device) for name, step in steps.items()}]
    calls = {name: 1 + int(SAMPLE_SECONDS / seconds) for name, seconds in turns[0].items()}
    if max(calls.values()) > 1:
        turns.clear()  # single calls were too short to count
    while len(turns) < repeats:
        turns.append({name: _seconds(step, device, calls[name]) for name, step in steps.items()})
    return {name: statistics.median(turn[name] for turn in turns) for name in steps}


def _seconds(step: Step, device: torch.device, calls: int = 1) -> float:
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        step()
    synchronize()
    return (time.perf_counter() - start) / calls
