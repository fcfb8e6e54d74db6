"""Compares the loss and all three gradients of both back ends with a float64 reference."""

from contextlib import nullcontext
from functools import partial
from itertools import accumulate
from unittest import mock

import pytest
import torch
from torch.nn.functional import normalize

from cc12m_kernels import contrastive_loss
from cc12m_kernels._contrastive import torch_backend
from cc12m_kernels._contrastive.torch_backend import TorchLossBackend
from fixtures.kernel_targets import (
    REQUIRES_CUDA,
    TARGETS,
    TRITON_TARGETS,
    count_matmul_flops,
    fill_uninitialized_memory,
    raise_on_cuda_synchronization,
    use_last_configs,
    use_small_loss_blocks,
)
from oracles.kernel_references import compute_loss_and_gradients, compute_two_matrix_loss

# The maximum error, as a fraction of the largest expected value. The loss is always float32.
TOLERANCES = {torch.float64: 1e-12, torch.float32: 3e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}
parametrize_dtype = pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str
)


@pytest.fixture(params=TARGETS, ids=str)
def target(request, monkeypatch):
    target = request.param
    monkeypatch.setattr(torch_backend, "cpu_has_bf16", lambda: False)
    with target.activate(), fill_uninitialized_memory(), use_small_loss_blocks(target.backend):
        yield target


def generate_embeddings(kind="correlated", pair_count=70, width=24, seed=0):
    """Return float64 image and text embeddings on the CPU."""
    generator = torch.Generator().manual_seed(seed)
    image, text = torch.randn(2, pair_count, width, generator=generator, dtype=torch.float64)
    if kind == "unnormalised":
        return image * torch.logspace(-2, 0.5, pair_count)[:, None], text
    if kind == "opposite":  # All cosines are below -0.9.
        return normalize(0.15 * image + 1), normalize(0.15 * text - 1)
    if kind == "one outlier":  # In every row, this text's logit is far below all others.
        image, text = 0.3 * image + 1, 0.3 * text + 1
        text[3] *= -1
        return normalize(image), normalize(text)
    return normalize(image), normalize(text + 0.4 * image)


def move_to_target(target, tensors, dtype=torch.float32):
    return [tensor.to(target.device, dtype) for tensor in tensors]


def compute_relative_errors(loss_function, image, text, scale, groups=None, loss_scale=1):
    """Return the errors of the loss and its gradients, relative to their largest expected values.

    `loss_scale` multiplies the loss as a GradScaler does, so that float16 gradients stay in range.
    """
    results = compute_loss_and_gradients(
        lambda *inputs: loss_scale * loss_function(*inputs), image, text, scale, groups
    )
    expected_results = compute_loss_and_gradients(
        compute_two_matrix_loss, image.double(), text.double(), scale, groups
    )
    errors = []
    for actual, expected in zip(results, expected_results, strict=True):
        max_error = (actual.double() / loss_scale - expected).abs().max()
        errors.append((max_error / expected.abs().max().clamp(min=1e-30)).item())
    return errors


def assert_matches_reference(
    image,
    text,
    scale,
    groups=None,
    *,
    has_equal_cosines=False,
    loss_scale=1,
    loss_function=contrastive_loss,
):
    loss_error, image_error, text_error, scale_error = compute_relative_errors(
        loss_function, image, text, scale, groups, loss_scale
    )
    tolerance = TOLERANCES[image.dtype]
    assert loss_error <= min(tolerance, TOLERANCES[torch.float32])
    assert image_error <= tolerance
    assert text_error <= tolerance
    # If all cosines are nearly equal, cancellation leaves under 1% of the scale gradient.
    scale_tolerance = 20 * tolerance if has_equal_cosines else tolerance
    assert scale_error <= scale_tolerance


@parametrize_dtype
@pytest.mark.parametrize("scale", [1, 14, 100])
@pytest.mark.parametrize("kind", ["correlated", "opposite", "one outlier", "unnormalised"])
def test_loss_and_gradients_match_the_reference(target, kind, scale, dtype):
    image, text = move_to_target(target, generate_embeddings(kind), dtype)
    assert_matches_reference(image, text, scale, has_equal_cosines=(kind == "opposite"))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize(
    ("pair_count", "width"), [(1, 8), (2, 3), (63, 1), (64, 16), (129, 17), (260, 5), (9, 200)]
)
def test_any_batch_size_and_width_matches_the_reference(target, pair_count, width, dtype):
    embeddings = generate_embeddings("unnormalised", pair_count, width)
    assert_matches_reference(*move_to_target(target, embeddings, dtype), scale=1)


@pytest.mark.parametrize("scale", [0, -30, 1000])
def test_any_scale_matches_the_reference(target, scale):
    assert_matches_reference(*move_to_target(target, generate_embeddings()), scale)


@pytest.mark.parametrize(
    "groups",
    [
        torch.arange(150) // 5,
        (torch.arange(150) % 7 - 3).to(torch.int8),
        (torch.arange(300) % 11 << 40)[::2],
        (torch.arange(150) == 149).long(),
        torch.zeros(150, dtype=torch.int32),
    ],
    ids=["adjacent", "scattered", "large and strided", "blocks without negatives", "no negatives"],
)
def test_pairs_in_the_same_group_are_not_negatives(target, groups):
    image, text = move_to_target(target, generate_embeddings(pair_count=150))
    assert_matches_reference(image, text, 14, groups.to(target.device))


def test_large_masked_logit_does_not_affect_the_result(target):
    image, text = generate_embeddings()
    text[1] = 50 * image[0]
    groups = torch.arange(70, device=target.device) // 2
    assert_matches_reference(*move_to_target(target, (image, text)), 14, groups)


@pytest.mark.parametrize("seed", range(20))
def test_random_batches_keep_float64_precision(monkeypatch, seed):
    generator = torch.Generator().manual_seed(seed)
    pair_count, width, block_size, scale = torch.randint(2, 60, [4], generator=generator).tolist()
    groups = torch.randint(pair_count, [pair_count], generator=generator) if seed % 2 else None
    monkeypatch.setattr(TorchLossBackend, "CPU_BLOCK_SIZE", block_size)
    monkeypatch.setattr(
        TorchLossBackend, "MAX_KEPT_LOGITS", 30**2
    )  # Half of the batches exceed it.
    image, text = generate_embeddings("unnormalised", pair_count, width, seed)
    assert_matches_reference(image, text, scale / 10, groups)


def test_default_cpu_block_size_matches_the_reference():
    image, text = generate_embeddings(pair_count=2100)
    assert_matches_reference(image.float(), text.float(), 100, torch.arange(2100) % 500)


@pytest.mark.parametrize("target", TRITON_TARGETS, ids=str)
@pytest.mark.parametrize("select_configs", [nullcontext, use_last_configs])
def test_default_triton_block_size_matches_the_reference(target, select_configs):
    with target.activate(), select_configs():
        image, text = move_to_target(target, generate_embeddings(pair_count=300), torch.bfloat16)
        assert_matches_reference(image, text, 100)


@pytest.mark.parametrize("target", TRITON_TARGETS[:1], ids=str)
@pytest.mark.parametrize(
    ("groups", "expected_count"),
    [
        (None, 4 + 9),
        (torch.arange(300) // 4 * 37 % 101, 4 + 9),  # Adjacent pairs, with unordered ids.
        (torch.arange(300) // 7, 4 + 9 + 6),  # A group crosses each of the first 3 tile boundaries.
    ],
    ids=["no groups", "groups within tiles", "groups across tiles"],
)
def test_only_partial_tiles_and_tiles_with_a_group_are_masked(target, groups, expected_count):
    """300 pairs have 5 x 5 tiles in float32. 9 are partial, and 4 others are on the diagonal."""
    with target.activate():
        from cc12m_kernels._contrastive import triton_kernels as kernels

        image, text = move_to_target(target, generate_embeddings(pair_count=300))
        with mock.patch.object(kernels, "_mask_logits", wraps=kernels._mask_logits) as mask_logits:
            assert_matches_reference(image, text, 14, groups)
    assert mask_logits.call_count == 2 * expected_count  # For the loss, and for its gradients.


@pytest.mark.parametrize(
    ("max_kept_logits", "grad_enabled", "expected_count"),
    [(70**2, True, 3), (70**2 - 1, True, 4), (70**2, False, 1)],
    ids=["small batch", "large batch", "no gradients"],
)
def test_matmul_count(monkeypatch, max_kept_logits, grad_enabled, expected_count):
    monkeypatch.setattr(TorchLossBackend, "MAX_KEPT_LOGITS", max_kept_logits)
    image, text = generate_embeddings(pair_count=70, width=24)
    with torch.set_grad_enabled(grad_enabled):
        flops = count_matmul_flops(lambda: contrastive_loss(image.requires_grad_(), text, 14))
    assert flops == expected_count * 2 * 70 * 70 * 24


@parametrize_dtype
def test_loss_near_zero_keeps_its_precision(target, dtype):
    image, _ = move_to_target(target, generate_embeddings(width=64), dtype)
    assert compute_two_matrix_loss(image.double(), image.double(), 22) < 1e-5
    assert_matches_reference(image, image, 22, loss_scale=2**16)


def test_float16_inputs_do_not_overflow_in_intermediate_results(target):
    image, text = generate_embeddings("opposite")
    image, text = move_to_target(target, (400 * image, 400 * text), torch.float16)
    assert_matches_reference(image, text, 1e-4, has_equal_cosines=True)


@pytest.mark.parametrize("kind", ["correlated", "opposite", "unnormalised"])
@pytest.mark.parametrize("scale", [1, 14, 100])
def test_cpu_bf16_error_is_under_twice_that_of_the_two_matrix_loss(monkeypatch, kind, scale):
    """bf16 hardware rounds each matmul's result to bf16. Other CPUs emulate the same rounding."""
    monkeypatch.setattr(torch_backend, "cpu_has_bf16", lambda: True)
    monkeypatch.setattr(TorchLossBackend, "CPU_BLOCK_SIZE", 64)
    batches = [[x.bfloat16() for x in generate_embeddings(kind, seed=seed)] for seed in range(8)]

    def compute_mean_errors(loss_function):
        errors = [compute_relative_errors(loss_function, *batch, scale) for batch in batches]
        return torch.tensor(errors).mean(0)

    errors = compute_mean_errors(contrastive_loss)
    baseline_errors = compute_mean_errors(compute_two_matrix_loss)
    assert (errors < 2 * baseline_errors).all(), (errors, baseline_errors)


@pytest.mark.parametrize(
    ("has_bf16", "expected_dtype"), [(True, torch.bfloat16), (False, torch.float32)]
)
def test_cpu_matmuls_use_bf16_only_with_hardware_support(has_bf16, expected_dtype):
    image, text = (tensor.bfloat16() for tensor in generate_embeddings())
    with (
        mock.patch("torch.cpu.get_capabilities", return_value={"avx512_bf16": has_bf16}),
        mock.patch.object(torch_backend, "_add_matmul_", wraps=torch_backend._add_matmul_) as spy,
    ):
        compute_loss_and_gradients(contrastive_loss, image, text, 14)
    assert {x.dtype for call in spy.call_args_list for x in call.args[1:]} == {expected_dtype}


def test_strided_inputs_match_the_reference_and_are_not_modified(target):
    image, text = move_to_target(target, generate_embeddings())
    strided_inputs = image.T.contiguous().T, text.repeat_interleave(2, 1)[:, 1::2]
    assert_matches_reference(*strided_inputs, 14)
    assert all(map(torch.equal, strided_inputs, (image, text)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_casts_the_embeddings_but_not_the_scale_or_the_loss(target, dtype):
    image, text = move_to_target(target, generate_embeddings())
    text = text.to(dtype)
    scale = 14.2857  # A 16-bit dtype would round this value.
    with torch.autocast(target.device, dtype):
        results = compute_loss_and_gradients(contrastive_loss, image, text, scale)
    expected = compute_loss_and_gradients(contrastive_loss, image.to(dtype), text, scale)
    assert [x.dtype for x in results] == [torch.float32, torch.float32, dtype, torch.float32]
    assert all(torch.equal(x.float(), y.float()) for x, y in zip(results, expected, strict=True))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # From NumPy, in Triton's interpreter.
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("input_index", [0, 1, 2], ids=["image", "text", "scale"])
def test_non_finite_input_propagates_to_the_loss_and_gradients(target, input_index, value):
    inputs = move_to_target(target, (*generate_embeddings(pair_count=5), torch.tensor([[14.0]])))
    # With these signs, an infinity gives +inf positive and -inf negative logits, which could be
    # mistaken for a loss of zero.
    for tensor in inputs[:2]:
        tensor[:, 0] = torch.tensor([-0.1] * 4 + [0.1])
    inputs[input_index][-1, 0] = value
    loss, *gradients = compute_loss_and_gradients(contrastive_loss, *inputs)
    assert loss.isnan()
    assert not any(gradient.isfinite().all() for gradient in gradients)


def test_backward_pass_can_run_twice(target):
    image, text = move_to_target(target, generate_embeddings())
    loss = contrastive_loss(image.requires_grad_(), text, 14.0)
    first, second = (torch.autograd.grad(loss, image, retain_graph=True)[0] for _ in range(2))
    assert torch.equal(first, second)


def test_torch_compile_captures_one_graph_for_all_batch_sizes(target):
    """`aot_eager` traces forward and backward as Inductor does, but needs no C++ compiler."""
    torch.compiler.reset()
    backend = "inductor" if target.device == "cuda" else "aot_eager"
    compiled_loss = torch.compile(contrastive_loss, fullgraph=True, dynamic=True, backend=backend)
    for pair_count, stance in [(20, "default"), (150, "fail_on_recompile")]:
        image, text = move_to_target(target, generate_embeddings(pair_count=pair_count))
        groups = torch.arange(pair_count, device=target.device) // 2
        with torch.compiler.set_stance(stance):
            assert_matches_reference(image, text, 14, groups, loss_function=compiled_loss)


@pytest.mark.parametrize("needs_grad", [False, True])
def test_custom_operator_matches_its_schema_and_fake_implementation(needs_grad):
    """Inductor relies on the declared shapes, strides and dtypes."""
    image, text = (x.half().T.contiguous().T for x in generate_embeddings(pair_count=5))
    inputs = (image, text, torch.tensor(14.0), None, None, needs_grad)
    checks = ("test_schema", "test_faketensor")
    torch.library.opcheck(torch.ops.cc12m.contrastive_loss, inputs, test_utils=checks)


def test_memory_is_linear_in_the_batch_size(monkeypatch):
    monkeypatch.setattr(TorchLossBackend, "CPU_BLOCK_SIZE", 256)
    monkeypatch.setattr(TorchLossBackend, "MAX_KEPT_LOGITS", 256**2)

    def measure_peak_memory(loss_function, pair_count):
        image, text = generate_embeddings(pair_count=pair_count, width=8)
        groups = torch.arange(pair_count)
        activities = [torch.profiler.ProfilerActivity.CPU]
        with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
            compute_loss_and_gradients(loss_function, image, text, 14, groups)
        return max(accumulate(event.self_cpu_memory_usage for event in profile.events()))

    def measure_growth_on_doubling(loss_function):
        return measure_peak_memory(loss_function, 1024) / measure_peak_memory(loss_function, 512)

    assert measure_growth_on_doubling(contrastive_loss) < 2
    assert measure_growth_on_doubling(compute_two_matrix_loss) > 3


def train_linear_encoders(loss_function, device, dtype):
    """Train on two noisy views of shared latent vectors. Return the losses and the log scale."""
    generator = torch.Generator().manual_seed(0)

    def sample_normal(*shape):
        return torch.randn(shape, generator=generator).to(device)

    view_projections = sample_normal(2, 8, 32)
    encoders = (sample_normal(2, 32, 16) / 6).requires_grad_()
    log_scale = torch.tensor(2.0, device=device, requires_grad=True)
    optimizer = torch.optim.Adam([encoders, log_scale], lr=0.03)
    groups = torch.arange(48, device=device) // 2
    losses = []
    for _ in range(40):
        features = sample_normal(24, 8)[groups] @ view_projections + sample_normal(2, 48, 32)
        image, text = normalize(features @ encoders, dim=2).to(dtype)
        loss = loss_function(image, text, log_scale.exp(), groups)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses), log_scale.item()


@pytest.mark.parametrize(
    ("dtype", "rtol"), [(torch.float32, 1e-4), (torch.bfloat16, 2e-2)], ids=str
)
def test_training_follows_the_reference_loss_curve(target, dtype, rtol):
    losses, log_scale = train_linear_encoders(contrastive_loss, target.device, dtype)
    expected_losses, expected_log_scale = train_linear_encoders(
        compute_two_matrix_loss, target.device, torch.float64
    )
    assert expected_losses[-1] < expected_losses[0] / 10
    assert expected_log_scale > 2.5
    torch.testing.assert_close(losses, expected_losses, rtol=rtol, atol=0)
    assert log_scale == pytest.approx(expected_log_scale, rel=rtol)


@pytest.mark.gpu
@REQUIRES_CUDA
@parametrize_dtype
@pytest.mark.parametrize("backend", ["torch", "triton"])
def test_large_batch_is_deterministic_and_never_synchronizes(backend, dtype):
    """Only a GPU can show races and synchronisation, and run several blocks of the default size."""
    image, text = (x.to("cuda", dtype) for x in generate_embeddings(pair_count=17000, width=512))
    groups = torch.arange(17000, device="cuda") % 9000
    inputs = (image, text, torch.tensor(14.0, device="cuda"), groups)

    loss_function = partial(contrastive_loss, backend=backend)
    first_results = compute_loss_and_gradients(loss_function, *inputs)
    with raise_on_cuda_synchronization():
        second_results = compute_loss_and_gradients(loss_function, *inputs)
    assert all(map(torch.equal, first_results, second_results))
    assert_matches_reference(*inputs, loss_function=loss_function, loss_scale=1024)
