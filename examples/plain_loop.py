"""Hold the attention of an `nn.TransformerEncoder` at a target entropy, with padded batches."""

import torch
import torch.nn.functional as F
from torch import nn

from tsallis_attention import TsallisPenalty


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(20, 32)
        layer = nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, num_layers=2)
        self.head = nn.Linear(32, 2)

    def forward(self, words: torch.Tensor, padding: torch.Tensor) -> torch.Tensor:
        return self.head(self.encoder(self.embed(words), src_key_padding_mask=padding))


torch.manual_seed(0)
model = Tagger()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
penalty = TsallisPenalty(q=1.5, target=0.7, weight=50).attach(model)

for step in range(1, 61):
    words = torch.randint(20, (16, 12))
    padding = torch.arange(12) >= torch.randint(4, 13, (16, 1))
    tags = (words % 2).masked_fill(padding, -100)  # the toy task: is each word odd?

    penalty.weight = 50 * min(1, step / 10)  # a warm-up
    loss = F.cross_entropy(model(words, padding).transpose(1, 2), tags) + penalty()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 20 == 0:
        print(f"step {step}: loss {loss.item():.3f}, entropy {penalty.report().mean:.3f}")

print(penalty.report())
