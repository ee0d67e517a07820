"""The penalty: its definition, the fused operator, and the ways to put it on a model."""

from tsallis_attention.penalty.attention import RowEntropy, attend, attention_with_entropy
from tsallis_attention.penalty.entropy import effective_keys, tsallis_entropy
from tsallis_attention.penalty.monitor import EntropyMonitor
from tsallis_attention.penalty.penalty import TsallisPenalty
from tsallis_attention.penalty.report import EntropyReport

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
