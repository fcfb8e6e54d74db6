"""Compares the output and all three gradients of both back ends with a float64 reference."""

from contextlib import nullcontext
from typing import NamedTuple

import pytest
import torch

from cc12m_kernels import AttentionPlan, attention
from fixtures.kernel_targets import (
    REQUIRES_CUDA,
    TARGETS,
    TRITON_TARGETS,
    fill_uninitialized_memory,
    raise_on_cuda_synchronization,
    use_last_configs,
)
from oracles.kernel_references import compute_reference_attention

# The maximum error, as a fraction of the largest expected value. For 16 bits it is a few roundings;
# the interpreter truncates to bf16 where a GPU rounds. In float32, TF32 matmuls would fail.
TOLERANCES = {torch.float64: 1e-13, torch.float32: 5e-6, torch.float16: 2e-3, torch.bfloat16: 3e-2}
DTYPES = [torch.float32, torch.float16, torch.bfloat16]


class BatchSpec(NamedTuple):
    query_lengths: list
    key_lengths: list | None = None
    causal: bool = False

    def build_plan(self, device, backend=None):
        return AttentionPlan(
            self.query_lengths, self.key_lengths, causal=self.causal, device=device, backend=backend
        )

    def generate_inputs(self, device, dtype=torch.float16, head_count=2, head_dim=16):
        """Return a random query, key, value and output gradient."""
        generator = torch.Generator().manual_seed(0)
        query_count = sum(self.query_lengths)
        key_count = query_count if self.key_lengths is None else sum(self.key_lengths)
        return [
            torch.randn(count, head_count, head_dim, generator=generator).to(device, dtype)
            for count in (query_count, key_count, key_count, query_count)
        ]


MIXED_LENGTHS = [3, 1, 13, 70, 5, 30, 29, 2]
RAGGED_BATCHES = {
    "self": BatchSpec(MIXED_LENGTHS),
    "causal": BatchSpec(MIXED_LENGTHS, causal=True),
    "cross": BatchSpec([3, 70, 1, 12, 66, 4], [20, 9, 70, 1, 65, 7]),
}
SMALL_BATCHES = {
    "uniform": BatchSpec([5] * 3, causal=True),
    "ragged": BatchSpec([4, 9, 2], [6, 3, 11]),
}


def parametrize_batch(batches):
    return pytest.mark.parametrize("batch", batches.values(), ids=batches)


@pytest.fixture(params=TARGETS, ids=str)
def target(request):
    with request.param.activate(), fill_uninitialized_memory():
        yield request.param


def compute_output_and_gradients(function, query, key, value, grad_output):
    inputs = [tensor.detach().requires_grad_() for tensor in (query, key, value)]
    output = function(*inputs)
    return output, *torch.autograd.grad(output, inputs, grad_output.to(output.dtype))


def run_attention(plan, inputs):
    return compute_output_and_gradients(lambda *qkv: attention(*qkv, plan), *inputs)


def assert_matches_reference(batch, inputs, results=None):
    dtype = inputs[0].dtype
    if results is None:
        results = run_attention(batch.build_plan(inputs[0].device), inputs)
    expected_results = compute_output_and_gradients(
        lambda *qkv: compute_reference_attention(
            *qkv, batch.query_lengths, batch.key_lengths, causal=batch.causal
        ),
        *(tensor.cpu().double() for tensor in inputs),
    )
    assert results[0].dtype == dtype
    assert results[0].is_contiguous()
    for name, actual, expected in zip(
        ("output", "grad_query", "grad_key", "grad_value"), results, expected_results, strict=True
    ):
        torch.testing.assert_close(
            actual.cpu().double(),
            expected,
            rtol=0,
            atol=TOLERANCES[dtype] * max(1, expected.abs().max().item()),
            msg=lambda message, name=name: f"{name}: {message}",
        )


@pytest.mark.parametrize("length", [1, 63, 64, 65, 256])
@pytest.mark.parametrize("kind", ["self", "causal", "cross"])
def test_lengths_around_the_tile_size_match_the_reference(target, kind, length):
    # 321 is 5 * 64 + 1, so the key lengths are also at or near multiples of the tile size.
    key_lengths = [321 - length] * 2 if kind == "cross" else None
    batch = BatchSpec([length] * 2, key_lengths, causal=kind == "causal")
    assert_matches_reference(batch, batch.generate_inputs(target.device, head_count=1))


@parametrize_batch(RAGGED_BATCHES)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_ragged_batches_match_the_reference(target, batch, dtype):
    # The small float32 tiles are slow to interpret.
    head_count = 1 if dtype == torch.float32 else 2
    assert_matches_reference(batch, batch.generate_inputs(target.device, dtype, head_count))


@parametrize_batch(
    {
        "all boundary lengths": BatchSpec([1, 63, 64, 65, 256, 1], causal=True),
        "captions to images": BatchSpec([9, 70, 5, 14, 31], [17] * 5),
        "beams to images": BatchSpec([3] * 9, [17] * 9),
        "one query to ragged keys": BatchSpec([1] * 5, [2, 40, 7, 90, 1]),
        "sequences without queries": BatchSpec([0, 4, 0, 0, 3, 0], [5, 6, 0, 70, 2, 0]),
        "empty causal sequences": BatchSpec([0, 5, 0, 0, 70, 0], causal=True),
    }
)
def test_edge_cases_match_the_reference(target, batch):
    assert_matches_reference(batch, batch.generate_inputs(target.device))


@parametrize_batch(
    {"none": BatchSpec([]), "empty": BatchSpec([0, 0]), "keys only": BatchSpec([0, 0], [3, 5])}
)
def test_batch_without_queries_gives_an_empty_output_and_zero_gradients(target, batch):
    inputs = batch.generate_inputs(target.device)
    output, _, grad_key, grad_value = run_attention(batch.build_plan(target.device), inputs)
    assert output.shape == (0, 2, 16)
    assert torch.equal(grad_key, torch.zeros_like(inputs[1]))
    assert torch.equal(grad_value, torch.zeros_like(inputs[2]))


@pytest.mark.parametrize("head_dim", [1, 8, 24, 32, 48, 64, 100, 128])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_any_head_dim_up_to_128_matches_the_reference(target, head_dim, dtype):
    batch = SMALL_BATCHES["ragged"]
    assert_matches_reference(batch, batch.generate_inputs(target.device, dtype, head_dim=head_dim))


@pytest.mark.parametrize("target", TRITON_TARGETS, ids=str)
@pytest.mark.parametrize("select_configs", [nullcontext, use_last_configs])
@pytest.mark.parametrize("head_dim", [64, 100])
@parametrize_batch({"causal": BatchSpec([5, 150], causal=True), "cross": BatchSpec([70], [130])})
def test_each_triton_config_matches_the_reference(target, select_configs, head_dim, batch):
    with target.activate(), select_configs(), fill_uninitialized_memory():
        assert_matches_reference(batch, batch.generate_inputs(target.device, head_dim=head_dim))


@parametrize_batch(SMALL_BATCHES)
@pytest.mark.parametrize(
    "change_strides",
    [
        lambda x, index: torch.stack([torch.full_like(x, torch.nan)] * index + [x], 1)[:, index],
        lambda x, index: x.transpose(0, 1).contiguous().transpose(0, 1),
        lambda x, index: x.repeat_interleave(2, dim=2)[..., ::2],
        lambda x, index: x[:1].expand_as(x),
    ],
    ids=["slices of a projection", "heads first", "strided head_dim", "broadcast"],
)
def test_strided_inputs_match_the_reference(target, batch, change_strides):
    inputs = batch.generate_inputs(target.device, head_count=3)
    assert_matches_reference(batch, [change_strides(x, index) for index, x in enumerate(inputs)])


@pytest.mark.parametrize("target", TRITON_TARGETS, ids=str)
def test_offsets_beyond_int32_match_the_reference(target):
    batch = BatchSpec([64, 64, 2])
    with target.activate():
        query, *other_inputs = batch.generate_inputs(target.device, head_count=1)
        # 4 GB of address space. On a CPU, only the few pages that are written are allocated.
        strided_query = torch.empty_strided(
            query.shape, (2**24, 16, 1), dtype=query.dtype, device=query.device
        )
        assert_matches_reference(batch, [strided_query.copy_(query), *other_inputs])


@parametrize_batch(RAGGED_BATCHES)
@pytest.mark.parametrize("sign", [1, -1])
def test_logits_beyond_the_range_of_exp_match_the_reference(target, batch, sign):
    inputs = batch.generate_inputs(target.device, head_count=1)
    query, key = inputs[:2]
    query *= 8
    # Shift every logit by 800 * 2 / sqrt(head_dim) = 400.
    query[..., 0] = 800 * sign
    key[..., 0] = 2
    assert_matches_reference(batch, inputs)


@parametrize_batch(SMALL_BATCHES)
def test_autocast_casts_only_the_inputs(target, batch):
    bf16_inputs = batch.generate_inputs(target.device, torch.bfloat16)
    query, key, value, grad_output = bf16_inputs
    plan = batch.build_plan(target.device)
    with torch.autocast(target.device, torch.bfloat16):
        results = run_attention(plan, [query, key.float(), value.float(), grad_output])
    assert [result.dtype for result in results] == [torch.bfloat16] * 2 + [torch.float32] * 2
    for actual, expected in zip(results, run_attention(plan, bf16_inputs), strict=True):
        assert torch.equal(actual.bfloat16(), expected)


@parametrize_batch(SMALL_BATCHES)
def test_plan_is_reusable_across_dtypes_head_counts_and_grad_modes(target, batch):
    plan = batch.build_plan(target.device)
    for dtype, head_count in [(torch.float32, 1), (torch.float16, 3)]:
        inputs = batch.generate_inputs(target.device, dtype, head_count)
        with torch.inference_mode():
            inference_output = attention(*inputs[:3], plan)
        results = run_attention(plan, inputs)
        assert torch.equal(inference_output, results[0])
        assert_matches_reference(batch, inputs, results)


def test_inference_on_equal_lengths_matches_the_reference(target):
    batch = BatchSpec([4] * 3, [17] * 3)
    plan = batch.build_plan(target.device)
    inputs = batch.generate_inputs(target.device, torch.float32)
    with torch.inference_mode():
        inference_output = attention(*inputs[:3], plan)
    assert_matches_reference(batch, inputs, [inference_output, *run_attention(plan, inputs)[1:]])


@parametrize_batch(RAGGED_BATCHES | SMALL_BATCHES)
def test_torch_back_end_keeps_float64_precision(batch):
    assert_matches_reference(batch, batch.generate_inputs("cpu", torch.float64, head_dim=160))


@pytest.mark.gpu
@REQUIRES_CUDA
@pytest.mark.parametrize("backend", ["torch", "triton"])
def test_large_batch_is_deterministic_and_never_synchronizes(backend):
    """Only a GPU can show races, synchronisation, and errors with more than 65,535 programs."""
    batch = BatchSpec(MIXED_LENGTHS * 6000, causal=True)
    inputs = batch.generate_inputs("cuda", head_count=4)
    first_results = run_attention(batch.build_plan("cuda", backend), inputs)
    with raise_on_cuda_synchronization():
        second_results = run_attention(batch.build_plan("cuda", backend), inputs)
    assert all(map(torch.equal, first_results, second_results))
    last_rows = slice(-sum(MIXED_LENGTHS), None)
    assert_matches_reference(
        RAGGED_BATCHES["causal"],
        [tensor[last_rows] for tensor in inputs],
        [tensor[last_rows] for tensor in first_results],
    )
