"""Compiling a kernel for this CPU, and running its tasks on PyTorch's own threads."""

import struct
from collections.abc import Callable, Hashable
from ctypes import create_string_buffer
from functools import cache
from itertools import count
from typing import Any

import torch
from llvmlite import binding, ir
from torch import Tensor

from tsallis_attention.library.ops.cpu.language import (
    BUILDER,
    BYTE,
    FLOAT,
    INDEX,
    WORD,
    Array,
    Value,
    Variable,
    repeat,
)
from tsallis_attention.library.torch_private import parallel_for

ELEMENTS = {torch.float32: FLOAT, torch.int32: WORD, torch.bool: BYTE}


def launch(
    kernel: Callable[..., None],
    settings: Hashable,
    tasks: int,
    threads: int,
    *arguments: Tensor | float | None,
) -> None:
    """Run `kernel(settings, task, thread, *arguments)` for each task. Sizes compile nothing new.

    A tensor arrives as an `Array`, in which a dimension of 1 broadcasts.
    """
    kinds: list[Any] = []
    words: list[float] = [0, tasks]  # the first counts the tasks that are taken
    for x in arguments:
        kinds.append((x.dtype, x.ndim) if isinstance(x, Tensor) else type(x))
        if isinstance(x, Tensor):
            words += x.data_ptr(), *x.shape
            words += [step * (size > 1) for size, step in zip(x.shape, x.stride(), strict=True)]
        elif x is not None:
            words.append(x)
    layout = "".join("f4x" if isinstance(word, float) else "q" for word in words)
    packed = create_string_buffer(struct.pack(layout, *words))
    engine = _compile(kernel, settings, tuple(kinds))
    # A pool of our own would fight PyTorch's for the cores.
    if parallel_for()(0, threads, 1, engine.get_function_address("work"), packed):
        raise RuntimeError("PyTorch could not run the attention kernel on its threads")


@cache
def _compile(kernel: Callable[..., None], settings: Hashable, kinds: tuple[Any, ...]) -> Any:
    module = ir.Module()
    signature = ir.FunctionType(ir.VoidType(), [INDEX, INDEX, ir.PointerType()])
    function = ir.Function(module, signature, "work")
    thread, _, packed = function.args
    builder = ir.IRBuilder(function.append_basic_block())
    BUILDER.set(builder)
    words, places = Array(packed, INDEX, [1]), count(1)

    def read(element: ir.Type = INDEX) -> Value:
        return Array(words[next(places)].address, element, []).load()

    def argument(kind: Any) -> Array | Value | None:
        if isinstance(kind, type):
            return None if kind is type(None) else read(FLOAT if kind is float else INDEX)
        address = read(ir.PointerType()).code
        shape, strides = ([read() for _ in range(kind[1])] for _ in range(2))
        return Array(address, ELEMENTS[kind[0]], strides, shape)

    def take() -> Value:
        return Value(builder.atomic_rmw("add", packed, INDEX(1), "monotonic"))

    tasks, arguments, task = read(), list(map(argument, kinds)), Variable(take())
    for _ in repeat(lambda: task.value < tasks):
        kernel(settings, task.value, Value(thread), *arguments)
        task.value = take()
    builder.ret_void()
    return _machine_code(module)


def _machine_code(module: ir.Module) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), jit=True
    )
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    parsed = binding.parse_assembly(str(module))
    tuning = binding.create_pipeline_tuning_options(speed_level=1)
    tuning.loop_unrolling = tuning.loop_vectorization = False
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(parsed, passes)
    engine = binding.create_mcjit_compiler(parsed, machine)
    engine.finalize_object()
    return engine
