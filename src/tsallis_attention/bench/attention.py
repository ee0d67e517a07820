"""The operator, forward and backward, against the materialised form and against SDPA."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from tsallis_attention.bench.measure import (
    Step,
    mebibytes,
    milliseconds,
    peak_bytes,
    peak_flops,
    time_side_by_side,
)
from tsallis_attention.bench.plain import plain_attention
from tsallis_attention.library.ops.attention import attention_with_entropy

Q = 1.466
HEADS = 4
MASKED_LENGTHS = (512, 2048)
# The batch shrinks as rows grow, keeping about this many scores.
SCORES = {"cpu": 2 * 10**7, "mps": 10**8, "cuda": 10**9}
# SDPA's own choice on a GPU is not always its fastest.
BACKENDS = {"flash": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}


def speed_rows(
    device: torch.device,
    dtype: torch.dtype,
    lengths: Sequence[int],
    head_sizes: Sequence[int],
    repeats: int,
) -> Iterator[dict[str, object]]:
    peak = peak_flops(device, dtype)
    for size in head_sizes:
        for tokens in lengths:
            batch = min(1024, max(1, round(SCORES[device.type] / (HEADS * tokens**2))))
            shape = (batch, HEADS, tokens, size)
            torch.compiler.reset()
            functions: dict[str, Callable[..., tuple[Tensor, ...]]] = {
                "ours": partial(attention_with_entropy, q=Q),
                "plain": torch.compile(partial(plain_attention, q=Q), dynamic=False),
                "sdpa": _no_entropy,
            }
            backends = _backends_that_serve(shape, device, dtype)
            functions |= {name: sdpa_kernel(BACKENDS[name])(_no_entropy) for name in backends}
            steps = {name: _step(call, shape, device, dtype) for name, call in functions.items()}
            timings = time_side_by_side(steps, device, repeats)
            ours, plain = timings["ours"], timings["plain"]
            sdpa = min(timings[name] for name in ("sdpa", *backends))
            by_backend = {
                f"{name}, ms": milliseconds(timings[name].seconds) if name in backends else ""
                for name in BACKENDS
            }
            operations = 7 * 2 * batch * HEADS * tokens**2 * size  # seven matrix products
            yield {
                "batch x heads x tokens x size": " x ".join(map(str, shape)),
                "ours, ms": milliseconds(ours.seconds),
                "plain compiled, ms": milliseconds(plain.seconds),
                **(by_backend if device.type == "cuda" else {}),
                "fastest SDPA, ms": milliseconds(sdpa.seconds),
                "speed-up over plain": f"{plain.seconds / ours.seconds:.2f}",
                "time / SDPA's": f"{ours.seconds / sdpa.seconds:.2f}",
                "share of peak": f"{operations / ours.seconds / peak:.0%}",
                "first calls, s": f"{ours.first_seconds:.1f}, {plain.first_seconds:.1f}",
            }


def masked_rows(
    device: torch.device, dtype: torch.dtype, repeats: int
) -> Iterator[dict[str, object]]:
    for tokens in MASKED_LENGTHS:
        shape = (max(2, round(SCORES[device.type] / (HEADS * tokens**2))), HEADS, tokens, 32)
        place = torch.arange(tokens, device=device)
        lengths = torch.linspace(1, tokens, shape[0], device=device)
        masks: dict[str, dict[str, Any]] = {
            "causal": {"is_causal": True},
            "a window of a quarter": {"attn_mask": (place[:, None] - place).abs() < tokens // 8},
            "half padding": {"attn_mask": place < lengths[:, None, None, None]},
        }
        for name, mask in masks.items():
            calls: dict[str, Any] = {
                "ours": partial(attention_with_entropy, q=Q),
                "sdpa": _no_entropy,
            }
            steps = {
                k: _step(partial(call, **mask), shape, device, dtype) for k, call in calls.items()
            }
            ours, sdpa = time_side_by_side(steps, device, repeats).values()
            yield {
                "batch x heads x tokens x size": " x ".join(map(str, shape)),
                "mask": name,
                "ours, ms": milliseconds(ours.seconds),
                "time / SDPA's": f"{ours.seconds / sdpa.seconds:.2f}",
            }


def memory_rows(
    device: torch.device, dtype: torch.dtype, lengths: Sequence[int] = (1024, 4096, 16384)
) -> Iterator[dict[str, object]]:
    for tokens in lengths:
        step = _step(partial(attention_with_entropy, q=Q), (1, HEADS, tokens, 32), device, dtype)
        yield {
            "batch x heads x tokens x size": f"1 x {HEADS} x {tokens} x 32",
            "ours, MiB": mebibytes(peak_bytes(step, device)),
            "one attention matrix, MiB": mebibytes(HEADS * tokens**2 * dtype.itemsize),
        }


def _backends_that_serve(
    shape: tuple[int, ...], device: torch.device, dtype: torch.dtype
) -> list[str]:
    if device.type != "cuda":
        return []
    cuda, x = torch.backends.cuda, torch.empty(shape, device=device, dtype=dtype).requires_grad_()
    problem = cuda.SDPAParams(x, x, x, None, 0.0, False, False)
    serves = {"flash": cuda.can_use_flash_attention, "cuDNN": cuda.can_use_cudnn_attention}
    return [name for name in BACKENDS if serves[name](problem)]


def _no_entropy(query: Tensor, key: Tensor, value: Tensor, **mask: Any) -> tuple[Tensor]:
    return (F.scaled_dot_product_attention(query, key, value, **mask),)


def _step(
    call: Callable[..., tuple[Tensor, ...]],
    shape: tuple[int, ...],
    device: torch.device,
    dtype: torch.dtype,
) -> Step:
    *inputs, d_output = (torch.randn(shape, device=device, dtype=dtype) for _ in range(4))
    seeds = d_output, torch.randn(shape[:3], device=device)
    inputs = [x.requires_grad_() for x in inputs]

    def step() -> object:
        results = call(*inputs)
        return torch.autograd.grad(results, inputs, seeds[: len(results)])

    return step
