"""torchvision, timm and Hugging Face models, built from small configurations."""

import pytest
import timm
import torch
import torchvision
import transformers
from attach.support import (
    DEVICE,
    assert_close,
    check_attached,
    gradients,
    new_penalty,
    real_tokens,
    sharpen,
)
from timm.models.vision_transformer_hybrid import HybridEmbed

from tsallis_attention import EntropyMonitor

TINY_VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 2, "num_heads": 2}
TINY_TEXT = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


def images(size=32):
    return torch.randn(2, 3, size, size, device=DEVICE)


def words(batch=3, length=7):
    return torch.randint(3, 32, (batch, length), device=DEVICE)


def text_model(name, attention="sdpa"):
    config = {
        "bert": lambda: transformers.BertConfig(intermediate_size=32, **TINY_TEXT, **NO_DROPOUT),
        "gpt2": lambda: transformers.GPT2Config(
            resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0, **TINY_TEXT
        ),
        "llama": lambda: transformers.LlamaConfig(
            intermediate_size=32, num_key_value_heads=2, **TINY_TEXT
        ),
    }[name]()
    return sharpen(transformers.AutoModel.from_config(config, attn_implementation=attention))


text_models = pytest.mark.parametrize("name", ["bert", "gpt2", "llama"])


def test_torchvision_vit():
    model = sharpen(torchvision.models.VisionTransformer(32, 8, 2, 2, 16, 32, num_classes=5))
    penalty = check_attached(model, images(), layers=2)
    assert "encoder.layers.encoder_layer_1.self_attention" in penalty.report().entropy


@pytest.mark.parametrize("name", ["vit_tiny_patch16_224", "deit_tiny_distilled_patch16_224"])
def test_timm(name):
    check_attached(sharpen(timm.create_model(name, **TINY_VIT)), images(), layers=2)


def test_timm_hybrid():
    stem = timm.models.resnetv2.create_resnetv2_stem(3, 32, stem_type="same", preact=False)
    model = timm.models.VisionTransformer(
        **TINY_VIT | {"patch_size": 2},
        embed_layer=lambda **options: HybridEmbed(stem, **options),
    )
    check_attached(sharpen(model), images(), layers=2)


def test_hugging_face_vit():
    config = transformers.ViTConfig(image_size=32, patch_size=8, intermediate_size=32, **TINY_TEXT)
    model = sharpen(transformers.ViTModel(config))
    check_attached(model, images(), layers=2, pick=lambda output: output.last_hidden_state)


@text_models
@pytest.mark.parametrize("padding", ["none", "right", "left"])
def test_hugging_face_text(name, padding):
    real = real_tokens([7, 7, 7] if padding == "none" else [7, 4, 2])
    real = real.flip(1) if padding == "left" else real
    check_attached(
        text_model(name),
        words(),
        attention_mask=real.long(),
        layers=2,
        real=real,
        pick=lambda output: output.last_hidden_state[real],
    )


@text_models
@pytest.mark.parametrize("mask_kind", ["tokens", "large negative"])
def test_padding_does_not_change_the_penalty(name, mask_kind):
    model, batch = text_model(name), words()
    penalty = new_penalty(reduction="head").attach(model)
    for sequence, length in zip(batch, [7, 4, 2], strict=True):
        model(sequence[None, :length])
    unpadded = penalty()
    unpadded.backward()
    expected_gradients = gradients(model)

    mask = real_tokens([7, 4, 2], 10)
    if mask_kind == "large negative":
        mask = mask[:, None, None].expand(-1, 1, 10, -1)
        mask = torch.where(mask if name == "bert" else mask.tril(), 0, torch.finfo().min)
    model(torch.cat([batch, words(3, 3)], 1), attention_mask=mask)
    padded = penalty()
    padded.backward()
    assert_close(padded, unpadded)
    assert_close(gradients(model), expected_gradients)


def test_hugging_face_encoder_and_decoder_of_equal_length():
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    config = transformers.BartConfig(
        vocab_size=32,
        d_model=16,
        dropout=0.0,
        **{f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()},
    )
    source, target = real_tokens([7, 3, 5]), real_tokens([4, 7, 6])
    check_attached(
        sharpen(transformers.BartModel(config)),
        words(),
        attention_mask=source.long(),
        decoder_input_ids=words(),
        decoder_attention_mask=target.long(),
        layers=3,
        real=[source, target, target],
        pick=lambda output: output.last_hidden_state,
    )


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("static", [False, True])
def test_monitoring_cached_decoding_equals_one_whole_pass(static, attention):
    model = text_model("llama", attention).eval()
    batch, real = words(), real_tokens([7, 6, 4]).flip(1)
    past = transformers.StaticCache(model.config, 10) if static else transformers.DynamicCache()
    with EntropyMonitor().attach(model) as monitor, torch.no_grad():
        model(batch, attention_mask=real)
        whole = monitor.report()
        for start, end in [(0, 5), (5, 6), (6, 7)]:
            model(batch[:, start:end], attention_mask=real[:, :end], cache=past)
    assert monitor.report().scalars() == pytest.approx(whole.scalars(), rel=5e-4)


def test_hugging_face_gradient_checkpointing():
    model, batch, real = text_model("llama").train(), words(), real_tokens([7, 4, 2])
    penalty, results = new_penalty().attach(model), []
    for _ in range(2):
        for _ in range(2):
            output = model(batch, attention_mask=real, use_cache=False).last_hidden_state
            (output[real].sin().mean() + penalty()).backward()
        results.append(gradients(model))
        model.activation_checkpointing_enable({"use_reentrant": False})
    assert_close(*results)


def test_attention_that_mixes_two_softmaxes_is_an_error_until_it_is_excluded():
    model = timm.models.ConVit(**TINY_VIT | {"num_heads": 4}, local_up_to_layer=1).to(DEVICE)
    message = r"attention of 'blocks\.0\.attn' .* cannot be reached"
    with new_penalty().attach(model), pytest.raises(RuntimeError, match=message):
        model(images())
    penalty = new_penalty().attach(model, exclude="blocks.0")
    model(images())
    penalty()
    assert list(penalty.report().entropy) == ["blocks.1.attn"]


def test_a_model_that_is_fused_only_in_part():
    model = sharpen(timm.create_model("vit_tiny_patch16_224", **TINY_VIT))
    batch, reports = images(), []
    with EntropyMonitor().attach(model) as monitor:
        for model.blocks[1].attn.fused_attn in (True, False):
            model(batch)
            reports.append(monitor.report().scalars())
    assert reports[1] == pytest.approx(reports[0], rel=5e-4)
