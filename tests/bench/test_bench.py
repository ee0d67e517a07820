"""The benchmark's plumbing and its baseline. No test here depends on a timing."""

import pytest
import torch
from reference import reference_attention, relative_error
from torch.utils.flop_counter import FlopCounterMode
from training.tiny import SETTINGS

from tsallis_attention.bench import attention, finetuning, measure, study, training
from tsallis_attention.bench.__main__ import main
from tsallis_attention.bench.plain import plain_attention
from tsallis_attention.bench.training import measure_cost
from tsallis_attention.study.models.architecture import Architecture
from tsallis_attention.study.models.hybrid import Hybrid

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def one_call_a_sample(monkeypatch):
    monkeypatch.setattr(measure, "SAMPLE_SECONDS", 0)


@pytest.mark.parametrize("q", [0.5, 1, 1.466])
def test_the_baseline_computes_the_same_thing(q):
    torch.manual_seed(0)
    tensors = torch.randn(3, 2, 2, 30, 8)
    pairs = zip(plain_attention(*tensors, q), reference_attention(*tensors, q=q), strict=False)
    assert all(relative_error(*pair) < 1e-5 for pair in pairs)


def test_candidates_take_turns():
    calls = []
    measure.time_side_by_side({name: lambda n=name: calls.append(n) for name in "ab"}, CPU, 3)
    assert "".join(calls) == "ab" * 4


def test_peak_memory_counts_what_is_held_at_once():
    def step():
        for _ in range(3):
            held = [torch.empty(2**20, dtype=torch.uint8) for _ in range(2)]
            held.clear()

    assert measure.peak_bytes(step, CPU) == 2 * 2**20


def test_the_operators_memory_is_linear_in_the_length():
    short, long = (
        row["ours, MiB"] for row in attention.memory_rows(CPU, torch.float32, [1024, 4096])
    )
    assert 0 < float(long) <= 4 * float(short) < 256


@pytest.mark.parametrize("stem", ["pool", "stride"])
def test_the_operation_count_agrees_with_pytorchs(stem):
    architecture = Architecture(width=64, blocks=3, heads=2, stem=stem)
    with FlopCounterMode(display=False) as counter:
        Hybrid(architecture, 64, 10)(torch.randn(1, 3, 64, 64)).sum().backward()
    counts = counter.get_flop_counts()["Global"].items()
    counted = sum(count for operator, count in counts if "attention" not in str(operator))
    in_attention = 2 * 7 * 65**2 * 64 * 2
    assert training._operations(architecture, 64, False) == pytest.approx(
        counted + in_attention, 0.01
    )


def test_the_command_prints_its_tables(capsys, monkeypatch):
    monkeypatch.setitem(attention.SCORES, "cpu", 1000)
    options = (
        "--tables operator training --device cpu --threads 1 --repeats 1 --tokens 9 --sizes 16"
    )
    with torch.compiler.set_stance("force_eager"):
        main(options.split())
    rows = [line for line in capsys.readouterr().out.splitlines() if line.startswith("| ")]
    assert len(rows) == 5 and rows[1].startswith("| 3 x 4 x 9 x 32 |")
    assert rows[4].startswith("| small, pool | 16 | 32 | no |")


def test_each_kind_of_mask_is_timed(monkeypatch):
    monkeypatch.setitem(attention.SCORES, "cpu", 1000)
    monkeypatch.setattr(attention, "MASKED_LENGTHS", [16])
    assert len({row["mask"] for row in attention.masked_rows(CPU, torch.float32, 1)}) == 3


def test_fine_tuning_is_timed_with_and_without_frozen_layers(monkeypatch):
    monkeypatch.setattr(finetuning, "MODEL", "test_vit")
    monkeypatch.setattr(finetuning, "CASES", [(32, 2, 1), (32, 2, None)])
    rows = list(finetuning.finetuning_rows(SETTINGS.numerics, 1))
    assert [row["tuned blocks"] for row in rows] == [1, "all"] and float(rows[0]["speed-up"]) > 0


def test_whole_runs_are_timed_on_real_workers():
    rows = list(
        study.study_rows(training.Case("small", "stride", 8, 2, True, SETTINGS.numerics), [1, 2])
    )
    assert [row["runs at once"] for row in rows] == [2, 1]
    assert all(int(row["images/s"].replace(",", "")) > 0 for row in rows)


def test_a_cost_includes_the_weights_and_the_optimiser():
    cost = measure_cost(SETTINGS, 24, 3)
    weights = sum(p.nbytes for p in Hybrid(SETTINGS.architecture, 24, 3).parameters())
    assert cost.peak_bytes > 4 * weights and min(cost[:2]) > 0
