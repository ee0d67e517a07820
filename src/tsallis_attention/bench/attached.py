"""A training step of other people's models: bare, and with each way of getting the entropy.

This needs timm and transformers, which are imported only when a row is measured.
"""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tsallis_attention.bench.measure import (
    Step,
    mebibytes,
    milliseconds,
    peak_bytes,
    time_side_by_side,
)
from tsallis_attention.library.penalty import TsallisPenalty

Q, TARGET, WEIGHT = 1.5, 0.9, 50.0
TOKENS, VOCABULARY = 1024, 8192


class Subject(NamedTuple):
    model: nn.Module
    loss: Callable[[nn.Module], Tensor]
    materialise: Callable[[nn.Module, list[Tensor]], None]
    """Makes a model put each layer's attention weights in the list."""
    causal: bool


def vit_tiny(batch: int, device: torch.device, size: int = 224, width: int = 192) -> Subject:
    import timm

    images = torch.randn(batch, 3, size, size, device=device)
    labels = torch.randint(1000, (batch,), device=device)

    def materialise(model: nn.Module, weights: list[Tensor]) -> None:
        for block in model.get_submodule("blocks").children():
            attention = block.get_submodule("attn")
            vars(attention)["fused_attn"] = False
            attention.get_submodule("attn_drop").register_forward_pre_hook(
                lambda _, inputs: weights.append(inputs[0])
            )

    model = timm.create_model("vit_tiny_patch16_224", img_size=size, embed_dim=width).to(device)
    return Subject(model, lambda model: F.cross_entropy(model(images), labels), materialise, False)


def small_gpt2(batch: int, device: torch.device) -> Subject:
    """6 layers of 6 heads, 384 wide. No dropout, which would slow the bare model on a CPU."""
    import transformers

    words = torch.randint(VOCABULARY, (batch, TOKENS), device=device)
    config = transformers.AutoConfig.for_model(
        "gpt2",
        n_layer=6,
        n_head=6,
        n_embd=384,
        vocab_size=VOCABULARY,
        use_cache=False,
        **dict.fromkeys(["attn_pdrop", "resid_pdrop", "embd_pdrop"], 0.0),
        **dict.fromkeys(["bos_token_id", "eos_token_id"], 0),
    )

    def loss(model: nn.Module) -> Tensor:
        return F.cross_entropy(model(words).logits.flatten(0, 1), words.roll(-1, 1).flatten())

    def materialise(model: nn.Module, weights: list[Tensor]) -> None:
        transformers.PreTrainedModel.set_attn_implementation(model, "eager")
        for block in model.get_submodule("transformer.h").children():
            block.get_submodule("attn").register_forward_hook(
                lambda _, inputs, outputs: weights.append(outputs[1])
            )

    model = transformers.AutoModelForCausalLM.from_config(config).to(device)
    return Subject(model, loss, materialise, True)


# On a GPU the smaller batch is bound by Python, and the larger by the kernels.
SUBJECTS = {
    "ViT-Tiny, 197 tokens": (vit_tiny, {"cpu": [16], "cuda": [32, 256]}),
    "GPT-2, 1,024 tokens": (small_gpt2, {"cpu": [2], "cuda": [4, 32]}),
}


def attached_rows(
    device: torch.device, dtype: torch.dtype, repeats: int
) -> Iterator[dict[str, object]]:
    for name, (build, batches) in SUBJECTS.items():
        for batch in batches[device.type]:
            torch.manual_seed(0)
            steps = training_steps(build(batch, device), device, dtype)
            seconds = {
                way: timing.seconds
                for way, timing in time_side_by_side(steps, device, repeats).items()
            }
            memory = {way: peak_bytes(step, device) for way, step in steps.items()}
            row: dict[str, object] = {"model": name, "batch": batch}
            yield row | _columns(seconds, "ms", milliseconds) | _columns(memory, "MiB", mebibytes)


def overhead_row(device: torch.device, dtype: torch.dtype, repeats: int) -> dict[str, object]:
    """On one image of 17 tokens at width 12, where the arithmetic is next to nothing."""
    subject = vit_tiny(1, device, size=64, width=12)
    layers = len(list(subject.model.get_submodule("blocks").children()))
    timings = time_side_by_side(training_steps(subject, device, dtype), device, 4 * repeats)
    bare = timings.pop("bare").seconds
    return {"a bare layer, ms": milliseconds(bare / layers)} | {
        f"{way}, ms": milliseconds((timing.seconds - bare) / layers)
        for way, timing in timings.items()
    }


def _columns(costs: Mapping[str, float], unit: str, show: Callable[[Any], str]) -> dict[str, str]:
    return {
        f"{way}, {unit}": show(cost) + ("" if way == "bare" else f" ({cost / costs['bare']:.2f}x)")
        for way, cost in costs.items()
    }


def training_steps(subject: Subject, device: torch.device, dtype: torch.dtype) -> dict[str, Step]:
    """Each step trains its own copy of the model with AdamW, and returns its loss."""

    def step_of(model: nn.Module, penalty: Callable[[], Tensor | float]) -> Step:
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)

        def step() -> Tensor:
            with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                loss = subject.loss(model) + penalty()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss.detach()

        return step

    bare, guarded, exact, materialised = (copy.deepcopy(subject.model).train() for _ in range(4))
    weights: list[Tensor] = []
    subject.materialise(materialised, weights)
    return {
        "bare": step_of(bare, lambda: 0.0),
        "guard": step_of(guarded, TsallisPenalty().attach(guarded)),
        "exact": step_of(exact, TsallisPenalty(Q, TARGET, WEIGHT).attach(exact)),
        "materialised": step_of(materialised, lambda: _plain_penalty(weights, subject.causal)),
    }


def _plain_penalty(weights: list[Tensor], causal: bool) -> Tensor:
    power = torch.stack([layer.pow(Q).sum(-1, dtype=torch.float32) for layer in weights])
    weights.clear()
    length = power.shape[-1]
    if causal:  # the first row has one key, and does not count
        power, keys = power[..., 1:], torch.arange(2, length + 1, device=power.device)
    else:
        keys = power.new_full((), length)
    return WEIGHT * (((1 - power) / (1 - keys ** (1 - Q))).mean() - TARGET) ** 2
