"""The pre-norm transformer block."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from tsallis_attention.models.architecture import MLP_RATIO
from tsallis_attention.penalty.attention import RowEntropy, attend
from tsallis_attention.penalty.dropout import kept, survivor_scale


class Block(nn.Module):
    """With `cls_only`, only the CLS token comes out: all that the last block is asked for."""

    def __init__(self, width: int, heads: int, cls_only: bool, qk_norm: bool) -> None:
        super().__init__()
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
        unit_words: Tensor | None,  # [sum(dropped_widths)]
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

        packed = self.qkv(self.norm1(x)).unflatten(-1, (3, self.heads, -1))
        query, key, value = (part.transpose(1, 2) for part in packed.unbind(2))
        query, key = self.query_norm(query), self.key_norm(key)
        # A CPU's bfloat16 products are so fast that eager steps between them would take most of
        # the time. Our operator then beats SDPA, even where its entropy is not wanted.
        compile_steps = (
            torch.compiler.is_compiling() and value.is_cpu and value.dtype == torch.bfloat16
        )
        if q is not None:
            mixed, rows = attend(query, key, value, q=q, compile_steps=compile_steps)
        elif compile_steps and not self.cls_only:
            mixed, rows = attend(query, key, value, q=1, compile_steps=True)[0], None
        else:
            mixed, rows = F.scaled_dot_product_attention(query[:, :, wanted], key, value), None
        x = x[:, wanted] + drop(self.proj(mixed[:, :, wanted].transpose(1, 2).flatten(2)), 0)
        hidden = drop(F.gelu(self.expand(self.norm2(x))), 1)
        return x + drop(self.contract(hidden), 2), rows


def _dropout(y: Tensor, token_words: Tensor, unit_words: Tensor, rate: Tensor) -> Tensor:
    return torch.where(kept(token_words, unit_words, rate), y * survivor_scale(rate), 0)
