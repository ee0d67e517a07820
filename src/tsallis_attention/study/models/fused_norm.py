"""Bias, GroupNorm, GELU and max-pooling in two passes each way over one full-size tensor.

Stock layers keep three such tensors and cross them about twenty times. Maps are `[batch, rows,
columns, channels]`. The steps are compiled apart, which fixes what is stored between them.
"""

from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tsallis_attention.library.torch_private import compiled
from tsallis_attention.study.models.architecture import NORM_GROUPS


def norm_gelu_pool(y: Tensor, bias: Tensor, norm: nn.GroupNorm, pooled: bool) -> Tensor:
    """`gelu(norm(y + bias))`, and if `pooled`, the maximum of each 2x2 window of it."""
    return _NormGeluPool.apply(y, bias, norm.weight, norm.bias, norm.eps, pooled)


class _NormGeluPool(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, y: Tensor, bias: Tensor, gain: Tensor, level: Tensor, eps: float, pooled: bool
    ) -> Tensor:
        y, bias, gain, level = (x.detach() for x in (y, bias, gain, level))
        statistics, scale, shift = compiled(_normalising_map)(y, bias, gain, level, eps)
        if pooled:
            output, winners, corners = compiled(_activate_and_pool)(y, scale, shift)
        else:
            output, winners, corners = compiled(_activate)(y, scale, shift), y, None
        ctx.save_for_backward(y, winners, corners, gain, scale, shift, *statistics)
        return output

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        y, winners, corners, gain, scale, shift, *statistics = ctx.saved_tensors
        d_winners, slope, intercept, d_parameters = compiled(_through_norm)(
            d_output.contiguous(), winners, scale, shift, gain, statistics, y.shape[1] * y.shape[2]
        )
        d_y = compiled(_spread)(d_winners, corners, y, slope, intercept)
        return d_y, *d_parameters, None, None


def _normalising_map(
    y: Tensor, bias: Tensor, gain: Tensor, level: Tensor, eps: float
) -> tuple[tuple[Tensor, ...], Tensor, Tensor]:
    """`norm(y + bias)` as `y * scale + shift`, with one of each for an image and a channel."""
    y, area = y.to(gain.dtype), y.shape[1] * y.shape[2]
    mean = _map_sum(y) / area
    variance = (_map_sum(y * y) / area - mean * mean).clamp_min(0)
    offset = mean + bias - _group_mean(mean + bias)
    precision = (_group_mean(variance + offset * offset) + eps).rsqrt()
    centre = mean - offset
    return (centre, precision, offset), gain * precision, level - gain * precision * centre


def _activate(y: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return F.gelu(y * scale + shift).to(y.dtype)


def _activate_and_pool(y: Tensor, scale: Tensor, shift: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each window's output, the value of `y` that gave it, and that value's corner, 0 to 3."""
    rows, columns = y.shape[1] // 2 * 2, y.shape[2] // 2 * 2
    values = [y[:, row:rows:2, column:columns:2] for row in (0, 1) for column in (0, 1)]
    # GELU falls and then rises, so the winner is the window's highest or its lowest value.
    high, low = reduce(torch.maximum, values), reduce(torch.minimum, values)
    from_high, from_low = F.gelu(high * scale + shift), F.gelu(low * scale + shift)
    winners = torch.where(from_high - from_low >= 0, high, low)
    corners = torch.full_like(winners, 3)
    for corner in (2, 1, 0):  # the first of equal values wins, as in max-pooling
        corners = torch.where(values[corner] == winners, corner, corners)
    return torch.maximum(from_high, from_low).to(y.dtype), winners, corners


def _through_norm(
    d_output: Tensor,
    winners: Tensor,
    scale: Tensor,
    shift: Tensor,
    gain: Tensor,
    statistics: list[Tensor],
    area: int,
) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
    """`y`'s gradient as a part at the winners plus `y * slope + intercept`; the parameters'."""
    centre, precision, offset = statistics
    d_normed = torch.ops.aten.gelu_backward(d_output.to(gain.dtype), winners * scale + shift)
    d_level = _map_sum(d_normed)
    d_gain = _map_sum(d_normed * (winners - centre)) * precision
    slope = -_group_mean(gain * d_gain) * precision * precision / area
    at_centre = -_group_mean(gain * d_level) * precision / area
    d_bias = scale * d_level + area * (at_centre + slope * offset)
    d_parameters = [d.sum((0, 1, 2)) for d in (d_bias, d_gain, d_level)]
    return (d_normed * scale).to(winners.dtype), slope, at_centre - slope * centre, d_parameters


def _spread(
    d_winners: Tensor, corners: Tensor | None, y: Tensor, slope: Tensor, intercept: Tensor
) -> Tensor:
    if corners is not None:
        each_corner = torch.arange(4, device=y.device, dtype=y.dtype).view(2, 1, 2, 1)
        won = corners[:, :, None, :, None] == each_corner
        d_winners = torch.where(won, d_winners[:, :, None, :, None], 0).flatten(3, 4).flatten(1, 2)
        d_winners = F.pad(d_winners, (0, 0, 0, y.shape[2] % 2, 0, y.shape[1] % 2))
    return (d_winners + y * slope + intercept).to(y.dtype)


def _map_sum(x: Tensor) -> Tensor:
    """In two steps, which gives a GPU enough separate sums to work on."""
    return x.sum(2, keepdim=True).sum(1, keepdim=True)


def _group_mean(x: Tensor) -> Tensor:
    groups = x.unflatten(-1, (NORM_GROUPS, -1))
    # Added one by one, since Triton 3.6 fails to compile these reductions when they are fused.
    mean = reduce(torch.add, groups.split(1, -1)) / groups.shape[-1]
    return mean.expand_as(groups).flatten(-2)
