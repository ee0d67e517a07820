"""The elementwise steps between the blockwise operator's matrix products.

They overwrite their scores, which keeps eager code in the cache. Compiled, each is one loop.
Scores are in base 2, since exp2 takes half the time of exp.
"""

import math
from typing import Literal, NamedTuple

import torch
from torch import Tensor

LN2 = math.log(2)


class Arithmetic(NamedTuple):
    q: float | Tensor  # a tensor keeps its value out of compiled code
    form: Literal["power", "near one", "shannon"]
    scale: float  # what scores that are not yet wide must be multiplied by
    wide: torch.dtype
    operand: torch.dtype  # of the matrix products
    spare: Tensor | None  # room for one block of wide numbers


def weigh(
    scores: Tensor, dropout: Tensor | None, arithmetic: Arithmetic
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Unnormalised weights, and each row's top score, mass of weights and total of terms."""
    scores = widen(scores, arithmetic)
    top = scores.amax(-1, keepdim=True).clamp_min_(torch.finfo(scores.dtype).min)
    weights, terms = _exponentiate(scores.sub_(top), arithmetic)
    # The top key has weight 1, so the clamp changes only rows with no visible key.
    mass = weights.sum(-1, keepdim=True).clamp_min_(1)
    if dropout is not None:
        weights.mul_(dropout)
    return weights.to(arithmetic.operand), top, mass, terms.sum(-1)


def differentiate(
    scores: Tensor,
    d_p: Tensor,
    dropout: Tensor | None,
    lse: Tensor,
    offset: Tensor,
    pull: Tensor,
    arithmetic: Arithmetic,
    d_dtype: torch.dtype,
) -> tuple[Tensor, Tensor]:
    """p after dropout, and the scores' gradient: p * (d_p - offset) - pull * term(p)."""
    scores, d_p = widen(scores, arithmetic), d_p.to(arithmetic.wide)
    p, terms = _exponentiate(scores.sub_(lse).clamp_max_(0), arithmetic)
    dropped = p
    if dropout is not None:
        d_p.mul_(dropout)
        dropped = dropout.mul_(p)
    d_scores = d_p.sub_(offset).mul_(p).addcmul_(terms, pull, value=-1)
    return dropped.to(arithmetic.operand), d_scores.to(d_dtype)


def widen(scores: Tensor, arithmetic: Arithmetic) -> Tensor:
    if scores.dtype == arithmetic.wide:
        return scores
    return scores.to(arithmetic.wide).mul_(arithmetic.scale)


def _exponentiate(log2_x: Tensor, arithmetic: Arithmetic) -> tuple[Tensor, Tensor]:
    """x and term(x), overwriting the argument."""
    q, spare = arithmetic.q, arithmetic.spare
    if spare is not None:
        spare = spare[: log2_x.numel()].view(log2_x.shape)
    # Smaller weights count as 0: their products would be subnormal, which is very slow.
    floor = math.log2(torch.finfo(log2_x.dtype).tiny) / 2
    if arithmetic.form == "power":
        terms = _exp2(torch.mul(log2_x, q, out=spare), floor)
        return _exp2(log2_x, floor), terms
    terms = torch.clamp_min(log2_x, floor, out=spare)
    if arithmetic.form == "shannon":
        terms.mul_(LN2)
    else:
        terms.mul_((q - 1) * LN2).expm1_().div_(q - 1)
    x = _exp2(log2_x, floor)
    return x, terms.mul_(x)


def _exp2(x: Tensor, floor: float) -> Tensor:
    return torch.threshold_(x, floor, -math.inf).exp2_()
