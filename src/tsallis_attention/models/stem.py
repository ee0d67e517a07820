"""The convolution blocks that turn an image into tokens."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tsallis_attention.models.architecture import NORM_GROUPS, Architecture
from tsallis_attention.models.fused_norm import norm_gelu_pool


class HalvingBlock(nn.Module):
    """Convolution, GroupNorm and GELU, halving the resolution by pooling or by a stride."""

    def __init__(self, inputs: int, outputs: int, pooled: bool, compile: bool) -> None:
        super().__init__()
        self.pooled, self.fused = pooled, compile
        self.conv = nn.Conv2d(inputs, outputs, 3, stride=1 if pooled else 2, padding=1)
        self.conv.weight.data = self.conv.weight.data.to(memory_format=torch.channels_last)
        self.norm = nn.GroupNorm(NORM_GROUPS, outputs)

    def forward(self, x: Tensor) -> Tensor:
        if not self.fused:
            x = F.gelu(self.norm(self.conv(x)))
            return F.max_pool2d(x, 2) if self.pooled else x
        assert self.conv.bias is not None
        y = F.conv2d(x, self.conv.weight, None, self.conv.stride, 1).permute(0, 2, 3, 1)
        return norm_gelu_pool(y, self.conv.bias, self.norm, self.pooled).permute(0, 3, 1, 2)


class Stem(nn.Module):
    def __init__(self, architecture: Architecture, image_size: int, compile: bool) -> None:
        super().__init__()
        pooled, width = architecture.stem == "pool", architecture.width
        self.blocks = nn.Sequential(
            *(HalvingBlock(*pair, pooled, compile) for pair in pairwise(architecture.channels))
        )
        self.cls = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.position = nn.Parameter(0.02 * torch.randn(1, architecture.tokens(image_size), width))

    def forward(self, images: Tensor) -> Tensor:
        """`[batch, 3, size, size]` to `[batch, tokens, width]`, the CLS token first."""
        patches = self.blocks(images).permute(0, 2, 3, 1).flatten(1, 2)
        cls = self.cls.expand(len(images), -1, -1) + self.position[:, :1]
        return torch.cat([cls, patches + self.position[:, 1:]], 1)
