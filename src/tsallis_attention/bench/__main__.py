"""Measure speed and memory on this machine, side by side with plain PyTorch."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from itertools import product

import torch

from tsallis_attention.bench import attached, attention, study, training
from tsallis_attention.bench.measure import peak_flops, print_table
from tsallis_attention.study.models.architecture import PAPER_MODELS
from tsallis_attention.study.train.numerics import (
    DTYPES,
    describe_hardware,
    prepare_process,
    resolve_numerics,
)

TABLES = ("operator", "masked", "training", "study", "memory", "attached", "finetuning")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "tsallis bench", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--tables", nargs="+", choices=TABLES, default=TABLES, help="what to measure")
    add("--device", choices=["auto", "cpu", "cuda"], default="auto", help="where")
    add("--precision", choices=["auto", *DTYPES], default="auto", help="for all candidates")
    add("--threads", type=positive, default=torch.get_num_threads(), help="CPU threads")
    add("--repeats", type=positive, default=5, help="turns that each candidate takes")
    add("--tokens", nargs="+", type=positive, default=[200, 401, 1024, 4096], help="operator")
    add("--head-sizes", nargs="+", type=positive, default=[32], help="operator")
    add(
        "--models",
        nargs="+",
        choices=PAPER_MODELS,
        default=["small"],
        help="training, study, memory",
    )
    add(
        "--stems",
        nargs="+",
        choices=["pool", "stride"],
        default=["pool"],
        help="training, study, memory",
    )
    add(
        "--sizes",
        nargs="+",
        type=positive,
        default=[160],
        help="training, study, memory: pixels a side",
    )
    add("--batches", nargs="+", type=positive, default=[32], help="training, study, memory")
    add("--penalty", nargs="+", choices=["yes", "no"], default=["yes", "no"], help="training")
    return parser


def main(argv: list[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(argv)
    if min(options.sizes) < 8 or min(options.tokens) < 2:
        parser.error("--sizes must be at least 8, and --tokens at least 2")
    try:
        numerics = resolve_numerics(options.device, options.precision, True, options.threads)
    except ValueError as error:
        parser.error(str(error))
    prepare_process(numerics)  # the allocator's settings hold for every candidate
    device, dtype = torch.device(numerics.device), DTYPES[numerics.precision]
    peak = peak_flops(device, dtype)
    print(
        f"{describe_hardware(numerics)}, {numerics.precision}, {numerics.threads} threads, "
        f"torch {torch.__version__}. A large matrix product reaches {peak / 1e9:,.0f} GFLOP/s."
    )

    shapes = list(product(options.models, options.stems, options.sizes, options.batches))
    if "operator" in options.tables:
        rows: Iterator[dict[str, object]] = attention.speed_rows(
            device, dtype, options.tokens, options.head_sizes, options.repeats
        )
        print_table("Operator, forward and backward", rows)
    if "masked" in options.tables:
        print_table("Operator with a mask", attention.masked_rows(device, dtype, options.repeats))
    if "training" in options.tables:
        cases = [
            training.Case(*s, arm == "yes", numerics) for arm in options.penalty for s in shapes
        ]
        print_table("Training step", (training.speed_row(c, peak, options.repeats) for c in cases))
    if "study" in options.tables:
        counts = range(1, 5) if device.type == "cuda" else [numerics.threads]
        cases = [training.Case(*shape, True, replace(numerics, threads=1)) for shape in shapes]
        rows = (row for case in cases for row in study.study_rows(case, counts))
        print_table("Whole runs on the pipeline's workers, one thread each", rows)
    if "memory" in options.tables:
        print_table("Operator's peak memory", attention.memory_rows(device, dtype))
        cases = [training.Case(*shape, True, numerics) for shape in shapes]
        print_table("Training step's peak memory", map(training.memory_row, cases))
    if "attached" in options.tables:
        if find_spec("timm") and find_spec("transformers"):
            rows = attached.attached_rows(device, dtype, options.repeats)
            print_table("Attached to other models, one training step", rows)
            print_table(
                "Added to each layer", [attached.overhead_row(device, dtype, options.repeats)]
            )
        else:
            print("\nThe table of attached models needs `pip install timm transformers`.")
    if "finetuning" in options.tables and find_spec("timm"):  # the trainer alone may lack it
        from tsallis_attention.bench.finetuning import finetuning_rows

        print_table("Fine-tuning, one training step", finetuning_rows(numerics, options.repeats))


if __name__ == "__main__":
    main()
