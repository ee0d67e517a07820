"""Settings and data small enough to train in a moment."""

from dataclasses import replace

import numpy as np
import torch

from tsallis_attention.study.common.packed import PackedData, Split, write_packed
from tsallis_attention.study.models.architecture import Architecture
from tsallis_attention.study.train.numerics import resolve_numerics
from tsallis_attention.study.train.settings import Hyperparameters, RunSettings

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SETTINGS = RunSettings(
    architecture=Architecture(width=32, blocks=2, heads=2),
    hyperparameters=Hyperparameters(
        lr=2e-3,
        batch_size=16,
        weight_decay=0.01,
        dropout=0.1,
        tsallis_q=1.5,
        entropy_target=0.6,
        penalty_weight=10,
    ),
    numerics=resolve_numerics("cpu", "fp32"),
    max_epochs=4,
    patience=25,
    shannon_band=True,
    seed=0,
)


def settings_with(**changes):
    """`SETTINGS` with fields changed at any depth."""
    parts = {}
    for name in ("architecture", "hyperparameters", "numerics"):
        part = getattr(SETTINGS, name)
        parts[name] = replace(part, **{k: changes.pop(k) for k in vars(part) if k in changes})
    return replace(SETTINGS, **parts, **changes)


def pack_stripes(folder, splits=("train", "select", "score"), count=70):
    """Noisy images whose class is the direction of their stripes."""
    y, x = np.indices((24, 24, 1))[:2] // 2
    stripes = 200 * (np.stack([y, x, x + y]) % 2)
    generator, packed = np.random.default_rng(0), {}
    for name in splits:
        labels = generator.integers(3, size=count)
        images = generator.integers(20, size=(count, 24, 24, 3)) + stripes[labels]
        packed[name] = Split(images.astype(np.uint8), labels)
    write_packed(folder, packed, ["level", "upright", "chequered"])
    return PackedData.open(folder)
