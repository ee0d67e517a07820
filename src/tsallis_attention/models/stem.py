"""The convolution blocks that turn an image into tokens."""

from functools import reduce
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tsallis_attention.models.architecture import NORM_GROUPS, Architecture


class HalvingBlock(nn.Module):
    """Convolution, GroupNorm and GELU, halving the resolution by pooling or by a stride."""

    def __init__(self, inputs: int, outputs: int, pooled: bool) -> None:
        super().__init__()
        self.pooled = pooled
        self.conv = nn.Conv2d(inputs, outputs, 3, stride=1 if pooled else 2, padding=1)
        self.norm = nn.GroupNorm(NORM_GROUPS, outputs)

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            return self.fusable_forward(x)
        x = F.gelu(self.norm(self.conv(x)))
        return F.max_pool2d(x, 2) if self.pooled else x

    def fusable_forward(self, x: Tensor) -> Tensor:
        """The same function, arranged so that a compiler keeps one full-size tensor."""
        y = F.conv2d(x, self.conv.weight, None, self.conv.stride, 1).permute(0, 2, 3, 1)
        scale, shift = self._normalising_map(y)
        if self.pooled:
            y = _window_winners(y, scale, shift)
        return F.gelu(y * scale + shift).to(y.dtype).permute(0, 3, 1, 2)

    def _normalising_map(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """The bias and GroupNorm of `[batch, rows, columns, channels]` as one scale and shift."""
        assert self.conv.bias is not None
        y = y.to(self.norm.weight.dtype)
        mean, square = (moment.mean(2).mean(1) for moment in (y, y * y))
        variance = (square - mean * mean).clamp_min(0)
        offset = mean + self.conv.bias
        offset = offset - _group_mean(offset)
        scale = self.norm.weight * (_group_mean(variance + offset * offset) + self.norm.eps).rsqrt()
        shift = self.norm.bias + (offset - mean) * scale
        return scale[:, None, None], shift[:, None, None]


class Stem(nn.Module):
    def __init__(self, architecture: Architecture, image_size: int) -> None:
        super().__init__()
        pooled, width = architecture.stem == "pool", architecture.width
        self.blocks = nn.Sequential(
            *(HalvingBlock(*channels, pooled) for channels in pairwise(architecture.channels))
        )
        self.cls = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.position = nn.Parameter(0.02 * torch.randn(1, architecture.tokens(image_size), width))

    def forward(self, images: Tensor) -> Tensor:
        """`[batch, 3, size, size]` to `[batch, tokens, width]`, the CLS token first."""
        patches = self.blocks(images).permute(0, 2, 3, 1).flatten(1, 2)
        return torch.cat([self.cls.expand(images.shape[0], -1, -1), patches], 1) + self.position


def _group_mean(x: Tensor) -> Tensor:
    groups = x.unflatten(1, (NORM_GROUPS, -1))
    return groups.mean(2, keepdim=True).expand_as(groups).flatten(1)


def _window_winners(y: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """From each 2x2 window, the value that gives the largest `gelu(y * scale + shift)`.

    GELU falls and then rises, so the winner is the window's highest or its lowest value.
    """
    rows, columns = y.shape[1] // 2, y.shape[2] // 2
    windows = y[:, : 2 * rows, : 2 * columns].unflatten(2, (columns, 2)).unflatten(1, (rows, 2))
    corners = [windows.detach()[:, :, row, :, column] for row in (0, 1) for column in (0, 1)]
    high, low = reduce(torch.maximum, corners), reduce(torch.minimum, corners)
    best = torch.where(F.gelu(high * scale + shift) >= F.gelu(low * scale + shift), high, low)
    # The first of equal values wins, as in max-pooling.
    first = torch.full_like(best, 3)
    for index in (2, 1, 0):
        first = torch.where(corners[index] == best, index, first)
    position = torch.arange(4, device=y.device).view(2, 1, 2, 1)
    winners = torch.where(first[:, :, None, :, None] == position, windows, 0)
    return winners.sum((2, 4), dtype=y.dtype)
