"""Stored pixels to the network's input."""

import torch
from torch import Tensor, nn

from tsallis_attention.models.architecture import IMAGENET_MEAN, IMAGENET_STD


class Normalize(nn.Module):
    scale: Tensor
    shift: Tensor

    def __init__(self) -> None:
        super().__init__()
        mean, std = torch.tensor(IMAGENET_MEAN), torch.tensor(IMAGENET_STD)
        self.register_buffer("scale", 1 / (255 * std), persistent=False)
        self.register_buffer("shift", -mean / std, persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        """uint8 `[batch, size, size, 3]` to `[batch, 3, size, size]`, channels last in memory."""
        return torch.addcmul(self.shift, pixels, self.scale).permute(0, 3, 1, 2)
