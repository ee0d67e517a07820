"""Runs as format 1 stored them: keyed by a hash of the trainer's code, and by every setting."""

from typing import Any

# The released trainers of that format that give the golden curves with this name. It is closed.
RESULTS = "16ec9fb7f1291506"
TRAINERS = {
    "6501e215f769f862f14720ef52c31eafa599712ea0636051a8f3349c38eaf9e2": (
        "trainer 6501e215 or 3912bb85, which format 1 recorded alike"
    ),
    "98b1297e6ac78f39a782db282d439e01fe15b1a6f486511384376d4c118ac51e": "trainer 98b1297e",
    # The same three, as they hashed themselves on Python 3.15.
    "292f6904a0c6f2aacadb3972c2740eeaf01077381db26de915a5517659003854": "trainer 6501e215",
    "7de4fd105947cd7e6cd5f3a542d9b0e8d4473e05cd8870feb34d9d35ce612551": "trainer 3912bb85",
    "86d9fc2d010557d4e53db66952f568f8a083589d222e994167e0599044d8c7c1": "trainer 98b1297e",
}
HYPERPARAMETERS = {
    **dict.fromkeys(["weight_decay", "dropout", "label_smoothing"], 0),
    "tsallis_q": 1,
    "entropy_target": 0,
    "penalty_weight": 0,
    "reduction": "global",
    "qk_norm": False,
}


def upgraded_record(fields: dict[str, Any]) -> dict[str, Any]:
    """A run of any other trainer, such as one that its user edited, keeps that trainer's hash."""
    code = fields["origin"]["code"]
    return fields | {
        "origin": fields["origin"] | {"code": RESULTS if code in TRAINERS else code},
        "made_by": [TRAINERS.get(code, f"trainer {code[:8]}")],
    }


def spelt_out(settings: dict[str, Any]) -> dict[str, Any]:
    """Settings beyond their defaults, with those defaults that the keys held."""
    own = "source" in settings["architecture"]
    defaults = {
        "architecture": {"options": {}, "version": ""} if own else {"stem": "pool"},
        "augmentation": {"flip": False, "crop": 0, "mixup": 0},
        "hyperparameters": HYPERPARAMETERS,
    }
    filled = {name: part | settings.get(name, {}) for name, part in defaults.items()}
    return {"shannon_band": False} | settings | filled
