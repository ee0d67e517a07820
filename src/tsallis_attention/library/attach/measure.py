"""Running one attention call through the fused operator, for every collector."""

from typing import NamedTuple

import torch
from torch import Tensor

from tsallis_attention.library.attach.padding import mask_of_queries, padded_queries
from tsallis_attention.library.attach.scope import Scope
from tsallis_attention.library.ops.attention import RowEntropy, attend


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
    index = scope.attention_calls
    scope.attention_calls += 1
    collecting = scope.collecting()
    if call.query.is_nested:
        if collecting:
            raise RuntimeError(
                f"{collecting[0].name!r} attends over nested tensors, which are not supported. "
                "Pad the batch and pass a mask."
            )
        return None

    keys, mask = call.key.shape[-2] - extra_keys, call.attn_mask
    if mask is not None and extra_keys:
        mask = mask[..., :keys]
    mask = mask_of_queries(scope, call.query, keys, mask)
    padded = padded_queries(mask, call.query.shape[-2]) if mask is not None and collecting else None

    output = None
    for subscription in collecting:
        collector = subscription.collector
        q = collector.q_on(call.query.device)
        if collector.needs_gradient and replace and output is None:
            output, rows = attend(*call, q=q)
        else:
            # With no dropout, which the entropy precedes, the model's random numbers are untouched.
            with torch.set_grad_enabled(collector.needs_gradient):
                _, rows = attend(*call._replace(dropout_p=0.0), q=q)
        if padded is not None:
            rows = RowEntropy(*rows[:2], rows.visible_keys.masked_fill(padded, 0))
        collector.send(subscription, rows, index, scope.tap.module.training)
    return output
