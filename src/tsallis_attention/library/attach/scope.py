"""What is known while one tapped module's forward runs."""

import threading
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from tsallis_attention.library.collector import Collector
from tsallis_attention.library.torch_private import saving_hook


class Subscription:
    """What one collector wants of one module."""

    def __init__(
        self, collector: Collector, name: str, chosen: bool, is_cross: bool | None
    ) -> None:
        self.collector = collector
        self.name = name
        self.chosen = chosen
        self.is_cross = is_cross

    def __str__(self) -> str:
        return self.name


class Tapped(Protocol):
    """What a scope reads of the tap that opened it."""

    module: nn.Module
    argument_names: tuple[str, ...]
    subscriptions: tuple[Subscription, ...]


class Scope:
    def __init__(
        self, tap: Tapped, outer: "Scope | None", args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.tap = tap
        self.args = args
        self.kwargs = kwargs
        self.shared: _WholePass = _WholePass() if outer is None else outer.shared
        self.saving_hook = saving_hook()
        self.had_gradients = torch.is_grad_enabled()
        self.attention_calls = 0
        self.has_multiplied = False
        self.has_weights = False

    def collecting(self) -> list[Subscription]:
        return [
            one for one in self.tap.subscriptions if one.chosen and one.collector.is_collecting()
        ]


class _WholePass:
    def __init__(self) -> None:
        # The latest self-attention's, from which cross-attention learns its padded queries.
        self.self_attention_mask: Tensor | None = None
        self.self_attention_rows: tuple[int, ...] = ()


class _Thread(threading.local):
    def __init__(self) -> None:
        self.scope: Scope | None = None


thread = _Thread()
