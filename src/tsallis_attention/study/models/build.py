"""Making the network that an architecture names."""

from pkgutil import resolve_name

from torch import nn

from tsallis_attention.study.models.architecture import (
    OWN_KINDS,
    Architecture,
    OwnModel,
    UnusableModel,
)
from tsallis_attention.study.models.hybrid import Hybrid, HybridNetwork
from tsallis_attention.study.models.network import Network

# What a wrong name or option raises in other people's code.
MISTAKES = (
    AssertionError,
    AttributeError,
    ImportError,
    KeyError,
    SyntaxError,
    TypeError,
    ValueError,
)


def build_network(
    architecture: Architecture | OwnModel,
    image_size: int,
    classes: int,
    dropout: float = 0.0,
    qk_norm: bool = False,
    compile: bool = False,
) -> Network:
    """Only the hybrid is compiled. A factory is imported and run, so its name must be trusted."""
    if isinstance(architecture, Architecture):
        hybrid = Hybrid(architecture, image_size, classes, dropout, qk_norm, compile)
        return HybridNetwork(hybrid, image_size)
    name = architecture.name
    if qk_norm:
        raise UnusableModel(f"qk_norm is a setting of the hybrid models, and {name} is not one")
    try:
        make = resolve_name(OWN_KINDS[architecture.source])
        module = make(name, image_size, classes, dropout, architecture.options)
    except UnusableModel:
        raise
    except (*MISTAKES, FileNotFoundError) as error:
        raise UnusableModel(f"cannot build {name}: {error}") from error
    if not isinstance(module, nn.Module):
        raise UnusableModel(f"{name} must return an nn.Module, not {type(module).__name__}")
    return Network(module, image_size)
