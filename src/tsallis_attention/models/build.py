"""Making the network that an architecture names."""

from importlib import import_module
from pkgutil import resolve_name
from typing import Any

from torch import nn

from tsallis_attention.models.architecture import Architecture, OwnModel, UnusableModel
from tsallis_attention.models.hybrid import Hybrid


def build_model(
    architecture: Architecture | OwnModel,
    image_size: int,
    classes: int,
    dropout: float = 0.0,
    qk_norm: bool = False,
    compile: bool = False,
) -> nn.Module:
    """A network from normalised images `[batch, 3, size, size]` to logits.

    Only the hybrid is compiled. A factory is imported and run, so its name must be trusted.
    """
    if isinstance(architecture, Architecture):
        return Hybrid(architecture, image_size, classes, dropout, qk_norm, compile)
    name = architecture.name
    if qk_norm:
        raise UnusableModel(f"qk_norm is a setting of the hybrid models, and {name} is not one")
    try:
        if architecture.source == "timm":
            model = _timm_model(name, image_size, classes, dropout, architecture.options)
        else:
            model = resolve_name(name)(
                image_size=image_size, classes=classes, dropout=dropout, **architecture.options
            )
    except UnusableModel:
        raise
    except (
        AssertionError,
        AttributeError,
        ImportError,
        SyntaxError,
        TypeError,
        ValueError,
    ) as error:
        raise UnusableModel(f"cannot build {name}: {error}") from error
    if not isinstance(model, nn.Module):
        raise UnusableModel(f"{name} must return an nn.Module, not {type(model).__name__}")
    return model


def _timm_model(
    name: str, image_size: int, classes: int, dropout: float, options: dict[str, Any]
) -> nn.Module:
    timm = import_module("timm")
    if not timm.is_model(name):  # which also keeps out hub addresses and local paths
        raise UnusableModel(f"timm has no model {name}; timm.list_models() gives the names")
    if loading := [key for key in options if key.startswith(("pretrained", "checkpoint"))]:
        raise UnusableModel(f"{name} is trained from scratch, so it takes no option {loading[0]}")
    given: dict[str, Any] = {"num_classes": classes, "drop_rate": dropout}
    if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
        given["img_size"] = image_size
    return timm.create_model(name, **given, **options)
