"""A Tsallis-entropy penalty on attention, for any PyTorch model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tsallis_attention.penalty import (
        EntropyMonitor,
        EntropyReport,
        RowEntropy,
        TsallisPenalty,
        attend,
        attention_with_entropy,
        effective_keys,
        tsallis_entropy,
    )

__all__ = [
    "EntropyMonitor",
    "EntropyReport",
    "RowEntropy",
    "TsallisPenalty",
    "attend",
    "attention_with_entropy",
    "effective_keys",
    "tsallis_entropy",
]


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which the command line and the cheap stages should not pay.
    if name in __all__:
        return getattr(import_module("tsallis_attention.penalty"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
