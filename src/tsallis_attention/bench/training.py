"""The trainer's step against the plain implementation's."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F

from tsallis_attention.bench.measure import Step, mebibytes, peak_bytes, time_side_by_side
from tsallis_attention.bench.plain import plain_forward
from tsallis_attention.study.models.architecture import MLP_RATIO, PAPER_MODELS, Architecture, Stem
from tsallis_attention.study.models.hybrid import Hybrid
from tsallis_attention.study.train.learner import Learner
from tsallis_attention.study.train.numerics import DTYPES
from tsallis_attention.study.train.settings import Hyperparameters, Numerics, RunSettings

CLASSES = 10
PENALISED = Hyperparameters(
    lr=5e-4,
    batch_size=64,
    weight_decay=0.01,
    dropout=0.3,
    tsallis_q=1.466,
    entropy_target=0.974,
    penalty_weight=71.26,
)


@dataclass(frozen=True)
class Case:
    model: str
    stem: Stem
    image_size: int
    batch: int
    penalty: bool
    numerics: Numerics

    @property
    def architecture(self) -> Architecture:
        return replace(PAPER_MODELS[self.model], stem=self.stem)

    @property
    def settings(self) -> RunSettings:
        chosen = {
            "batch_size": self.batch,
            "penalty_weight": PENALISED.penalty_weight * self.penalty,
        }
        return RunSettings(
            architecture=self.architecture,
            hyperparameters=replace(PENALISED, **chosen),
            numerics=self.numerics,
            max_epochs=1,
            patience=1,
            shannon_band=False,
            seed=0,
        )

    @property
    def labels(self) -> dict[str, object]:
        return {
            "model": f"{self.model}, {self.stem}",
            "px": self.image_size,
            "batch": self.batch,
            "penalty": "yes" if self.penalty else "no",
        }


def speed_row(case: Case, peak: float, repeats: int) -> dict[str, object]:
    torch.compiler.reset()
    steps: dict[str, Step] = {
        "ours": partial(_learner(case).step, *random_batch(case.settings, case.image_size)),
        "eager": _plain_step(case, compiled=False),
        "compiled": _plain_step(case, compiled=True),
    }
    device = torch.device(case.numerics.device)
    ours, eager, compiled = time_side_by_side(steps, device, repeats).values()
    operations = case.batch * _operations(case.architecture, case.image_size, case.penalty)
    return case.labels | {
        "ours, images/s": _rate(case.batch / ours.seconds),
        "plain eager": _rate(case.batch / eager.seconds),
        "plain compiled": _rate(case.batch / compiled.seconds),
        "speed-up": f"{min(eager.seconds, compiled.seconds) / ours.seconds:.2f}",
        "share of peak": f"{operations / ours.seconds / peak:.0%}",
        "first step (ours, compiled), s": f"{ours.first_seconds:.0f}, {compiled.first_seconds:.0f}",
    }


def memory_row(case: Case) -> dict[str, object]:
    device = torch.device(case.numerics.device)
    ours = step_peak_bytes(_learner(case), *random_batch(case.settings, case.image_size))
    plain = peak_bytes(_plain_step(case, compiled=False), device)
    return case.labels | {
        "ours, MiB": mebibytes(ours),
        "plain eager, MiB": mebibytes(plain),
        "ratio": f"{ours / plain:.2f}",
    }


def step_peak_bytes(learner: Learner, pixels: torch.Tensor, labels: torch.Tensor) -> int:
    learner.graphs = None  # a replayed graph allocates nothing that could be seen
    learner.step(pixels, labels)
    return peak_bytes(partial(learner.step, pixels, labels), learner.device)


def random_batch(settings: RunSettings, image_size: int) -> tuple[torch.Tensor, torch.Tensor]:
    batch, device = settings.hyperparameters.batch_size, settings.numerics.device
    pixels = torch.randint(256, (batch, image_size, image_size, 3), dtype=torch.uint8)
    return pixels.to(device), torch.randint(2, (batch,), device=device)


def _learner(case: Case) -> Learner:
    return Learner(case.settings, case.image_size, CLASSES)


def _plain_step(case: Case, compiled: bool) -> Step:
    device, dtype = case.numerics.device, DTYPES[case.numerics.precision]
    model = Hybrid(case.architecture, case.image_size, CLASSES).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), PENALISED.lr)
    images = torch.randn(case.batch, 3, case.image_size, case.image_size, device=device)
    labels = torch.randint(CLASSES, (case.batch,), device=device)
    q = PENALISED.tsallis_q if case.penalty else None

    def loss() -> torch.Tensor:
        logits, entropies = plain_forward(model, images, q, PENALISED.dropout)
        total = F.cross_entropy(logits, labels)
        if entropies:
            gap = torch.stack([layer.mean() for layer in entropies]).mean()
            total = total + PENALISED.penalty_weight * (gap - PENALISED.entropy_target) ** 2
        return total

    forward = torch.compile(loss, dynamic=False) if compiled else loss

    def step() -> None:
        with torch.autocast(device, dtype, enabled=dtype != torch.float32):
            total = forward()
        total.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def _operations(architecture: Architecture, image_size: int, penalty: bool) -> float:
    """Matrix-product operations to train on one image, with the last block cut to its CLS row."""
    width, tokens, channels = (
        architecture.width,
        architecture.tokens(image_size),
        architecture.channels,
    )
    side = image_size if architecture.stem == "pool" else image_size / 2
    stem = sum(
        9 * channels[level] * channels[level + 1] * (side / 2**level) ** 2 * (3 if level else 2)
        for level in range(3)
    )
    whole_blocks = architecture.blocks - 1
    linear = 3 * tokens * width**2 * (3 + whole_blocks * (4 + 2 * MLP_RATIO))
    attention = 7 * tokens**2 * width * (whole_blocks + penalty)
    return 2 * (stem + linear + attention)


def _rate(images: float) -> str:
    return f"{images:.1f}" if images < 100 else f"{images:,.0f}"


class Cost(NamedTuple):
    train_seconds_per_image: float
    eval_seconds_per_image: float
    startup_seconds: float  # compilation, which a process pays once for each kind of run
    peak_bytes: int  # a step's tensors, the weights and the optimiser; not the images


def measure_cost(settings: RunSettings, image_size: int, classes: int) -> Cost:
    learner = Learner(settings, image_size, classes)
    pixels, labels = random_batch(settings, image_size)
    to_classify = pixels.repeat(-(-learner.network.eval_part // len(pixels)), 1, 1, 1)
    steps: dict[str, Step] = {
        "train": partial(learner.step, pixels, labels),
        "eval": partial(learner.logits, to_classify),
    }
    training, evaluation = time_side_by_side(steps, learner.device, repeats=2).values()
    weights = sum(parameter.nbytes for parameter in learner.model.parameters())
    return Cost(
        train_seconds_per_image=training.seconds / len(pixels),
        eval_seconds_per_image=evaluation.seconds / len(to_classify),
        startup_seconds=sum(max(0, t.first_seconds - t.seconds) for t in (training, evaluation)),
        peak_bytes=3 * weights + step_peak_bytes(learner, pixels, labels),
    )
