"""Scaled dot-product attention that also gives each row's entropy, with no n x n matrix."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tsallis_attention.library.entropy import check_q
from tsallis_attention.library.ops.custom_op import fused_attention
from tsallis_attention.library.ops.dropout import draw_words
from tsallis_attention.library.ops.problem import HIDDEN, STATISTICS

__all__ = ["HIDDEN", "RowEntropy", "attend", "attention_with_entropy"]


class RowEntropy(NamedTuple):
    """Each is `[batch, heads, queries]`. Only `entropy`, which is normalised, has a gradient.

    The operator gives all five. Rows that are made by hand may leave out the last two.
    """

    entropy: Tensor
    log_effective_keys: Tensor
    visible_keys: Tensor
    max_logit: Tensor | Any = None
    """The highest visible score, after the scale and any bias."""
    log_first_share: Tensor | Any = None
    """ln p of the first key, or -inf where that is hidden."""

    def map(self, change: Callable[[Tensor], Tensor]) -> "RowEntropy":
        entropy, log_effective_keys, visible_keys, *optional = self
        return RowEntropy(
            change(entropy),
            change(log_effective_keys),
            change(visible_keys),
            *(None if x is None else change(x) for x in optional),
        )

    def without(self, left_out: Tensor) -> "RowEntropy":
        """With no visible key in these rows, so that they do not count."""
        return self.changed(visible_keys=self.visible_keys.masked_fill(left_out, 0))

    def changed(self, **fields: Tensor) -> "RowEntropy":
        """As `_replace`, whose result cannot leave a graph that torch 2.11 compiles."""
        return RowEntropy(**(self._asdict() | fields))


def attention_with_entropy(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float | Tensor = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    q: float | Tensor = 1.5,
) -> tuple[Tensor, Tensor]:
    """`scaled_dot_product_attention`'s output, and the entropy of each row of weights.

    For a row p over n visible keys, taken before dropout, the entropy is

        (1 - sum p^q) / (1 - n^(1 - q)),    or  -sum p ln p / ln n  at q = 1,

    and 0 where n < 2. Both results are differentiable, and memory is linear in the length.
    """
    output, rows = attend(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa, q)
    return output, rows.entropy


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float | Tensor = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    q: float | Tensor = 1.5,
) -> tuple[Tensor, RowEntropy]:
    """`attention_with_entropy`, with all that `RowEntropy` says of each row."""
    device = query.device
    if torch.is_autocast_enabled(device.type) and query.dtype != torch.float64:
        dtype = torch.get_autocast_dtype(device.type)
        query, key, value = query.to(dtype), key.to(dtype), value.to(dtype)
    _check_tensors(query, key, value, attn_mask)
    if not isinstance(q, Tensor):
        check_q(q)
    if not isinstance(dropout_p, Tensor) and not 0 <= dropout_p <= 1:
        raise ValueError(f"dropout_p must be between 0 and 1, not {dropout_p}")
    if scale is None:
        scale = 1 / math.sqrt(query.shape[-1])
    elif scale <= 0:  # the kernels take a row's maximum before they scale it
        query, scale = query * scale, 1.0

    leading = _leading_shape(query, key, value, enable_gqa)
    rows_shape = (*leading, query.shape[-2])
    if attn_mask is not None:
        attn_mask = _mask_in_four_dimensions(attn_mask, (*rows_shape, key.shape[-2]))
    # The kernels want as many key heads as value heads. Dynamo cannot trace `math.lcm` on 3.15.
    grouped = leading and _heads(key) == _heads(value)
    key_leading = (*leading[:-1], _heads(key)) if grouped else leading
    query = _in_four_dimensions(query, leading)
    key, value = _in_four_dimensions(key, key_leading), _in_four_dimensions(value, key_leading)

    dtype = torch.promote_types(query.dtype, torch.float32)
    if math.prod(rows_shape) * key.shape[2] == 0:
        # Nothing to attend to: empty products give the zeros and keep the graph connected.
        scores = query @ key[:, :1].mT
        output, entropy = scores @ value[:, :1], scores.sum(-1, dtype=dtype)
        statistics = entropy.new_zeros((STATISTICS, *entropy.shape))
    else:
        rate = words = None
        if isinstance(dropout_p, Tensor) or dropout_p > 0:
            rate = _scalar(dropout_p, dtype, device)
            words = draw_words(key.shape[2] + math.prod(rows_shape), device=device)
        q = _scalar(q, dtype, device)
        output, entropy, statistics = fused_attention(
            query, key, value, attn_mask, q, rate, words, is_causal, scale
        )
    rows = RowEntropy(entropy, statistics[0], statistics[1], statistics[4], statistics[5])
    if len(leading) == 2:
        return output, rows
    return output.reshape(*rows_shape, value.shape[3]), rows.map(lambda x: x.reshape(rows_shape))


def _check_tensors(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> None:
    if not (query.is_floating_point() and query.dtype == key.dtype == value.dtype):
        raise TypeError(
            "query, key and value must share one floating-point dtype, "
            f"not {query.dtype}, {key.dtype} and {value.dtype}"
        )
    if mask is not None and not (mask.dtype == torch.bool or mask.is_floating_point()):
        raise TypeError(f"attn_mask must be boolean or floating-point, not {mask.dtype}")
    if any(x is not None and x.device != query.device for x in (key, value, mask)):
        raise ValueError(f"key, value and attn_mask must be on query's device, {query.device}")
    if (
        min(query.ndim, key.ndim, value.ndim) < 2
        or query.shape[-1] != key.shape[-1]
        or key.shape[-2] != value.shape[-2]
    ):
        raise ValueError(
            "expected query [..., queries, size], key [..., keys, size] and value "
            f"[..., keys, value size], not {_shapes(query, key, value)}"
        )


def _leading_shape(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> tuple[int, ...]:
    """The result's dimensions before its queries; the last of them is the heads."""
    shapes = [tuple(x.shape[:-2]) for x in (query, key, value)]
    if shapes[0] == shapes[1] == shapes[2]:
        return shapes[0]
    if enable_gqa:
        if _heads(query) % _heads(key) or _heads(query) % _heads(value):
            raise ValueError(
                f"key's and value's heads must divide query's: {_shapes(query, key, value)}"
            )
        shapes[1:] = [(*shape[:-1], 1) for shape in shapes[1:]]
    try:
        return tuple(torch.broadcast_shapes(*shapes))
    except RuntimeError:
        raise ValueError(
            f"the batches and heads of {_shapes(query, key, value)} do not match; "
            "fewer key heads than query heads need enable_gqa=True"
        ) from None


def _in_four_dimensions(x: Tensor, leading: tuple[int, ...]) -> Tensor:
    if x.ndim == 4 and x.shape[:2] == leading:
        return x
    heads = leading[-1] if leading else 1
    if 1 < _heads(x) < heads:
        x = x.repeat_interleave(heads // _heads(x), -3)
    return x.expand(*leading, -1, -1).reshape(math.prod(leading[:-1]), heads, *x.shape[-2:])


def _mask_in_four_dimensions(mask: Tensor, scores: tuple[int, ...]) -> Tensor:
    shape = (*[1] * (len(scores) - mask.ndim), *mask.shape)
    if len(shape) > len(scores) or any(
        size != 1 and size != full for size, full in zip(shape, scores, strict=True)
    ):
        raise ValueError(f"attn_mask {_shapes(mask)} does not broadcast to scores {list(scores)}")
    if len(shape) <= 4:
        return mask.view(*[1] * (4 - mask.ndim), *mask.shape)
    if math.prod(shape[:-3]) > 1:
        mask = mask.expand(*scores[:-3], *shape[-3:])
    return mask.reshape(-1, *shape[-3:])


def _scalar(number: float | Tensor, dtype: torch.dtype, device: torch.device) -> Tensor:
    if isinstance(number, Tensor):
        return number.detach().to(device, dtype).reshape(())
    if torch.compiler.is_compiling():
        # The one form in which the compiler keeps a float symbolic.
        return torch.ones((), dtype=dtype, device=device) * number
    return torch.full((), number, dtype=dtype, device=device)


def _heads(x: Tensor) -> int:
    return x.shape[-3] if x.ndim > 2 else 1


def _shapes(*tensors: Tensor) -> str:
    return ", ".join(str(list(x.shape)) for x in tensors)
