"""Sending stored pixels through a model, in parts of a size that suits the device."""

import math
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tsallis_attention.models.hybrid import Hybrid
from tsallis_attention.models.preprocessing import Normalize
from tsallis_attention.penalty.attention import RowEntropy

if TYPE_CHECKING:  # it imports the compiler, which takes seconds that a prediction need not pay
    from tsallis_attention.penalty.listener import Listener

# On a CPU, little enough that one layer's result is still in the cache for the next.
CPU_PIXELS = 8 * 160**2
ACCELERATOR_PIXELS = 256 * 160**2
EXACT_PART = 32  # uncompiled float32 needs more memory an image


class Passes:
    def __init__(
        self, model: nn.Module, device: torch.device, dtype: torch.dtype, size: int, batch: int
    ) -> None:
        self.model, self.device, self.dtype = model, device, dtype
        self.normalize = Normalize().to(device)
        self.train_part = batch
        if device.type != "cpu":
            self.eval_part = max(1, ACCELERATOR_PIXELS // max(size, 64) ** 2)
            return
        # A power of two divides the usual batch sizes, so that they share a compilation.
        self.eval_part = 2 ** int(math.log2(max(1, CPU_PIXELS // size**2)))
        if isinstance(model, Hybrid):  # another model may normalise over its batch
            self.train_part = math.ceil(batch / math.ceil(batch / self.eval_part))

    def connect(self, listener: "Listener") -> None:
        """The hybrid hands over its entropies itself; any other model is attached to."""
        if not isinstance(self.model, Hybrid):
            listener.attach(self.model)

    def logits(self, pixels: Tensor, part: int, listener: "Listener | None" = None) -> Tensor:
        mixed = self.dtype != torch.float32
        with torch.autocast(self.device.type, self.dtype, mixed, cache_enabled=False):
            return self._in_parts(pixels, part, listener)

    def exact_logits(self, pixels: Tensor) -> Tensor:
        """In plain float32, so that saved weights give the same classes on any machine."""
        part = min(self.eval_part, EXACT_PART)
        with (
            torch.autocast(self.device.type, enabled=False),
            torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        ):
            return self._in_parts(pixels, part, None)

    def _in_parts(self, pixels: Tensor, part: int, listener: "Listener | None") -> Tensor:
        parts = [self._part(some.to(self.device), part, listener) for some in pixels.split(part)]
        return (parts[0] if len(parts) == 1 else torch.cat(parts)).float()

    def _part(self, pixels: Tensor, full: int, listener: "Listener | None") -> Tensor:
        if not isinstance(self.model, Hybrid):
            return self.model(self.normalize(pixels))
        count = len(pixels)
        if self.model.compiled and count < full:
            # Blank images spare a compilation for the odd size. Their results are cut off.
            pixels = F.pad(pixels, (0, 0) * 3 + (0, full - count))
        if listener is None:
            return self.model(self.normalize(pixels))[:count]
        q = torch.full((), float(listener.q), device=self.device)
        logits, layers = self.model.with_entropy(self.normalize(pixels), q)
        for index, rows in enumerate(layers):
            listener.record(f"blocks.{index}", RowEntropy(*(row[:count] for row in rows)))
        return logits[:count]
