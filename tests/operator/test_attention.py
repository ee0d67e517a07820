"""The fused operator against a float64 materialised reference, through each implementation."""

import math
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import reference_attention, relative_error

from tsallis_attention import attention_with_entropy
from tsallis_attention.library.ops import blockwise, custom_op
from tsallis_attention.library.ops.attention import attend
from tsallis_attention.library.ops.cpu import host as cpu
from tsallis_attention.library.ops.dropout import draw_words, kept

CUDA = torch.cuda.is_available()
TOLERANCE = {torch.float32: 5e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


@pytest.fixture(params=["blockwise", "cpu", "triton"])
def device(request, monkeypatch):
    """Where to put inputs for this implementation. It fails a test that ran another one."""
    module = cpu if request.param == "cpu" else blockwise
    if request.param == "triton":
        request.getfixturevalue("quick_interpreter")
        module = import_module("tsallis_attention.library.ops.kernels.host")
    if request.param == "blockwise" or (request.param == "triton" and not CUDA):
        monkeypatch.setattr(custom_op, "implementation", lambda problem: module)
    monkeypatch.setattr(blockwise, "SCORES_PER_THREAD", 3000)  # many blocks from small inputs
    monkeypatch.setattr(blockwise, "MIN_ROWS", 24)
    calls, forward = [], module.forward
    monkeypatch.setattr(module, "forward", lambda problem: calls.append(1) or forward(problem))
    torch.manual_seed(0)
    yield "cuda" if CUDA and request.param == "triton" else "cpu"
    assert calls, f"the {request.param} implementation never ran"


def inputs(device, queries=70, keys=70, size=16, value_size=None, heads=2, key_heads=2, **options):
    batch, spread = options.pop("batch", 1), options.pop("spread", 1)
    shapes = (heads, queries, size), (key_heads, keys, size), (key_heads, keys, value_size or size)
    query, key, value = (torch.randn(batch, *shape, device=device, **options) for shape in shapes)
    return [x.requires_grad_() for x in (query * spread, key, value)]


def check(tensors, mask=None, causal=False, scale=None, q=1.5, dropout=0.0, tolerance=None):
    """Compare every result, and the gradients through the output and the entropy apart."""
    query, key, _ = tensors
    tolerance = tolerance or TOLERANCE[query.dtype]
    keep = None
    if dropout:
        torch.manual_seed(1)
        keys = key.shape[-2]
        words = draw_words(keys + query[..., 0].numel(), device=query.device)
        rate = torch.tensor(dropout, device=query.device)
        keep = kept(words[keys:].view(query.shape[:-1]), words[:keys], rate) / (1 - dropout)
        torch.manual_seed(1)
    output, rows = attend(*tensors, mask, dropout, causal, scale, True, q)
    expected = reference_attention(*tensors, mask, causal, scale, q, keep)
    assert output.dtype == query.dtype
    assert output.shape == expected[0].shape and rows.entropy.shape == expected[1].shape
    assert relative_error(rows.log_effective_keys.exp(), expected[2]) < tolerance
    assert torch.equal(rows.visible_keys.double(), expected[3])

    leaves = [*tensors, mask] if mask is not None and mask.requires_grad else tensors
    for actual, wanted in zip((output, rows.entropy), expected, strict=False):
        assert relative_error(actual, wanted) < tolerance
        seed = torch.randn_like(actual)
        ours, theirs = (
            torch.autograd.grad(y, leaves, seed.to(y), retain_graph=True, materialize_grads=True)
            for y in (actual, wanted)
        )
        for our, their in zip(ours, theirs, strict=True):
            assert relative_error(our, their) < tolerance


@pytest.mark.parametrize(
    "q", [1e-3, 0.2, 0.934, 0.968, 0.97, 0.9999, 1, 1 + 1e-6, 1.03, 1.032, 1.466, 4, 12]
)
def test_every_q(device, q):
    check(inputs(device, heads=1, key_heads=1, spread=2), q=q)


@pytest.mark.parametrize("q", [0.2, 0.968, 1.001, 1.032, 4])
@pytest.mark.parametrize("spread", [0.05, 25])
def test_nearly_even_and_very_peaked_attention(device, q, spread):
    check(inputs(device, heads=1, key_heads=1, spread=spread), q=q)


@pytest.mark.parametrize("q", [0.5, 1])
@pytest.mark.parametrize(("queries", "keys"), [(70, 70), (33, 140), (140, 33)])
def test_causal(device, queries, keys, q):
    check(inputs(device, queries, keys), causal=True, q=q)


@pytest.mark.parametrize("q", [0.5, 1.01])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("shape", [(70, 70), (2, 1, 1, 70), (1, 2, 70, 70), (2, 1, 70, 1)])
def test_boolean_masks(device, shape, causal, q):
    check(inputs(device, batch=2), torch.rand(shape, device=device) < 0.6, causal, q=q)


@pytest.mark.parametrize("hidden", [-math.inf, -1e4, torch.finfo(torch.float32).min])
@pytest.mark.parametrize("shape", [(1, 2, 70, 70), (2, 1, 1, 70)])
def test_a_learned_bias_with_hidden_keys(device, shape, hidden):
    bias = torch.randn(shape, device=device)
    bias[..., ::3] = hidden
    check(inputs(device, batch=2), bias.requires_grad_(), q=0.5)


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("additive", [False, True])
@pytest.mark.parametrize("kind", ["window", "padded"])
def test_masks_that_hide_whole_tiles(device, kind, additive, causal):
    place, tensors = torch.arange(170), inputs(device, 170, 170, batch=4)
    starts, stops = torch.tensor([[0, 60, 0, 169], [100, 170, 0, 170]])[..., None, None, None]
    shown = (place >= starts) & (place < stops)
    shown = (place[:, None] - place).abs() < 60 if kind == "window" else shown
    mask = torch.where(shown, 0.0, -math.inf) if additive else shown
    check(tensors, mask, causal, q=0.5, dropout=0.2)

    _, rows = attend(*tensors, mask, is_causal=causal)
    counted = rows.visible_keys > 0
    assert rows.log_first_share.isfinite()[counted].equal(shown[..., 0].expand_as(counted)[counted])


@pytest.mark.parametrize("device", ["cpu", "triton"], indirect=True)
@pytest.mark.parametrize("kind", ["left", "right", "window"])
def test_what_a_mask_hides_from_a_whole_tile_is_never_read(device, kind):
    place = torch.arange(400, device=device)
    window = ((place[:100, None] + 150 - place).abs() < 9).expand(1, 1, -1, -1)
    mask = {"left": place >= 270, "right": place < 130, "window": window}[kind]
    query, key, value = inputs(device, 100, 400, heads=1, key_heads=1)
    check([query, key, value], mask, q=0.5)
    far = place < 100 if kind == "left" else place >= 390
    output, _ = attend(query, key, value.masked_fill(far[:, None], math.nan), mask)
    assert output.isfinite().all() and torch.autograd.grad(output.sum(), query)[0].isfinite().all()


@pytest.mark.parametrize("causal", [False, True])
def test_the_largest_logit_and_the_first_keys_share(device, causal):
    query, key, value = inputs(device, heads=1, key_heads=1)
    bias = torch.randn(70, 70, device=device)
    bias[3::4, 0] = -math.inf
    _, rows = attend(query, key, value, bias, is_causal=causal)
    scores = query @ key.mT / 4 + bias + torch.full_like(bias, -math.inf if causal else 0).triu(1)
    assert relative_error(rows.max_logit, scores.amax(-1)) < 5e-4
    assert relative_error(rows.log_first_share.exp(), scores.softmax(-1)[..., 0]) < 5e-4
    assert rows.log_first_share[..., 3::4].isneginf().all()


@pytest.mark.parametrize("q", [0.3, 1, 2])
def test_rows_with_one_key_or_none(device, q):
    tensors, mask = inputs(device), torch.ones(70, 70, dtype=torch.bool, device=device)
    mask[0], mask[1, 1:], mask[2, :-1], mask[:, 5] = False, False, False, False
    check(tensors, mask, q=q)
    output, entropy = attention_with_entropy(*tensors, mask, q=q)
    (output.sum() + entropy.sum()).backward()
    assert not output[:, :, 0].any() and not entropy[:, :, :3].any()
    assert not tensors[1].grad[:, :, 5].any() and not tensors[2].grad[:, :, 5].any()


@pytest.mark.parametrize("q", [0.3, 1, 1.02, 3])
@pytest.mark.parametrize("spread", [1e4, 1e12])
def test_huge_scores(device, q, spread):
    tensors = inputs(device, heads=1, key_heads=1, spread=spread)
    output, entropy = attention_with_entropy(*tensors, q=q)
    (output.sum() + entropy.sum()).backward()
    assert all(x.grad.isfinite().all() for x in tensors) and entropy.isfinite().all()
    assert relative_error(output, reference_attention(*tensors)[0]) < 5e-4


@pytest.mark.parametrize(
    "shape",
    [
        {"queries": 1, "keys": 130},
        {"queries": 130, "keys": 2},
        {"queries": 128, "keys": 128, "size": 64},
        {"size": 5, "value_size": 24},
        {"size": 80},
        {"queries": 20, "keys": 40, "size": 128},
        {"heads": 4, "key_heads": 2, "batch": 2, "queries": 9},
        {"heads": 3, "key_heads": 1, "queries": 9},
    ],
    ids=str,
)
def test_shapes(device, shape):
    check(inputs(device, **shape))


@pytest.mark.parametrize("heads", [(6, 2, 3), (4, 1, 2)], ids=str)
def test_keys_and_values_may_be_grouped_differently(device, heads):
    tensors = [torch.randn(2, count, 9, 16, device=device) for count in heads]
    expected = torch.nn.functional.scaled_dot_product_attention(*tensors, enable_gqa=True)
    assert relative_error(attend(*tensors, enable_gqa=True)[0], expected) < TOLERANCE[torch.float32]


@pytest.mark.parametrize("scale", [0.03, 1.0, -0.3])
def test_scale(device, scale):
    check(inputs(device), torch.randn(70, 70, device=device).requires_grad_(), scale=scale)


@pytest.mark.parametrize("causal", [False, True])
def test_dropout_changes_the_output_and_not_the_entropy(device, causal):
    check(inputs(device, batch=2), causal=causal, dropout=0.3)


def test_dropping_everything(device):
    output, entropy = attention_with_entropy(*inputs(device), dropout_p=1.0)
    assert not output.any() and entropy.min() > 0


@pytest.mark.parametrize("size", [32, 64, 128, 256])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(device, dtype, size, request):
    if dtype == torch.bfloat16 and "triton" in request.node.name and not CUDA:
        attend(*inputs(device, 2, 2))
        pytest.skip("needs a GPU: Triton's interpreter cannot multiply bfloat16")
    mask = torch.randn(70, device=device, dtype=dtype)
    mask[:9] = -1e4
    check(inputs(device, size=size, dtype=dtype), mask, causal=True, q=0.7)
    check(inputs(device, size=size, dtype=dtype), q=1)


def test_packed_and_transposed_inputs(device):
    packed = torch.randn(2, 40, 3, 2, 16, device=device, requires_grad=True)
    query, key, value = packed.permute(2, 0, 3, 1, 4)
    check([query, key.mT.contiguous().mT, value])


@pytest.mark.parametrize("leading", [(), (3,), (2, 2, 3)])
def test_any_rank(device, leading):
    tensors = [torch.randn(*leading, 9, 8, device=device, requires_grad=True) for _ in range(3)]
    check(tensors, torch.randn(*leading[1:], 1, 9, device=device).requires_grad_())


def test_one_key_for_the_whole_batch(device):
    check([inputs(device, 9, batch=3)[0], *inputs(device)[1:]])


def test_a_nan_input_shows_in_both_results(device):
    query, key, value = (x.detach() for x in inputs(device))
    query[0, 0, 3, 0] = math.nan
    output, entropy = attention_with_entropy(query, key, value)
    assert output[0, 0, 3].isnan().all() and entropy[0, 0, 3].isnan()
    assert entropy.isnan().sum() == 1


def test_autocast(device):
    tensors = inputs(device)
    with torch.autocast(device, torch.float16):
        output, entropy = attention_with_entropy(*tensors)
        (output.float().sum() + entropy.sum()).backward()
    assert (output.dtype, entropy.dtype) == (torch.float16, torch.float32)
    expected = reference_attention(*tensors)
    wanted = torch.autograd.grad(expected[0].sum() + expected[1].sum(), tensors[0])[0]
    assert relative_error(tensors[0].grad, wanted) < 4e-3


@pytest.mark.parametrize("q", [0.4, 1, 1.01, 2.5])
def test_gradcheck(q):
    torch.manual_seed(0)
    tensors = [*inputs("cpu", 4, 5, 3, dtype=torch.float64), torch.randn(4, 5).double()]
    tensors[3].requires_grad_()
    assert torch.autograd.gradcheck(lambda *x: attention_with_entropy(*x, q=q), tensors)


@settings(max_examples=40)
@given(
    q=st.floats(0.01, 6) | st.floats(0.95, 1.05).filter(lambda q: abs(q - 1) > 1e-7),
    queries=st.integers(2, 300),
    keys=st.integers(3, 300),
    size=st.integers(2, 40),
    causal=st.booleans(),
)
def test_random_problems(q, queries, keys, size, causal):
    torch.manual_seed(queries)
    check(inputs("cpu", queries, keys, size), causal=causal, q=q)


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
@pytest.mark.parametrize(("lanes", "threads"), [(8, 5), (16, 1), (16, 2)])
def test_any_vector_width_and_number_of_threads_stay_in_their_scratch(
    device, lanes, threads, monkeypatch, request
):
    size, launch = cpu.scratch_size, cpu.launch

    def launch_and_check(*arguments):
        launch(*arguments)
        assert arguments[-7].shape[0] == threads and not arguments[-7][:, -999:].any()

    monkeypatch.setattr(cpu, "LANES", lanes)
    monkeypatch.setattr(cpu, "scratch_size", lambda *problem: size(*problem) + 999)
    monkeypatch.setattr(cpu, "launch", launch_and_check)
    request.addfinalizer(lambda: torch.set_num_threads(1))
    torch.set_num_threads(threads)
    tensors = inputs(device, 401, 403, size=33, value_size=7, key_heads=1)
    check(tensors, torch.arange(403) > 60, causal=True, dropout=0.1)


def test_a_cpus_kernels_give_the_same_bits_from_any_thread():
    tensors = inputs("cpu", 200, 200, batch=3)

    def gradient(_):
        return torch.autograd.grad(
            sum(map(torch.sum, attention_with_entropy(*tensors))), tensors[1]
        )[0]

    with ThreadPoolExecutor(3) as threads:
        first, *others = threads.map(gradient, range(6))
    assert all(first.equal(other) for other in others)


@pytest.mark.parametrize("shape", [{"size": 1}, {"size": 300}], ids=str)
def test_the_narrowest_and_very_wide_heads_on_a_cpu(shape):
    torch.manual_seed(0)
    check(inputs("cpu", **shape))


def test_values_of_no_width():
    query, key, value = inputs("cpu")
    output, entropy = attention_with_entropy(query, key, value[..., :0])
    assert (
        not output.numel() and relative_error(entropy, attend(query, key, value)[1].entropy) < 1e-5
    )


@pytest.mark.parametrize("shape", [{"batch": 0}, {"queries": 0}, {"keys": 0}], ids=str)
def test_empty_inputs(shape):
    tensors = inputs("cpu", **shape)
    output, entropy = attention_with_entropy(*tensors)
    assert torch.equal(output, F.scaled_dot_product_attention(*tensors))
    assert entropy.shape == output.shape[:-1] and not entropy.any()


def test_nothing_quadratic_is_kept_for_the_backward_pass():
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()), lambda x: x):
        attention_with_entropy(*inputs("cpu", 500, 500), dropout_p=0.1, is_causal=True)
    assert max(sizes) == 2 * 500 * 16


@pytest.mark.skipif(not CUDA, reason="needs a GPU")
def test_a_gpu_takes_heads_too_large_for_the_kernels():
    check(inputs("cuda", size=300), causal=True, dropout=0.1)


@pytest.mark.skipif(not CUDA, reason="needs a GPU")
@pytest.mark.parametrize("causal", [False, True])
def test_long_rows_on_a_gpu(causal):
    torch.manual_seed(0)
    check(inputs("cuda", 4100, 4100, 64), causal=causal, q=0.97)
    check(inputs("cuda", 4100, 4100, 64, dtype=torch.bfloat16), causal=causal)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"q": 0}, ValueError, "q must be"),
        ({"q": math.nan}, ValueError, "q must be"),
        ({"dropout_p": 1.5}, ValueError, "dropout_p"),
        ({"attn_mask": torch.ones(3, 4)}, ValueError, "does not broadcast"),
        ({"attn_mask": torch.ones(4, 4, dtype=torch.long)}, TypeError, "attn_mask"),
        ({"key": torch.ones(1, 4, 4, 8).double()}, TypeError, "dtype"),
        ({"key": torch.ones(1, 4, 5, 8)}, ValueError, "expected query"),
        ({"key": torch.ones(1, 2, 4, 8)}, ValueError, "enable_gqa"),
        ({"key": torch.ones(1, 3, 4, 8), "enable_gqa": True}, ValueError, "must divide"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    arguments = dict.fromkeys(("query", "key", "value"), torch.ones(1, 4, 4, 8))
    with pytest.raises(error, match=message):
        attention_with_entropy(**arguments | change)
