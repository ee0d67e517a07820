"""The kinds of model that other code defines. `OWN_KINDS` names these functions."""

from importlib import import_module
from pkgutil import resolve_name
from typing import Any

from torch import nn

from tsallis_attention.study.models.architecture import UnusableModel


def factory_model(
    name: str, image_size: int, classes: int, dropout: float, options: dict[str, Any]
) -> nn.Module:
    return resolve_name(name)(image_size=image_size, classes=classes, dropout=dropout, **options)


def timm_model(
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
