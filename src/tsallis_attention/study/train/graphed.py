"""Replaying a training step as a CUDA graph, which takes Python and launches out of it."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

Step = Callable[[Tensor, Tensor], None]


class StepGraphs:
    """One graph a batch size. The step must change its state in place and never synchronise."""

    def __init__(self) -> None:
        self.captured: dict[int, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}
        self.pool = torch.cuda.graph_pool_handle()

    def run(self, step: Step, pixels: Tensor, labels: Tensor) -> None:
        if len(labels) in self.captured:
            graph, graph_pixels, graph_labels = self.captured[len(labels)]
            graph_pixels.copy_(pixels)
            graph_labels.copy_(labels)
            graph.replay()
            return
        # The first step of a size really runs, and so compiles, tunes and allocates the
        # optimiser's state. Capturing it again afterwards executes nothing.
        pixels, labels = pixels.clone(), labels.clone()
        stream = _capture_stream(torch.cuda.current_device())
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            step(pixels, labels)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self.pool, stream):
            step(pixels, labels)
        self.captured[len(labels)] = graph, pixels, labels


@cache
def _capture_stream(device: int) -> torch.cuda.Stream:
    """One for the process, since each new stream gets a cuBLAS workspace that is never freed."""
    return torch.cuda.Stream(device)
