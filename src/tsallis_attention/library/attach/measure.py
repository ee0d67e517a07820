"""Running one attention call through the fused operator, for every collector."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from tsallis_attention.library.attach.masks import over_visible_keys, plain_mask, visible_through
from tsallis_attention.library.attach.padding import mask_of_queries, padded_labels, padded_queries
from tsallis_attention.library.attach.scope import Scope, Subscription
from tsallis_attention.library.ops.attention import HIDDEN, RowEntropy, attend

_SMALLEST_HEAD = 16  # that the GPU's kernels multiply without padding it


class Call(NamedTuple):
    """The arguments of `scaled_dot_product_attention`."""

    query: Tensor
    key: Tensor
    value: Tensor
    attn_mask: Tensor | None = None
    dropout_p: float = 0.0
    is_causal: bool = False
    scale: float | None = None
    enable_gqa: bool = False


def measure(scope: Scope, call: Call, replace: bool, extra_keys: int = 0) -> Tensor | None:
    """Send the call's rows to each collector.

    With `replace`, the first penalty's pass gives the attention's output too. None is returned
    when the model's own call has to give it. The last `extra_keys` keys are not tokens.
    """
    scope.attention_calls += 1
    collecting = scope.collecting()
    if call.query.is_nested:
        if collecting:
            raise RuntimeError(
                f"{collecting[0].name!r} attends over nested tensors, which are not supported. "
                "Pad the batch and pass a mask."
            )
        return None

    mask, is_causal = plain_mask(call.attn_mask, call.is_causal, call.query.device)
    call = call._replace(attn_mask=mask, is_causal=is_causal)
    keys, visible = call.key.shape[-2], None if mask is None else visible_through(mask)
    padded = _padded(scope, call.query, keys, visible, extra_keys)

    output = None
    for subscription in collecting:
        collector = subscription.collector
        q = collector.q_on(call.query.device)
        replaces = collector.needs_gradient and replace and output is None
        if replaces:
            output, rows = attend(*call, q=q)
        else:
            # With no dropout, which the entropy precedes, the model's random numbers are untouched.
            with torch.set_grad_enabled(collector.needs_gradient):
                _, rows = attend(*call._replace(dropout_p=0.0), q=q)
        if visible is not None and visible is not mask:
            seen = visible.expand(*visible.shape[:-1], keys)
            if is_causal:
                seen = seen.expand(*seen.shape[:-2], call.query.shape[-2], keys).tril()
            rows = over_visible_keys(rows, seen, q)
        _send(scope, subscription, rows, call.query, padded, is_aside=not replaces)
    return output


def measure_scores(scope: Scope, scores: Tensor, visible: Tensor, extra_keys: int) -> None:
    """`measure`, given the `[batch, heads, queries, keys]` logits of a softmax."""
    scope.attention_calls += 1
    batch, heads, queries, keys = scores.shape
    dtype = torch.promote_types(scores.dtype, torch.float32)
    # To the operator they are a learned bias, on the product of blank queries and keys.
    query = scores.new_zeros((batch, heads, queries, _SMALLEST_HEAD), dtype=dtype)
    key = scores.new_zeros((batch, heads, keys, _SMALLEST_HEAD), dtype=dtype)
    padded = _padded(scope, query, keys, visible, extra_keys)
    for subscription in scope.collecting():
        collector = subscription.collector
        q = collector.q_on(scores.device)
        with (
            torch.set_grad_enabled(collector.needs_gradient),
            torch.autocast(scores.device.type, enabled=False),
        ):
            bias = scores.masked_fill(~visible, -math.inf)
            # The operator would take a row of very low logits for masked.
            top = bias.detach().amax(-1, keepdim=True).nan_to_num(neginf=0)
            bias -= torch.where(top < HIDDEN / 2, top, 0)
            rows = over_visible_keys(attend(query, key, key, bias, q=q)[1], visible, q)
        _send(scope, subscription, rows, query, padded, is_aside=True)


def _padded(
    scope: Scope, query: Tensor, keys: int, visible: Tensor | None, extra_keys: int
) -> Tensor | None:
    if visible is not None and extra_keys:
        visible = visible[..., : keys - extra_keys]
    mask = mask_of_queries(scope, query, keys - extra_keys, visible)
    return None if mask is None or not scope.collecting() else padded_queries(mask, query.shape[-2])


def _send(
    scope: Scope,
    subscription: Subscription,
    rows: RowEntropy,
    query: Tensor,
    padded: Tensor | None,
    is_aside: bool,
) -> None:
    real = subscription.real_queries
    if real is None:
        for left_out in padded, padded_labels(scope, query) if subscription.decodes else None:
            if left_out is not None:
                rows = RowEntropy(*rows[:2], rows.visible_keys.masked_fill(left_out, 0))
    call, training = scope.attention_calls - 1, scope.tap.module.training
    subscription.collector.send(subscription, rows, call, training, real, is_aside)
