"""The method written plainly in float64, sharing no code with the package."""

import math

import torch


def reference_attention(query, key, value, mask=None, causal=False, scale=None, q=1.5, keep=None):
    """Output, normalised entropy, effective keys and visible keys, from the whole matrix."""
    query, key, value = query.double(), key.double(), value.double()
    if query.ndim == key.ndim == 4:
        key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    visible = torch.ones_like(scores, dtype=torch.bool)
    if causal:
        visible = visible.tril()
    if mask is not None and mask.dtype == torch.bool:
        visible = visible & mask
    elif mask is not None:
        visible = visible & (mask > mask.new_tensor(-1e4))
        scores = scores + torch.where(visible, mask.double(), 0)
    count = visible.sum(-1).double()
    log_p = torch.where(visible, scores.masked_fill(~visible, -1e300).log_softmax(-1), 0)
    p, n = log_p.exp() * visible, count.clamp_min(2)
    if q == 1:
        entropy = -(p * log_p).sum(-1)
        entropy, effective = entropy / n.log(), entropy.exp()
    else:
        power = ((q * log_p).exp() * visible).sum(-1)
        entropy, effective = (1 - power) / (1 - n ** (1 - q)), power ** (1 / (1 - q))
    output = (p if keep is None else p * keep) @ value
    return output, entropy * (count > 1), torch.where(count > 0, effective, 1), count


def relative_error(actual, expected):
    actual, expected = actual.detach().double().cpu(), expected.detach().double().cpu()
    error = (actual - expected).norm() / expected.norm().clamp_min(1e-30)
    return math.inf if error.isnan() else error.item()
