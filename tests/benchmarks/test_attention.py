"""Times attention, forward and backward, against each of torch's implementations.

Plans, masks and layout conversions are not timed, so a peer's time excludes packing. A ratio
against SDPA includes the gain from removing the padding, unless all lengths are equal. On a GPU
each step is replayed as a CUDA graph, because in a model the host runs ahead of the GPU.
"""

from typing import NamedTuple

import numpy as np
import pytest
import torch

from baselines.attention import CPU_IMPLEMENTATIONS, FLEX_IMPLEMENTATIONS, GPU_IMPLEMENTATIONS
from baselines.kernel_timing import (
    CPU_TARGET,
    GPU_MARKS,
    GPU_TARGET,
    USE_INTERPRETER,
    capture_cuda_graph,
    get_target_label,
    raise_malloc_thresholds,
    sample_log_normal,
    select_autotuning,
)
from baselines.timing import OURS, label_benchmark
from oracles.kernel_references import compute_reference_attention

HEAD_DIM = 64
CHECKED_SEQUENCE_COUNT = 32


class BatchSettings(NamedTuple):
    batch_size: int
    head_count: int
    dtype: torch.dtype
    rounds: int


class Workload(NamedTuple):
    """A log-normal distribution of query lengths. `key_length` is None for self-attention."""

    mean_length: int
    length_std: int
    causal: bool = False
    key_length: int | None = None


SETTINGS = {
    "CPU": BatchSettings(64, 4, torch.float32, rounds=50),
    "GPU": BatchSettings(4096, 8, torch.bfloat16, rounds=50),
    "Triton interpreter": BatchSettings(3, 1, torch.bfloat16, rounds=1),
}
# The distributions with means 12 and 24 follow CC3M and CC12M, from the paper's Table 1.
WORKLOADS = {
    "causal, 12 tokens each": Workload(12, 0, causal=True),
    "causal, 24 tokens each": Workload(24, 0, causal=True),
    "causal, 12 ± 5 tokens": Workload(12, 5, causal=True),
    "causal, 24 ± 19 tokens": Workload(24, 19, causal=True),
    "causal, 50 ± 20 tokens": Workload(50, 20, causal=True),
    "causal, 128 tokens each": Workload(128, 0, causal=True),
    "17 image tokens": Workload(17, 0),
    "33 image tokens": Workload(33, 0),
    "12 ± 5 tokens to 17": Workload(12, 5, key_length=17),
}
CPU_WORKLOADS = [
    "causal, 12 ± 5 tokens",
    "causal, 24 ± 19 tokens",
    "17 image tokens",
    "12 ± 5 tokens to 17",
]
GPU_WORKLOADS = CPU_WORKLOADS if USE_INTERPRETER else list(WORKLOADS)
MEMORY_COPY = "(lower bound: a copy)"


def iter_cases():
    for workload in CPU_WORKLOADS:
        for implementation in CPU_IMPLEMENTATIONS:
            yield CPU_TARGET, workload, implementation
    # Ours runs first on all workloads: a peer that fails can leave the CUDA context unusable.
    peers = [name for name in GPU_IMPLEMENTATIONS if name != OURS]
    for implementation in (OURS, MEMORY_COPY, *peers):
        marks = list(GPU_MARKS)
        if implementation in (OURS, *FLEX_IMPLEMENTATIONS):
            marks.append(pytest.mark.compiles)
        if USE_INTERPRETER and implementation not in (MEMORY_COPY, *CPU_IMPLEMENTATIONS):
            marks.append(pytest.mark.skip(reason="this peer needs a GPU"))
        for workload in GPU_WORKLOADS:
            yield pytest.param(GPU_TARGET, workload, implementation, marks=marks)


def sample_lengths(workload, batch_size):
    """Return the query lengths and the key lengths."""
    generator = np.random.default_rng(0)
    samples = sample_log_normal(generator, workload.mean_length, workload.length_std, batch_size)
    query_lengths = samples.round().clip(2, 256).astype(int)
    if workload.key_length is None:
        return query_lengths, query_lengths
    return query_lengths, np.full(batch_size, workload.key_length)


def build_attention_step(implementation_class, workload, settings, device):
    """Return a forward and backward pass, after checking its last sequences against float64."""
    query_lengths, key_lengths = sample_lengths(workload, settings.batch_size)
    implementation = implementation_class(query_lengths, key_lengths, workload.causal, device)
    # The sequence lengths of the query, key, value and output, and also of their gradients.
    all_lengths = (query_lengths, key_lengths, key_lengths, query_lengths)
    torch.manual_seed(0)
    packed_tensors = [
        torch.randn(n.sum(), settings.head_count, HEAD_DIM, dtype=settings.dtype, device=device)
        for n in all_lengths
    ]
    *inputs, grad_output = (
        implementation.from_packed(tensor, lengths).detach()
        for tensor, lengths in zip(packed_tensors, all_lengths, strict=True)
    )

    def run_step():
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        output = implementation.attend(*leaves)
        return *torch.autograd.grad(output, leaves, grad_output), output.detach()

    expected_results = compute_expected_results(packed_tensors, all_lengths, workload.causal)
    tolerance = 1e-5 if settings.dtype == torch.float32 else 1e-2
    for actual, expected, lengths in zip(run_step(), expected_results, all_lengths, strict=True):
        error = implementation.to_packed(actual, lengths)[-len(expected) :] - expected
        assert error.norm() < tolerance * expected.norm()
    return run_step


def compute_expected_results(packed_tensors, all_lengths, causal):
    """Return the three gradients and the output of the last sequences, in float64."""
    last_lengths = [lengths[-CHECKED_SEQUENCE_COUNT:].tolist() for lengths in all_lengths]
    *leaves, grad_output = (
        tensor[-sum(lengths) :].double().requires_grad_()
        for tensor, lengths in zip(packed_tensors, last_lengths, strict=True)
    )
    output = compute_reference_attention(*leaves, *last_lengths[:2], causal=causal)
    return *torch.autograd.grad(output, leaves, grad_output), output


def build_copy_step(workload, settings, device):
    """Return a copy that moves as many bytes as the inputs and outputs of both passes."""
    query_lengths, key_lengths = sample_lengths(workload, settings.batch_size)
    # Five tensors have query length: the query (read twice), the output and their two gradients.
    # Six have key length: the key and the value (each read twice) and their two gradients.
    token_count = 5 * query_lengths.sum() + 6 * key_lengths.sum()
    element_count = token_count * settings.head_count * HEAD_DIM // 2  # Each is read and written.
    source, destination = torch.randn(2, element_count, dtype=settings.dtype, device=device)

    def run_step():
        return destination.copy_(source)

    assert torch.equal(run_step(), source)
    return run_step


@pytest.mark.parametrize(("target", "workload", "implementation"), list(iter_cases()), ids=str)
def test_attention_forward_and_backward(benchmark, monkeypatch, target, workload, implementation):
    select_autotuning(monkeypatch, implementation)
    label = get_target_label(target)
    label_benchmark(benchmark, f"Attention, {workload}, {label}", implementation)
    settings = SETTINGS[label]
    with target.activate():
        if implementation == MEMORY_COPY:
            step = build_copy_step(WORKLOADS[workload], settings, target.device)
        else:
            step = build_attention_step(
                GPU_IMPLEMENTATIONS[implementation], WORKLOADS[workload], settings, target.device
            )
        if target.device == "cuda":
            step = capture_cuda_graph(step)
        raise_malloc_thresholds()
        benchmark.pedantic(step, rounds=settings.rounds, warmup_rounds=settings.rounds // 16)
