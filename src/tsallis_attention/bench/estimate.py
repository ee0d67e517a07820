"""What one setting costs on this machine, from a few timed steps."""

from functools import partial
from typing import NamedTuple

from tsallis_attention.bench.measure import Step, time_side_by_side
from tsallis_attention.bench.training import random_batch, step_peak_bytes
from tsallis_attention.training.learner import Learner
from tsallis_attention.training.settings import RunSettings


class Cost(NamedTuple):
    train_seconds_per_image: float
    eval_seconds_per_image: float
    startup_seconds: float  # compilation, which a process pays once for each kind of run
    peak_bytes: int  # a step's tensors, the weights and the optimiser; not the images


def measure_cost(settings: RunSettings, image_size: int, classes: int) -> Cost:
    learner = Learner(settings, image_size, classes)
    pixels, labels = random_batch(settings, image_size)
    to_classify = pixels.repeat(-(-learner.passes.eval_part // len(pixels)), 1, 1, 1)
    steps: dict[str, Step] = {
        "train": partial(learner.step, pixels, labels),
        "eval": partial(learner.logits, to_classify),
    }
    training, evaluation = time_side_by_side(steps, learner.device, repeats=2).values()
    weights = sum(parameter.nbytes for parameter in learner.model.parameters())
    return Cost(
        train_seconds_per_image=training.seconds / len(pixels),
        eval_seconds_per_image=evaluation.seconds / len(to_classify),
        startup_seconds=sum(max(0, t.first_seconds - t.seconds) for t in (training, evaluation)),
        peak_bytes=3 * weights + step_peak_bytes(learner, pixels, labels),
    )
