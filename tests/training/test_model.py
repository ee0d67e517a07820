"""The model and the training step, held to the plain implementation."""

import copy
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from reference import relative_error
from training.tiny import DEVICE, settings_with

from tsallis_attention.bench.plain import plain_forward
from tsallis_attention.study.models import network
from tsallis_attention.study.models.architecture import PAPER_MODELS
from tsallis_attention.study.models.hybrid import HalvingBlock, Hybrid
from tsallis_attention.study.train.learner import Learner
from tsallis_attention.study.train.settings import Augmentation

needs_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")


@pytest.fixture(autouse=True)
def full_precision_convolutions(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def batch(count, size=24):
    pixels = torch.randint(256, (count, size, size, 3), dtype=torch.uint8, device=DEVICE)
    return pixels, torch.randint(3, (count,), device=DEVICE)


def assert_matches_plain(learner, settings, pixels, labels):
    chosen = settings.hyperparameters
    plain = Hybrid(settings.architecture, pixels.shape[1], 3, qk_norm=chosen.qk_norm).double()
    plain.load_state_dict(learner.model.state_dict())
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).double()
    images = ((pixels.cpu() / 255 - mean) / std).permute(0, 3, 1, 2)
    logits, layers = plain_forward(plain, images, settings.q, dropout=0)
    entropy = torch.stack(layers)  # [layers, batch, heads, queries]
    averaged = {"global": (0, 1, 2, 3), "layer": (1, 2, 3), "head": (1, 3)}.get(chosen.reduction)
    gap = (entropy.mean(averaged) if averaged else entropy) - chosen.entropy_target
    expected = F.cross_entropy(logits, labels.cpu(), label_smoothing=chosen.label_smoothing)
    expected = expected + chosen.penalty_weight * gap.square().mean()

    loss, penalty, _ = learner.losses(pixels, labels)
    assert relative_error(loss + penalty, expected) < 1e-5
    ours = torch.autograd.grad(loss + penalty, list(learner.model.parameters()))
    theirs = torch.autograd.grad(expected, list(plain.parameters()))
    for (name, _), our, their in zip(plain.named_parameters(), ours, theirs, strict=True):
        if not name.endswith("key_norm.bias"):  # it shifts a whole row, so its gradient is 0
            assert relative_error(our, their) < 5e-4, name


@pytest.mark.parametrize("stem", ["pool", "stride"])
@pytest.mark.parametrize(("name", "count"), [("small", 939_786), ("large", 5_216_266)])
def test_the_papers_parameter_counts(name, count, stem):
    model = Hybrid(replace(PAPER_MODELS[name], stem=stem), 160, 10)
    assert sum(parameter.numel() for parameter in model.parameters()) == count
    assert model.stem.position.shape[1] == 401


@pytest.mark.parametrize(
    "change",
    [
        *({"reduction": reduction} for reduction in ("global", "layer", "head", "row")),
        {"penalty_weight": 0},
        {"stem": "stride"},
        {"tsallis_q": 1.04},
        {"label_smoothing": 0.1, "qk_norm": True},
    ],
    ids=str,
)
def test_loss_and_gradients_are_the_plain_ones(change, monkeypatch):
    monkeypatch.setattr(network, "CPU_PIXELS", 3 * 27**2)  # so that a batch has parts
    settings = settings_with(width=64, dropout=0, device=DEVICE, **change)
    assert_matches_plain(Learner(settings, 27, 3), settings, *batch(7, 27))


@pytest.mark.parametrize("pooled", [True, False])
@pytest.mark.parametrize("size", [8, 9])
def test_the_fused_stem_is_the_plain_one(pooled, size):
    torch.manual_seed(0)
    block = HalvingBlock(3, 16, pooled, compile=False).double()
    for parameter in block.norm.parameters():
        torch.nn.init.normal_(parameter)  # negative scales and shifts reach GELU's dip
    x = torch.randn(2, 3, size, size, dtype=torch.float64)
    x[0, :, :6, :6] = 1  # a flat patch makes ties
    leaves = [x.requires_grad_(), *block.parameters()]
    plain, block.fused = block(x), True
    seed = torch.randn_like(plain)
    with torch.compiler.set_stance("force_eager"):
        ours = block(x)
        gradients = [torch.autograd.grad(y, leaves, seed) for y in (ours, plain)]
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*gradients)


def test_dropout_is_unbiased_and_off_in_evaluation():
    torch.manual_seed(0)
    model = Hybrid(settings_with(blocks=1).architecture, 16, 3, dropout=0.4)
    model.head = torch.nn.Identity()
    model.blocks[0].contract.requires_grad_(False).weight.zero_()  # leaves only linear steps
    images = torch.randn(1, 3, 16, 16)
    noisy, clean = model(images.expand(4000, -1, -1, -1)), model.eval()(images)
    assert noisy.std(0).max() > 0.05
    torch.testing.assert_close(noisy.mean(0, keepdim=True), clean, atol=0.03, rtol=0)
    assert torch.equal(model(images), clean)


@pytest.mark.xdist_group("compiler")
def test_a_study_compiles_once_and_matches_the_plain_form():
    settings = settings_with(width=64, blocks=1, dropout=0, compile=True, device=DEVICE)
    assert_matches_plain(Learner(settings, 24, 3), settings, *batch(6))
    other = settings_with(
        width=64, blocks=1, dropout=0.3, tsallis_q=1, penalty_weight=3, compile=True, device=DEVICE
    )
    with torch.compiler.set_stance("fail_on_recompile"):
        learner, (pixels, labels) = Learner(other, 24, 3), batch(11)
        torch.manual_seed(0)
        compiled = learner.losses(pixels, labels)[2]
    with torch.compiler.set_stance("force_eager"):
        torch.manual_seed(0)
        assert relative_error(compiled, learner.losses(pixels, labels)[2]) < 1e-5


@needs_gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_replayed_steps_are_ordinary_steps(precision):
    augmentation = Augmentation(flip=True, crop=0.125, mixup=0.4)
    settings = settings_with(device="cuda", precision=precision, augmentation=augmentation)
    graphed, ordinary = Learner(settings, 24, 3), Learner(settings, 24, 3)
    ordinary.graphs = None
    start = copy.deepcopy(graphed.model.head[1].weight)
    for index, count in enumerate([8, 8, 5, 8, 5, 8]):
        pixels, labels = batch(count)
        for learner in (graphed, ordinary):
            torch.manual_seed(index)
            learner.lr.fill_(1e-3 / (1 + index))
            learner.step(pixels, labels)
        assert graphed.take_totals()[:2] == pytest.approx(ordinary.take_totals()[:2], rel=0.01)
    moves = (learner.model.head[1].weight - start for learner in (graphed, ordinary))
    assert relative_error(*moves) < 0.05
