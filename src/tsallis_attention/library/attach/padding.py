"""Which queries are padding. Masks name only keys, so this is inferred."""

import torch
from torch import Tensor

from tsallis_attention.library.attach.scope import Scope
from tsallis_attention.library.ops.problem import hiding_level

_NOT_SEQUENCES = ("mask", "bias", "pos", "rope", "rotary", "freq")


def mask_of_queries(scope: Scope, query: Tensor, keys: int, mask: Tensor | None) -> Tensor | None:
    """The self-attention mask over this call's queries: its own, or else the latest one.

    A decoder's cross-attention has the queries of the self-attention just before it.
    """
    if mask is None and scope.shared.self_attention_mask is None:
        return None
    queries = query.shape[-2]
    rows = (query.ndim, query.shape[0], queries)
    if _is_self_attention(scope, queries, keys):
        scope.shared.self_attention_mask, scope.shared.self_attention_rows = mask, rows
        return mask
    return scope.shared.self_attention_mask if scope.shared.self_attention_rows == rows else None


def padded_queries(mask: Tensor, queries: int) -> Tensor:
    """True for a token that no query may see, in any head. Broadcasts to the rows."""
    # With cached or prefix keys, the queries are the last tokens.
    own = torch.atleast_2d(mask.detach())[..., -queries:]
    padded = _hidden(own.amax(-2))
    if own.shape[-2] == own.shape[-1]:
        # Where no token sees itself, the last one is hidden from all without being padding.
        padded = padded & ~_hidden(own.diagonal(0, -2, -1).amax(-1, keepdim=True))
    return padded.all(-2, keepdim=True) if mask.ndim > 3 else padded


def _hidden(mask: Tensor) -> Tensor:
    return ~mask if mask.dtype == torch.bool else mask <= hiding_level(mask.dtype)


def _is_self_attention(scope: Scope, queries: int, keys: int) -> bool:
    if keys < queries:
        return False
    for subscription in scope.tap.subscriptions:
        if subscription.is_cross is not None:
            return not subscription.is_cross
    sequences = _sequences(scope)
    if not sequences or sequences[0].ndim > 3:  # already split into heads, or an image
        return keys == queries
    first = sequences[0]
    others = [x for x in sequences[1:] if x.ndim == first.ndim and keys in x.shape[:-1]]
    if others and others[0] is not first:
        return False
    return keys == queries or (queries in first.shape[-2:-1] and keys not in first.shape[:-1])


def _sequences(scope: Scope) -> list[Tensor]:
    """The module's arguments that may be tokens, in the order of its signature."""
    names = scope.tap.argument_names
    named = [(names[min(i, len(names) - 1)], value) for i, value in enumerate(scope.args)]
    named += [(name, scope.kwargs[name]) for name in names if name in scope.kwargs]
    named += [(name, value) for name, value in scope.kwargs.items() if name not in names]
    return [
        value
        for name, value in named
        if isinstance(value, Tensor)
        and value.is_floating_point()
        and not any(word in name for word in _NOT_SEQUENCES)
    ]
