"""The method with whole attention matrices and stock layers: the baseline of every ratio."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def plain_attention(query: Tensor, key: Tensor, value: Tensor, q: float) -> tuple[Tensor, Tensor]:
    keys = key.shape[-2]
    weights = torch.softmax((query / math.sqrt(query.shape[-1])) @ key.mT, -1)
    p = weights.float().clamp_min(torch.finfo(torch.float32).tiny)
    if q == 1:
        entropy = (p * p.log()).sum(-1) / -math.log(keys)
    else:
        entropy = ((p**q).sum(-1) - 1) / (keys ** (1 - q) - 1)
    return weights @ value, entropy


def plain_forward(
    model: Any, images: Tensor, q: float | None, dropout: float
) -> tuple[Tensor, list[Tensor]]:
    """Logits and each layer's entropies, from a `Hybrid`'s layers but none of its code."""
    x = images
    for stage in model.stem.blocks:
        x = F.gelu(stage.norm(stage.conv(x)))
        x = F.max_pool2d(x, 2) if stage.pooled else x
    x = torch.cat([model.stem.cls.expand(len(x), 1, -1), x.flatten(2).mT], 1) + model.stem.position
    entropies = []
    for block in model.blocks:
        heads = block.qkv(block.norm1(x)).view(*x.shape[:2], 3, block.heads, -1)
        query, key, value = heads.permute(2, 0, 3, 1, 4)
        query, key = block.query_norm(query), block.key_norm(key)
        if q is None:
            mixed = F.scaled_dot_product_attention(query, key, value)
        else:
            mixed, entropy = plain_attention(query, key, value, q)
            entropies.append(entropy)
        x = x + F.dropout(block.proj(mixed.transpose(1, 2).reshape(x.shape)), dropout)
        hidden = F.dropout(F.gelu(block.expand(block.norm2(x))), dropout)
        x = x + F.dropout(block.contract(hidden), dropout)
    return model.head(x[:, 0]), entropies
