"""Augmenting a batch on its device, with no synchronisation, so that a CUDA graph can hold it."""

import torch
from torch import Tensor
from torch.distributions import Beta

from tsallis_attention.study.train.settings import Augmentation


def flip_and_crop(pixels: Tensor, augmentation: Augmentation) -> Tensor:
    """Mirror and shift each image of `[batch, size, size, 3]`, reflecting it at its edges."""
    count, size, device = len(pixels), pixels.shape[1], pixels.device
    most = round(augmentation.crop * size)
    if not (most or augmentation.flip):
        return pixels
    shifts = torch.randint(-most, most + 1, (2, count, 1), device=device)
    rows, columns = size - 1 - (size - 1 - (torch.arange(size, device=device) + shifts).abs()).abs()
    if augmentation.flip:
        columns = torch.where(torch.rand(count, 1, device=device) < 0.5, columns.flip(1), columns)
    images = torch.arange(count, device=device)
    return pixels[images[:, None, None], rows[:, :, None], columns[:, None, :]]


def mix_up(pixels: Tensor, alpha: float) -> tuple[Tensor, Tensor]:
    """Blend each image with the one before it. Also gives its own share, which is the larger."""
    concentration = torch.full((len(pixels),), alpha, device=pixels.device)
    share = Beta(concentration, concentration, validate_args=False).sample()
    share = torch.maximum(share, 1 - share)
    pixels = pixels.float()
    return torch.lerp(pixels.roll(1, 0), pixels, share[:, None, None, None]), share
