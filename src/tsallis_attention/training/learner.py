"""A model with its optimiser: one training step, and the passes that measure it."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tsallis_attention.models.hybrid import Hybrid
from tsallis_attention.models.preprocessing import Normalize
from tsallis_attention.penalty.attention import RowEntropy
from tsallis_attention.penalty.penalty import TsallisPenalty
from tsallis_attention.training.graphed import StepGraphs
from tsallis_attention.training.numerics import DTYPES, prepare_process
from tsallis_attention.training.settings import RunSettings

# How much goes through the model at once. On a CPU, little enough that one step's
# result is still in the cache for the next.
CPU_PIXELS = 8 * 160**2
CPU_IMAGES = 32
ACCELERATOR_EVAL_PIXELS = 256 * 160**2


class Totals(NamedTuple):
    """Means over the images since the last `take_totals`."""

    loss: float
    penalty: float
    accuracy: float


class Learner:
    def __init__(self, settings: RunSettings, image_size: int, classes: int) -> None:
        numerics, chosen = settings.numerics, settings.hyperparameters
        prepare_process(numerics)
        self.device = device = torch.device(numerics.device)
        self.dtype = DTYPES[numerics.precision]
        on_cpu, on_cuda = device.type == "cpu", device.type == "cuda"
        if on_cpu:
            most = min(CPU_IMAGES, max(1, CPU_PIXELS // image_size**2))
            # A power of two divides the usual batch sizes, so one compilation serves them all.
            self.eval_batch = 2 ** int(math.log2(most))
            parts = math.ceil(chosen.batch_size / self.eval_batch)
            self.train_batch = math.ceil(chosen.batch_size / parts)
        else:
            self.eval_batch = max(1, ACCELERATOR_EVAL_PIXELS // max(image_size, 64) ** 2)
            self.train_batch = chosen.batch_size

        torch.manual_seed(settings.seed)  # weights are drawn on the CPU, alike for every device
        self.model = Hybrid(
            settings.architecture, image_size, classes, chosen.dropout, numerics.compile
        ).to(device)
        self.normalize = Normalize().to(device)

        self.penalty, self.q = None, None
        if chosen.penalty_weight > 0:
            self.q = torch.tensor(float(settings.q), device=device)
            self.penalty = TsallisPenalty(
                q=settings.q,
                target=chosen.entropy_target,
                weight=chosen.penalty_weight,
                reduction=chosen.reduction,
            )
        self.lr = torch.tensor(float(chosen.lr), device=device)
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(),
            self.lr,
            weight_decay=chosen.weight_decay,
            fused=True,
            capturable=on_cuda,
        )
        self.scaler = torch.amp.GradScaler(device.type, enabled=numerics.precision == "fp16")
        self.graphs = StepGraphs() if on_cuda else None
        self.sums, self.seen = torch.zeros(3, device=device), 0

    def step(self, pixels: Tensor, labels: Tensor) -> None:
        """Learn from one batch, without waiting for the device."""
        if not self.model.training:
            self.model.train()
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
        """A batch's cross-entropy, its penalty and its logits."""
        logits, layers = self._forward(pixels, self.q, self.train_batch)
        if self.penalty is None:
            return F.cross_entropy(logits, labels), logits.new_zeros(()), logits
        for index, rows in enumerate(layers):
            self.penalty.record(f"blocks.{index}", rows)
        return F.cross_entropy(logits, labels), self.penalty(), logits

    @torch.no_grad()
    def logits(self, pixels: Tensor) -> Tensor:
        self.model.eval()
        return self._forward(pixels, None, self.eval_batch)[0]

    @torch.no_grad()
    def entropies(self, pixels: Tensor, q: float) -> tuple[list[float], list[float]]:
        """Each layer's mean normalised entropy, and its mean effective number of keys."""
        self.model.eval()
        with torch.compiler.set_stance("force_eager"):  # too little work to be worth compiling
            _, layers = self._forward(
                pixels, self.lr.new_tensor(q), min(len(pixels), self.eval_batch)
            )
        return (
            [rows.entropy.mean().item() for rows in layers],
            [rows.log_effective_keys.exp().mean().item() for rows in layers],
        )

    def _step(self, pixels: Tensor, labels: Tensor) -> None:
        loss, penalty, logits = self.losses(pixels, labels)
        self.scaler.scale(loss + penalty).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        accuracy = (logits.argmax(1) == labels).float().mean()
        self.sums.add_(torch.stack([loss, penalty, accuracy]).detach(), alpha=len(labels))

    def _forward(
        self, pixels: Tensor, q: Tensor | None, at_once: int
    ) -> tuple[Tensor, list[RowEntropy]]:
        """The model's results for all of `pixels`, computed `at_once` images at a time."""
        count, batches = len(pixels), list(pixels.split(at_once))
        if self.model.compiled and count % at_once:
            # Blank images spare a compilation for the odd size. Their results are cut off.
            batches[-1] = F.pad(batches[-1], (0, 0) * 3 + (0, -count % at_once))

        def join(parts: tuple[Tensor, ...]) -> Tensor:
            whole = parts[0] if len(parts) == 1 else torch.cat(parts)
            return whole if len(whole) == count else whole[:count]

        mixed = self.dtype != torch.float32
        with torch.autocast(self.device.type, self.dtype, mixed, cache_enabled=False):
            results = [self.model.with_entropy(self.normalize(batch), q) for batch in batches]
        logits, layers = zip(*results, strict=True)
        return join(logits).float(), [
            RowEntropy(*map(join, zip(*layer, strict=True))) for layer in zip(*layers, strict=True)
        ]
