"""Measure what a timm ViT's attention does unaided, then give each layer a target from that."""

import timm
import torch
import torch.nn.functional as F

from tsallis_attention import EntropyMonitor, TsallisPenalty

torch.manual_seed(0)
model = timm.create_model(
    "vit_tiny_patch16_224", img_size=64, depth=3, embed_dim=48, num_classes=10
)
images, labels = torch.randn(16, 3, 64, 64), torch.randint(10, (16,))  # stand-ins for your data
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)


def train(steps: int, penalty: TsallisPenalty | None = None) -> None:
    for _ in range(steps):
        loss = F.cross_entropy(model(images), labels)
        if penalty is not None:
            loss = loss + penalty()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


train(30)
with EntropyMonitor(q=1.5).attach(model) as monitor, torch.no_grad():
    model(images)
unaided = monitor.report()
print(unaided)

targets = {layer: 0.9 * entropy for layer, entropy in unaided.by_layer().items()}
with TsallisPenalty(q=1.5, target=targets, weight=50).attach(model) as penalty:
    train(60, penalty)
print(penalty.report())
