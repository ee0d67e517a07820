"""A model with its optimiser: one training step, and the passes that measure it."""

from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tsallis_attention.models.architecture import OwnModel, UnusableModel
from tsallis_attention.models.build import build_model
from tsallis_attention.models.hybrid import Hybrid
from tsallis_attention.penalty.monitor import EntropyMonitor
from tsallis_attention.penalty.penalty import TsallisPenalty
from tsallis_attention.training.augment import flip_and_crop, mix_up
from tsallis_attention.training.graphed import StepGraphs
from tsallis_attention.training.numerics import DTYPES, prepare_process
from tsallis_attention.training.passes import Passes
from tsallis_attention.training.settings import RunSettings


class Totals(NamedTuple):
    """Means over the images since the last `take_totals`."""

    loss: float
    penalty: float
    accuracy: float


class Learner:
    def __init__(self, settings: RunSettings, image_size: int, classes: int) -> None:
        numerics, chosen = settings.numerics, settings.hyperparameters
        prepare_process(numerics)
        self.settings = settings
        self.device = device = torch.device(numerics.device)
        torch.manual_seed(settings.seed)  # weights are drawn on the CPU, alike for every device
        self.model = build_model(
            settings.architecture,
            image_size,
            classes,
            chosen.dropout,
            chosen.qk_norm,
            numerics.compile,
        ).to(device)
        dtype = DTYPES[numerics.precision]
        self.passes = Passes(self.model, device, dtype, image_size, chosen.batch_size)

        if isinstance(settings.architecture, OwnModel):
            self._try_own_model(settings.architecture.name, image_size, classes)

        self.penalty = None
        if chosen.penalty_weight > 0:
            self.penalty = TsallisPenalty(
                settings.q, chosen.entropy_target, chosen.penalty_weight, chosen.reduction
            )
            self.passes.connect(self.penalty)
        # Another model may synchronise or branch, which a graph cannot hold.
        graphed = device.type == "cuda" and isinstance(self.model, Hybrid)
        self.graphs = StepGraphs() if graphed else None
        self.lr = torch.tensor(float(chosen.lr), device=device)
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(),
            self.lr,
            weight_decay=chosen.weight_decay,
            fused=True,
            capturable=graphed,
        )
        self.scaler = torch.amp.GradScaler(device.type, enabled=numerics.precision == "fp16")
        self.sums, self.seen = torch.zeros(3, device=device), 0

    def step(self, pixels: Tensor, labels: Tensor) -> None:
        """Learn from one batch, without waiting for the device."""
        if not self.model.training:
            self.model.train()
        pixels = pixels.to(self.device)
        if self.graphs is None:
            self._step(pixels, labels)
        else:
            self.graphs.run(self._step, pixels, labels)
        self.seen += len(labels)

    def take_totals(self) -> Totals:
        totals = Totals(*(total / self.seen for total in self.sums.tolist()))
        self.sums.zero_()
        self.seen = 0
        return totals

    def losses(self, pixels: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """An augmented batch's cross-entropy, its penalty and its logits."""
        augmentation = self.settings.augmentation
        pixels = flip_and_crop(pixels, augmentation)
        if augmentation.mixup:
            pixels, share = mix_up(pixels, augmentation.mixup)
        logits = self.passes.logits(pixels, self.passes.train_part, self.penalty)
        smoothing = self.settings.hyperparameters.label_smoothing
        against = partial(F.cross_entropy, logits, reduction="none", label_smoothing=smoothing)
        losses = against(labels)
        if augmentation.mixup:
            losses = torch.lerp(against(labels.roll(1)), losses, share)
        return losses.mean(), self.penalty() if self.penalty else logits.new_zeros(()), logits

    @torch.no_grad()
    def logits(self, pixels: Tensor) -> Tensor:
        self.model.eval()
        return self.passes.logits(pixels, self.passes.eval_part)

    @torch.no_grad()
    def predictions(self, pixels: Tensor) -> Tensor:
        self.model.eval()
        with torch.compiler.set_stance("force_eager"):
            return self.passes.exact_logits(pixels).argmax(1)

    @torch.no_grad()
    def entropies(self, pixels: Tensor, q: float) -> tuple[list[float], list[float]]:
        """Each layer's mean normalised entropy, and geometric mean of its effective keys."""
        self.model.eval()
        # Too little work to be worth compiling.
        with EntropyMonitor(q) as monitor, torch.compiler.set_stance("force_eager"):
            self.passes.connect(monitor)
            self.passes.logits(pixels, min(len(pixels), self.passes.eval_part), monitor)
            report = monitor.report()
        entropy, scalars = report.by_layer(), report.scalars(heads=False)
        return list(entropy.values()), [scalars[f"effective_keys/{layer}"] for layer in entropy]

    def _try_own_model(self, name: str, size: int, classes: int) -> None:
        """Find a wrong output, or attention that cannot be reached, before any training."""
        pixels = torch.zeros(2, size, size, 3, dtype=torch.uint8)
        try:
            shape = list(self.logits(pixels).shape)
            self.entropies(pixels, self.settings.q)
        except torch.OutOfMemoryError:
            raise
        except (AssertionError, AttributeError, RuntimeError, TypeError, ValueError) as error:
            raise UnusableModel(f"{name} fails on {size} px images: {error}") from error
        if shape != [2, classes]:
            raise UnusableModel(f"{name} must give logits [2, {classes}] for 2 images, not {shape}")

    def _step(self, pixels: Tensor, labels: Tensor) -> None:
        loss, penalty, logits = self.losses(pixels, labels)
        self.scaler.scale(loss + penalty).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        accuracy = (logits.argmax(1) == labels).float().mean()
        self.sums.add_(torch.stack([loss, penalty, accuracy]).detach(), alpha=len(labels))
