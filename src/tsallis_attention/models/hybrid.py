"""The paper's classifier: a convolutional stem, transformer blocks, and a head on the CLS token."""

from functools import partial

import torch
from torch import Tensor, nn

from tsallis_attention.models.architecture import Architecture
from tsallis_attention.models.stem import Stem
from tsallis_attention.models.transformer import Block
from tsallis_attention.penalty.attention import RowEntropy
from tsallis_attention.penalty.compiled import compiled
from tsallis_attention.penalty.dropout import draw_words


class Hybrid(nn.Module):
    dropout: Tensor

    def __init__(
        self,
        architecture: Architecture,
        image_size: int,
        classes: int,
        dropout: float = 0.0,
        qk_norm: bool = False,
        compile: bool = False,
    ) -> None:
        super().__init__()
        self.compiled = compile
        width, last = architecture.width, architecture.blocks - 1
        self.stem = Stem(architecture, image_size, compile)
        blocks = [
            Block(width, architecture.heads, index == last, qk_norm) for index in range(last + 1)
        ]
        self.blocks = nn.ModuleList(blocks)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, classes))
        self.dropped_units = sum(blocks[0].dropped_widths)
        # A tensor, so that compiled code serves every rate.
        self.register_buffer("dropout", torch.tensor(float(dropout)), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Normalised images `[batch, 3, size, size]` to logits."""
        return self.with_entropy(images, None)[0]

    def with_entropy(self, images: Tensor, q: Tensor | None) -> tuple[Tensor, list[RowEntropy]]:
        """Logits, and each layer's attention entropy if there is a `q`."""
        x, layers = self.stem(images), []
        for block in self.blocks:
            token_words = unit_words = None
            if self.training:
                token_words = draw_words(*x.shape[:2], device=x.device)
                unit_words = draw_words(self.dropped_units, device=x.device)
            run = partial(compiled(Block.forward), block) if self.compiled else block
            x, rows = run(x, q, self.dropout, token_words, unit_words)
            if rows is not None:
                layers.append(rows)
        return self.head(x[:, 0]), layers
