"""One penalty or monitor on one model: which modules are tapped, and under what names."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

import torch
from torch import nn

from tsallis_attention.library.attach.scope import Subscription
from tsallis_attention.library.attach.tap import Tap
from tsallis_attention.library.collector import Collector
from tsallis_attention.library.torch_private import WRAPPER_NAMES, uncompiled

Patterns = str | Iterable[str]


class Attachment:
    def __init__(
        self,
        collector: Collector,
        model: nn.Module,
        layers: Patterns,
        exclude: Patterns,
        cross_attention: Patterns | None,
    ) -> None:
        modules = _named_modules(model)
        self.module_names = names = list(modules)
        chosen = select(names, layers, "layers") - select(names, exclude, "exclude")
        crossing = None
        if cross_attention is not None:
            crossing = select(names, cross_attention, "cross_attention")

        configs = (getattr(module, "config", None) for module in modules.values())
        has_decoder = any(getattr(config, "is_encoder_decoder", False) for config in configs)

        self._subscriptions: dict[nn.Module, Subscription] = {}
        for name, module in modules.items():
            if isinstance(module, torch.jit.ScriptModule):
                if name in chosen:
                    raise ValueError(
                        f"{name!r} is TorchScript, inside which attention cannot be reached. "
                        "Attach to the unscripted model, or leave it out with exclude=."
                    )
            elif _may_attend(module):
                # Those not chosen are tapped too, or their calls would pass for their parent's.
                is_cross = None if crossing is None else name in crossing
                decodes = has_decoder and "decoder" in name.split(".")
                self._subscriptions[module] = Subscription(
                    collector, name, name in chosen, is_cross, decodes
                )
        if not any(subscription.chosen for subscription in self._subscriptions.values()):
            raise ValueError(
                "There is no attention to attach to: the chosen modules are only containers and "
                "plain layers such as nn.Linear. `layers` must name attention modules, or "
                "modules that hold them."
            )
        self._taps: list[tuple[Tap, Subscription]] = []

    @property
    def subscriptions(self) -> list[Subscription]:
        return list(self._subscriptions.values())

    def install(self, siblings: list["Attachment"]) -> None:
        """Tap the modules. `siblings` are the same collector's other attachments."""
        if any(self._subscriptions.keys() & other._subscriptions.keys() for other in siblings):
            raise ValueError(
                "It is already attached to this model, which would be counted twice. "
                "Call remove() first."
            )
        for module, subscription in self._subscriptions.items():
            if siblings:
                # Two models may well name their layers alike.
                subscription.name = f"{len(siblings)}/{subscription.name}"
            tap = Tap.on(module)
            tap.subscribe(subscription)
            self._taps.append((tap, subscription))

    def uninstall(self) -> None:
        for tap, subscription in self._taps:
            tap.unsubscribe(subscription)


def _named_modules(model: nn.Module) -> dict[str, nn.Module]:
    """The modules under the names that they have in the model before any wrapping."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"attach takes an nn.Module, not {type(model).__name__}")
    if any(isinstance(module, nn.DataParallel) for module in model.modules()):
        raise ValueError("nn.DataParallel is not supported; use DistributedDataParallel.")
    for wrapped in (uncompiled(model), model):
        if isinstance(wrapped, nn.parallel.DistributedDataParallel):
            return _named_modules(wrapped.module)
    # A wrapper comes before what it wraps, and so is replaced by it.
    named = {
        ".".join(part for part in name.split(".") if part not in WRAPPER_NAMES): module
        for name, module in model.named_modules()
    }
    return {name or type(module).__name__: module for name, module in named.items()}


def _may_attend(module: nn.Module) -> bool:
    """False for PyTorch's own plain layers and containers, which are most of a model."""
    home = getattr(type(module).forward, "__module__", None) or ""
    return (
        isinstance(module, nn.MultiheadAttention)
        or home == nn.Transformer.__module__
        or not home.startswith("torch.nn.")
        or "forward" in vars(module)
    )


def matches(name: str, pattern: str) -> bool:
    """Whether the shell-style `pattern` names this layer, or a module that holds it."""
    return fnmatchcase(name, pattern) or any(fnmatchcase(name, pattern + end) for end in _INSIDE)


def select(names: Collection[str], patterns: Patterns, argument: str) -> set[str]:
    """The names that match. A pattern that matches none is a typo, and so an error."""
    selected: set[str] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not isinstance(pattern, str):
            raise TypeError(f"{argument} takes module names, not {type(pattern).__name__}")
        found = {name for name in names if matches(name, pattern)}
        if not found:
            likely = [name for name in names if "att" in name.rpartition(".")[2].lower()]
            raise ValueError(
                f"{argument}: no module matches {pattern!r}. Names are those of "
                f"model.named_modules(), such as {(likely or list(names))[:3]}."
            )
        selected |= found
    return selected


# "blocks.0" holds "blocks.0.attn", and "attn:1" is the second attention call of "attn".
_INSIDE = (".*", ":*")
