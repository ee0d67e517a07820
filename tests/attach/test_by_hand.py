"""A softmax that the model takes itself: measured where it is plainly attention, else refused."""

import copy
import math

import pytest
import timm
import torch
import torchvision
import transformers
from attach.support import (
    DEVICE,
    ByHand,
    Q,
    added,
    assert_close,
    gradients,
    new_penalty,
    plain_penalty,
    real_tokens,
    sharpen,
    tokens,
)
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

from tsallis_attention import EntropyMonitor

TEXT = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
GROUPED = TEXT | {"num_key_value_heads": 1, "head_dim": 8, "sliding_window": 4}


class Softmaxes(TorchFunctionMode):
    """Each softmax with heads, in float64. Keys with logits under `hidden` are not counted."""

    def __init__(self, real, hidden):
        super().__init__()
        self.calls, self.real, self.hidden = [], real, hidden

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func.__name__ == "softmax" and args[0].ndim == 4:
            visible = args[0] > self.hidden
            keys, log_p = visible.sum(-1), args[0].double().log_softmax(-1)
            power = torch.where(visible, (Q * log_p).exp(), 0).sum(-1)
            entropy = (1 - power) / (1 - keys.clamp_min(2).double() ** (1 - Q))
            real = self.real[len(self.calls)] if isinstance(self.real, list) else self.real
            self.calls.append((entropy, keys > 1 if real is None else (keys > 1) & real[:, None]))
        return func(*args, **(kwargs or {}))


def check_softmax(model, run, real=None, hidden=-50, called=None):
    """`run(model, dtype)` gives a tensor. `called` stands in for the attached model."""
    twin = copy.deepcopy(model.eval()).double()
    with Softmaxes(real, hidden) as reference:
        run(twin, torch.float64)
    expected, bare = plain_penalty(reference.calls, "row"), run(model, torch.float32)
    with new_penalty(reduction="row").attach(model) as penalty:
        output = run(model if called is None else called, torch.float32)
        value = penalty()
        value.backward()
    expected.backward()
    assert torch.equal(output, bare) or called
    assert_close(value, expected)
    assert_close(gradients(model), gradients(twin))
    rows = [rows.tolist() for rows in penalty.report().rows.values()]
    assert rows == [counted.sum((0, 2)).tolist() for _, counted in reference.calls]


def filled(q, k, v, seen):
    return (q @ k.mT).masked_fill(~seen, -math.inf).softmax(-1) @ v


def subtracted(q, k, v, seen):
    return (q @ k.mT - 1e4 * ~seen).softmax(-1) @ v


def mildly_filled(q, k, v, seen):
    return torch.softmax((q @ k.mT).masked_fill(~seen, -1000), -1) @ v


def einsums(q, k, v, seen):
    scores = torch.where(seen, torch.einsum("bhid,bhjd->bhij", q, k), -1e9)
    return torch.einsum("...ij,...jd->...id", scores.softmax(dim=-1), v)


def checkpointed(q, k, v, seen):
    if q.dtype == torch.float64:  # the reference, which must see each call once
        return filled(q, k, v, seen)
    return checkpoint(filled, q, k, v, seen, use_reentrant=False)


def padded_run():
    x, real = tokens(), real_tokens([7, 4, 2])
    return lambda model, dtype: model(x.to(dtype), real), real


@pytest.mark.parametrize("mix", [filled, added, subtracted, mildly_filled, einsums, checkpointed])
def test_ways_of_writing_it(mix):
    check_softmax(ByHand(mix), *padded_run())


@pytest.mark.parametrize("mix", [added, checkpointed])
def test_steps_that_skip_the_penalty_are_forgotten(mix):
    model, (run, _) = ByHand(mix), padded_run()
    penalty = new_penalty().attach(model)
    for _ in range(2):
        run(model, torch.float32).sum().backward()
    with pytest.raises(RuntimeError, match="before calling backward"):
        penalty()
    run(model, torch.float32).sum().backward()
    run(model, torch.float32).sum().backward(retain_graph=True)
    penalty().backward()
    assert penalty.report().rows["ByHand"].tolist() == [13, 13]


def test_it_compiles_to_one_graph():
    model = ByHand(added)
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    check_softmax(model, *padded_run(), called=compiled)


@pytest.mark.parametrize("gain", [40, 1e5])
def test_the_low_logits_of_a_collapsed_head_are_not_a_mask(gain):
    model, (run, _) = ByHand(lambda q, k, v, seen: filled(gain * q, k, v, seen)), padded_run()
    with EntropyMonitor().attach(model) as monitor:
        run(model, torch.float32)
    report = monitor.report()
    assert report.rows["ByHand"].tolist() == [13, 13]
    assert report.collapsed() == {"ByHand": [0, 1]}


def test_a_single_head_without_an_axis_for_it():
    def flat(q, k, v, seen):
        return filled(q[:, 0], k[:, 0], v[:, 0], seen[:, 0])

    model, (run, _), reports = ByHand(filled), padded_run(), []
    with EntropyMonitor().attach(model) as monitor:
        for model.mix in (filled, flat):
            run(model, torch.float32)
            reports.append(monitor.report().entropy["ByHand"])
    assert_close(reports[1], reports[0][:1])


def folded_heads(q, k, v, seen):
    return filled(q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1), seen[0, 0])


def heads_first(*tensors):
    return filled(*(x.transpose(0, 1) for x in tensors))


def queries_before_heads(q, k, v, seen):
    weights = torch.einsum("bhid,bhjd->bihj", q, k).softmax(-1)
    return torch.einsum("bihj,bhjd->bihd", weights, v)


def tokens_before_batch(q, k, v, seen):
    return torch.einsum("bhij,jbhd->ibhd", (q @ k.mT).softmax(-1), v.permute(2, 0, 1, 3))


def over_queries(q, k, v, seen):
    return (q @ k.mT).softmax(-2) @ v


def transposed(q, k, v, seen):
    return (q @ k.mT).softmax(-1).mT @ v


def difference(q, k, v, seen):
    return ((q @ k.mT).softmax(-1) - (k @ q.mT).softmax(-1)) @ v


def router(q, k, v, seen):
    return (q @ k[0, 0].T).softmax(-1) @ v


@pytest.mark.parametrize(
    "mix",
    [
        *(folded_heads, heads_first, queries_before_heads, tokens_before_batch),
        *(over_queries, transposed, difference, router),
    ],
)
def test_what_is_not_plainly_attention_is_refused(mix):
    model, (run, _) = ByHand(mix), padded_run()
    with new_penalty().attach(model), pytest.raises(RuntimeError, match='implementation="sdpa"'):
        run(model, torch.float32)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("gpt2", TEXT),
        ("gemma2", GROUPED | {"attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 8}),
        ("gpt_oss", GROUPED | {"num_local_experts": 2, "num_experts_per_tok": 1}),
        ("deberta-v2", TEXT | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]}),
    ],
)
def test_eager_hugging_face_models(family, options):
    config = transformers.AutoConfig.for_model(family, intermediate_size=16, **options)
    model = transformers.AutoModel.from_config(
        config, attn_implementation="eager", experts_implementation="eager"
    )
    words, real = torch.randint(3, 32, (3, 7), device=DEVICE), real_tokens([7, 4, 2])
    check_softmax(sharpen(model), lambda m, _: m(words, attention_mask=real.long())[0], real)


def test_t5_whose_padded_targets_only_the_labels_name():
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(
        vocab_size=32, decoder_start_token_id=0, attn_implementation="eager", **sizes
    )
    words = torch.randint(3, 32, (3, 7), device=DEVICE)
    source, target = real_tokens([7, 3, 5]), real_tokens([4, 7, 6])
    labels = words.masked_fill(~target, -100)
    labels[:, 1] = -100  # a prompt, which is no padding
    check_softmax(
        sharpen(transformers.T5ForConditionalGeneration(config)),
        lambda model, _: model(words, source.long(), labels=labels).logits,
        [source, target, target],
    )


@pytest.mark.parametrize(
    "build",
    [
        lambda: torchvision.models.SwinTransformer([4, 4], 16, [2], [2], [4, 4]),
        lambda: timm.models.Levit(
            img_size=32, embed_dim=(16,), key_dim=8, depth=(1,), num_heads=(2,)
        ),
    ],
    ids=["swin", "levit"],
)
def test_vision_models(build):
    images = torch.randn(2, 3, 32, 32, device=DEVICE)
    check_softmax(sharpen(build()), lambda model, dtype: model(images.to(dtype)))
