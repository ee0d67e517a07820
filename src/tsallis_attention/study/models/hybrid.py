"""The paper's classifier: a convolutional stem, transformer blocks, and a head on the CLS token."""

from functools import partial
from itertools import pairwise, product
from typing import TYPE_CHECKING, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from tsallis_attention.library.ops.attention import RowEntropy, attend
from tsallis_attention.library.ops.custom_op import has_kernels
from tsallis_attention.library.ops.dropout import draw_words, kept, survivor_scale
from tsallis_attention.library.torch_private import compiled, is_exporting
from tsallis_attention.study.models.architecture import (
    MLP_RATIO,
    NORM_GROUPS,
    Architecture,
    Intake,
    UnusableModel,
)
from tsallis_attention.study.models.fused_norm import norm_gelu_pool
from tsallis_attention.study.models.network import Network

if TYPE_CHECKING:
    from tsallis_attention.library.attachable import Attachable


class HalvingBlock(nn.Module):
    """Convolution, GroupNorm and GELU, halving the resolution by pooling or by a stride."""

    def __init__(self, inputs: int, outputs: int, pooled: bool, compile: bool) -> None:
        super().__init__()
        self.pooled, self.fused = pooled, compile
        self.conv = nn.Conv2d(inputs, outputs, 3, stride=1 if pooled else 2, padding=1)
        self.conv.weight.data = self.conv.weight.data.to(memory_format=torch.channels_last)
        self.norm = nn.GroupNorm(NORM_GROUPS, outputs)

    def forward(self, x: Tensor) -> Tensor:
        if not self.fused:
            x = F.gelu(self.norm(self.conv(x)))
            return F.max_pool2d(x, 2) if self.pooled else x
        assert self.conv.bias is not None
        y = F.conv2d(x, self.conv.weight, None, self.conv.stride, 1).permute(0, 2, 3, 1)
        return norm_gelu_pool(y, self.conv.bias, self.norm, self.pooled).permute(0, 3, 1, 2)


class Stem(nn.Module):
    def __init__(self, architecture: Architecture, image_size: int, compile: bool) -> None:
        super().__init__()
        pooled, width = architecture.stem == "pool", architecture.width
        self.blocks = nn.Sequential(
            *(HalvingBlock(*pair, pooled, compile) for pair in pairwise(architecture.channels))
        )
        self.cls = nn.Parameter(0.02 * torch.randn(1, 1, width))
        tokens = architecture.tokens(image_size)
        self.position = nn.Parameter(architecture.position_std * torch.randn(1, tokens, width))

    def forward(self, images: Tensor) -> Tensor:
        """`[batch, 3, size, size]` to `[batch, tokens, width]`, the CLS token first."""
        patches = self.blocks(images).permute(0, 2, 3, 1).flatten(1, 2)
        cls = self.cls.expand(images.shape[0], -1, -1) + self.position[:, :1]
        return torch.cat([cls, patches + self.position[:, 1:]], 1)


class Block(nn.Module):
    """With `cls_only`, only the CLS token comes out: all that the last is asked for."""

    def __init__(self, architecture: Architecture, cls_only: bool, qk_norm: bool) -> None:
        super().__init__()
        width, heads = architecture.width, architecture.heads
        self.post_norm = architecture.norm == "post"
        self.drops_attention = architecture.attention_dropout
        self.heads, self.cls_only = heads, cls_only
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        head_norm = nn.LayerNorm if qk_norm else nn.Identity
        self.query_norm, self.key_norm = head_norm(width // heads), head_norm(width // heads)
        self.expand = nn.Linear(width, MLP_RATIO * width)
        self.contract = nn.Linear(MLP_RATIO * width, width)
        self.dropped_widths = [width, MLP_RATIO * width, width]

    def forward(
        self,
        x: Tensor,  # [batch, tokens, width]
        q: Tensor | None,  # None skips the entropy
        dropout: Tensor,
        token_words: Tensor | None,  # [batch, tokens]; None skips dropout
        unit_words: Tensor | None,  # [sum(dropped_widths)], viewed as float32
    ) -> tuple[Tensor, RowEntropy | None]:
        wanted = slice(1 if self.cls_only else None)

        def drop(y: Tensor, site: int) -> Tensor:
            if token_words is None or unit_words is None:
                return y
            units = unit_words.split(self.dropped_widths)[site]
            if torch.compiler.is_compiling():  # hashing a mask again costs less than storing it
                return checkpoint(
                    _dropout, y, token_words[:, wanted], units, dropout, use_reentrant=False
                )
            return _dropout(y, token_words[:, wanted], units, dropout)

        packed = self.qkv(x if self.post_norm else self.norm1(x)).unflatten(-1, (3, self.heads, -1))
        query, key, value = (part.transpose(1, 2) for part in packed.unbind(2))
        query, key = self.query_norm(query), self.key_norm(key)
        dropping = self.drops_attention and token_words is not None
        ours = partial(attend, dropout_p=dropout if dropping else 0.0)
        # Once compiled, our operator beats a CPU's SDPA even where its entropy is not wanted.
        is_faster = value.is_cpu and torch.compiler.is_compiling() and not is_exporting()
        if q is not None:
            mixed, rows = ours(query, key, value, q=q)
        elif dropping or (is_faster and not self.cls_only):
            mixed, rows = ours(query, key, value, q=1)[0], None
        else:
            mixed, rows = F.scaled_dot_product_attention(query[:, :, wanted], key, value), None
        x = x[:, wanted] + drop(self.proj(mixed[:, :, wanted].transpose(1, 2).flatten(2)), 0)
        x = self.norm1(x) if self.post_norm else x
        hidden = drop(F.gelu(self.expand(x if self.post_norm else self.norm2(x))), 1)
        x = x + drop(self.contract(hidden), 2)
        return self.norm2(x) if self.post_norm else x, rows


def _dropout(y: Tensor, token_words: Tensor, unit_words: Tensor, rate: Tensor) -> Tensor:
    keep = kept(token_words, unit_words.view(torch.int32), rate)
    return torch.where(keep, y * survivor_scale(rate), 0)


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
        blocks = [Block(architecture, index == last, qk_norm) for index in range(last + 1)]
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
                # Compiled for AVX2, a load of integers stalls, and takes four times the rest.
                unit_words = draw_words(self.dropped_units, device=x.device).view(torch.float32)
            run = partial(compiled(Block.forward), block) if self.compiled else block
            x, rows = run(x, q, self.dropout, token_words, unit_words)
            if rows is not None:
                layers.append(rows)
        return self.head(x[:, 0]), layers


class HybridNetwork(Network):
    """The hybrid hands over its entropies itself, so nothing is attached to it."""

    separable = True
    module: Hybrid

    def __init__(self, module: Hybrid, image_size: int, intake: Intake | None = None) -> None:
        super().__init__(module, image_size, intake)
        self._connected: list[Attachable] = []

    @property
    def capturable(self) -> bool:  # type: ignore[override]
        size = self.module.stem.cls.shape[-1] // cast(Block, self.module.blocks[0]).heads
        return not self._connected or has_kernels(self.device, self.dtype, size)

    def connect(self, attachable: "Attachable") -> None:
        self._connected.append(attachable)

    def disconnect(self, attachable: "Attachable") -> None:
        self._connected.remove(attachable)

    def _part(self, pixels: Tensor, full: int) -> Tensor:
        count = len(pixels)
        if self.module.compiled and count < full:
            # Blank images spare a compilation for the odd size. Their results are cut off.
            pixels = F.pad(pixels, (0, 0) * 3 + (0, full - count))
        if not (collecting := [each for each in self._connected if each.is_collecting()]):
            return self.module(self.normalize(pixels))[:count]
        if len(orders := {float(each.q) for each in collecting}) > 1:
            raise UnusableModel(f"a hybrid gives the entropy at one q, not at {sorted(orders)}")
        q = torch.full((), orders.pop(), device=self.device)
        logits, layers = self.module.with_entropy(self.normalize(pixels), q)
        for each, (index, rows) in product(collecting, enumerate(layers)):
            each.record(f"blocks.{index}", RowEntropy(*(row[:count] for row in rows)))
        return logits[:count]
