"""Matching layer names against the patterns that users write."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

Patterns = str | Iterable[str]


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
