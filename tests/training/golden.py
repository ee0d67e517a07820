"""Golden loss curves, which say when the trainer's numbers change. `make golden` runs this."""

import json
from dataclasses import MISSING, fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from training.test_own_model import FACTORY
from training.tiny import pack_stripes, settings_with

from tsallis_attention.study.models.architecture import Architecture, OwnModel
from tsallis_attention.study.train import identity
from tsallis_attention.study.train.run import train
from tsallis_attention.study.train.settings import Augmentation, Hyperparameters, RunSettings

CURVES = Path(__file__).with_name("golden.json")
MEASURES = ("train_loss", "train_penalty", "select_loss", "entropy", "shannon_entropy")
# Above what another kind of CPU changes. A change of 1% in the learning rate is above the first.
TOLERANCE = {"fp32": 1e-3, "bf16": 2e-2}


def case(**changes):
    return settings_with(max_epochs=3, **changes)


CASES = {
    "plain": case(penalty_weight=0, dropout=0, weight_decay=0),
    "penalty": case(),
    "shannon band, by layer": case(tsallis_q=0.97, reduction="layer", seed=1),
    "stride, by head": case(stem="stride", reduction="head", tsallis_q=0.5, weight_decay=0.5),
    "rivals, by row": case(qk_norm=True, label_smoothing=0.1, reduction="row", tsallis_q=3),
    "augmented": case(augmentation=Augmentation(flip=True, crop=0.125, mixup=0.4)),
    "stops early": case(patience=1, lr=1e-7),
    "weighted, by AUROC": case(class_weights=True, metric="auroc"),
    "post-norm, banded": case(
        norm="post", position_std=1, attention_dropout=True, entropy_ceiling=0.8, warmup_epochs=1.5
    ),
    "by torchvision": case(cutmix=1, randaugment=9, erasing=0.5),
    "factory": replace(case(), architecture=FACTORY),
    "compiled bfloat16": case(precision="bf16", compile=True, blocks=1),
}


def curves(name, data):
    # Evaluating a batch at a time lets it share compiled code with training.
    with patch("tsallis_attention.study.models.network.CPU_PIXELS", 16 * data.image_size**2):
        epochs = train(CASES[name], data).record.epochs
    rows = (np.hstack([getattr(epoch, measure) for measure in MEASURES]) for epoch in epochs)
    return [row.round(6).tolist() for row in rows]


def same(name, first, second):
    within = TOLERANCE[CASES[name].numerics.precision]
    return np.shape(first) == np.shape(second) and np.allclose(first, second, within, within / 10)


def defaults():
    """Keys leave these out, so a changed one would pass old runs off as new ones."""
    return {
        f"{kind.__name__}.{field.name}": field.default
        for kind in (Architecture, OwnModel, Augmentation, Hyperparameters, RunSettings)
        for field in fields(kind)
        if field.default is not MISSING and not isinstance(field.default, Augmentation)
    }


def sealed_files():
    return {
        name: f"{identity.short_hash(content)} {identity.syntax_hash(content)[:16]}"
        for name, content in identity.trainer_files().items()
    }


def main():
    old = json.loads(CURVES.read_bytes())
    with TemporaryDirectory() as folder:
        data = pack_stripes(Path(folder))
        new = {name: curves(name, data) for name in CASES}
    changed = [n for n in new if n in old["curves"] and not same(n, new[n], old["curves"][n])]
    changed += [key for key, value in old["defaults"].items() if defaults().get(key) != value]
    if changed:
        results = identity.short_hash(json.dumps([new, defaults()]).encode())
        print(f"The numbers of {', '.join(changed)} changed, so every stored run is trained again.")
        print("If that is meant, say so in CHANGELOG.md.")
    else:
        # The old curves stay, so that small changes cannot add up unseen.
        results, new = old["results"], {name: old["curves"].get(name, new[name]) for name in new}
        print("The numbers are the same, so stored runs are reused.")
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(rows)}" for name, rows in new.items())
    head = json.dumps({"results": results, "defaults": defaults()}, indent=0).removesuffix("\n}")
    CURVES.write_text(f'{head},\n"curves": {{\n{lines}\n}}\n}}\n')
    seal = {"results": results, "files": sealed_files()}
    identity.SEAL.write_text(json.dumps(seal, indent=0) + "\n")


if __name__ == "__main__":
    main()
