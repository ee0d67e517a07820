"""The steps that are done once a row, for the blockwise form and for the CPU's kernels."""

import math

import torch
from torch import Tensor

from tsallis_attention.library.entropy import NEAR_ONE, max_entropy, power_log, renyi_from_tsallis
from tsallis_attention.library.ops.problem import Forward

LN2 = math.log(2)


def finish(output: Tensor, sums: Tensor, q: float) -> Forward:
    """Turn `sums` into `Forward.statistics`, in place.

    It stacks the mass of the weights, where the top key's is 1; the visible keys; an empty place;
    the total of the weights' terms; and, in base 2, the highest score and the first key's.
    """
    mass, visible, lse, total, peak, first = sums.unbind()
    log_mass, renyi = mass.log(), mass
    torch.add(peak, log_mass, alpha=1 / LN2, out=lse)
    first.sub_(lse).mul_(LN2)
    peak.mul_(LN2)
    # So far the terms are those of the weights; dividing by their mass gives those of p.
    if abs(q - 1) < NEAR_ONE:
        total.mul_((-q * log_mass).exp()).add_(power_log(-log_mass, q))
        entropy = -total
        renyi.copy_(renyi_from_tsallis(entropy, q))
    else:
        torch.div(q * log_mass - total.clamp_min(1).log(), q - 1, out=renyi)
        total.mul_((-q * log_mass).exp())
        entropy = (1 - total) / (q - 1)
    entropy = (entropy / max_entropy(visible, q)).clamp_(0, 1).masked_fill_(visible < 2, 0)
    return Forward(output, entropy, sums)


def coefficients(
    saved: Forward, d_output: Tensor, d_entropy: Tensor, q: float
) -> tuple[Tensor, Tensor, Tensor]:
    """`lse`, `offset` and `pull`. The scores' gradient is `p * (d_p - offset) - pull * term(p)`."""
    _, visible, lse, total, *_ = saved.statistics.unbind()
    pull = d_entropy * (q if abs(q - 1) < NEAR_ONE else q / (q - 1))
    pull = (pull / max_entropy(visible, q)).masked_fill_(visible < 2, 0)
    offset = (d_output.to(lse.dtype) * saved.output).sum(-1)
    return lse, offset.addcmul_(pull, total, value=-1), pull
