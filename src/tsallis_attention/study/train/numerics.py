"""Choosing the device and precision, and setting the process up for them."""

import ctypes
import os
import platform
import sys
from pathlib import Path
from typing import Literal

import torch

from tsallis_attention.study.train.settings import DeviceKind, Numerics, Precision

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
DEVICE_FILES = Path("/dev")


def resolve_numerics(
    device: DeviceKind | Literal["auto"] = "auto",
    precision: Precision | Literal["auto"] = "auto",
    compile: bool = False,
    threads: int = 1,
) -> Numerics:
    """Settle each `auto` from the kind of device alone, so that every run of a study agrees."""
    if device == "auto":
        device = "cuda" if _is_present("cuda") else "mps" if _is_present("mps") else "cpu"
        if device == "cpu" and (cause := _why_the_gpu_is_unusable()):
            print(f"Using the CPU, since PyTorch cannot use this GPU: {cause}", file=sys.stderr)
    check_device(device)
    if precision == "auto":
        if device == "cuda":
            precision = "bf16" if torch.cuda.is_bf16_supported(False) else "fp16"
        else:
            precision = "bf16" if device == "cpu" and cpu_has_bf16() else "fp32"
    # torch.compile is still a prototype on Apple's GPUs.
    compile = compile and device != "mps"
    return Numerics(device=device, precision=precision, compile=compile, threads=threads)


def cpu_has_bf16() -> bool:
    """Whether the CPU multiplies bfloat16 matrices in hardware."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def check_device(device: DeviceKind) -> None:
    if not _is_present(device):
        fault = f"PyTorch finds no {device} device on this machine"
        cause = device == "cuda" and _why_the_gpu_is_unusable()
        raise ValueError(f"{fault}: {cause}" if cause else fault)


def prepare_process(numerics: Numerics) -> None:
    check_device(numerics.device)
    torch.set_num_threads(numerics.threads)
    if numerics.device == "cuda":
        torch.backends.cudnn.benchmark = True
    elif platform.libc_ver()[0] == "glibc":
        # By default glibc returns each large tensor's pages to the system, and faulting them
        # in again on every step can take as long as the arithmetic.
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, -1)


def describe_hardware(numerics: Numerics) -> str:
    if numerics.device == "cuda":
        return torch.cuda.get_device_name()
    if numerics.device == "mps":
        return torch.backends.mps.get_name()
    return f"{platform.machine()} CPU ({torch.backends.cpu.get_cpu_capability()})"


def _why_the_gpu_is_unusable() -> str | None:
    """None if the machine has none, or the user has hidden it."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    # The count asks the driver alone, but is 0 in a build of PyTorch for CPUs.
    if torch.cuda.device_count() or any(DEVICE_FILES.glob("nvidia[0-9]*")):
        try:
            torch.cuda.init()
        except (AssertionError, RuntimeError) as error:
            return str(error)
    return None


def _is_present(device: DeviceKind) -> bool:
    return bool(torch.get_device_module(device).is_available())
