"""Dropout masks hashed from one random word a row and one a column.

A mask is then cheap to make, costs no memory to keep for the backward pass, and is the same
in eager code, in compiled code and in the kernels.
"""

import torch
from torch import Tensor

# Odd 32-bit multipliers, as signed integers.
MIX_FIRST = -1640531535
MIX_SECOND = -2048144777


def draw_words(*shape: int, device: torch.device) -> Tensor:
    return torch.randint(-(2**31), 2**31 - 1, shape, dtype=torch.int32, device=device)


def kept(row_words: Tensor, column_words: Tensor, rate: Tensor) -> Tensor:
    """True with probability 1 - rate, in the shape `[*rows, columns]`."""
    mixed = (row_words.unsqueeze(-1) ^ column_words) * MIX_FIRST
    mixed = (mixed ^ ((mixed >> 16) & 0xFFFF)) * MIX_SECOND
    return mixed >= least_kept(rate)


def least_kept(rate: Tensor) -> Tensor:
    return ((rate.float() - 0.5) * 2.0**32).clamp_max(2.0**31 - 128).int()


def survivor_scale(rate: Tensor) -> Tensor:
    return torch.where(rate < 1, 1 / (1 - rate), 0)
