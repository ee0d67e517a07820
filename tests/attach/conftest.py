import pytest
import torch


@pytest.fixture(autouse=True)
def seeded_and_exact(monkeypatch):
    torch.manual_seed(0)
    # A GPU's convolutions would otherwise round to 10 bits, far from the float64 reference.
    monkeypatch.setattr(torch.backends.cudnn, "enabled", False)
