"""Times the contrastive loss, forward and backward, against open_clip's two logit matrices.

The embeddings are synthetic unit vectors. The scale is 100, its value at the end of CLIP's
training. Set CC12M_BENCHMARK_LARGE=1 for the CPU cases that take minutes, and select with `-k`.
"""

import os
import re
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.nn.functional import normalize

from baselines.kernel_timing import (
    COMPILE_BACKEND,
    CPU_TARGET,
    GPU_MARKS,
    GPU_TARGET,
    USE_INTERPRETER,
    capture_cuda_graph,
    get_target_label,
    raise_malloc_thresholds,
    select_autotuning,
)
from baselines.timing import AUTOTUNED, OURS, label_benchmark
from cc12m_kernels import contrastive_loss, cpu_has_bf16
from fixtures.kernel_targets import REQUIRES_CUDA
from oracles.kernel_references import compute_loss_and_gradients, compute_two_matrix_loss

WIDTH = 512
CPU_ROUNDS_BY_PAIR_COUNT = {256: 200, 2048: 5, 8192: 3, 16384: 1}
GPU_PAIR_COUNTS = [256] if USE_INTERPRETER else [256, 2048, 8192, 32768]
LARGE_ONLY = pytest.mark.skipif(
    not os.environ.get("CC12M_BENCHMARK_LARGE"), reason="set CC12M_BENCHMARK_LARGE=1"
)
EAGER_PEER = "two matrices, eager"
COMPILED_PEER = "two matrices, compiled"
ONE_MATRIX_PEER = "one matrix, compiled"
MEMEFF_PEER = "memeff"

_first_results_by_group = {}


def is_bf16_emulated(target, dtype):
    return target == CPU_TARGET and dtype == "bfloat16" and not cpu_has_bf16()


def iter_cases():
    for dtype in ("float32", "bfloat16"):
        for pair_count in CPU_ROUNDS_BY_PAIR_COUNT:
            max_fast_pair_count = 256 if is_bf16_emulated(CPU_TARGET, dtype) else 8192
            marks = [LARGE_ONLY] if pair_count > max_fast_pair_count else []
            for implementation in (OURS, EAGER_PEER):
                yield pytest.param(CPU_TARGET, dtype, pair_count, implementation, marks=marks)
    # Ours runs first at all sizes: a peer that fails can leave the CUDA context unusable.
    for implementation, pair_counts, extra_marks in (
        (OURS, GPU_PAIR_COUNTS, [pytest.mark.compiles]),
        (AUTOTUNED, GPU_PAIR_COUNTS[-2:], []),
        (EAGER_PEER, GPU_PAIR_COUNTS, []),
        (ONE_MATRIX_PEER, GPU_PAIR_COUNTS[-1:], [pytest.mark.compiles]),
        (COMPILED_PEER, GPU_PAIR_COUNTS, [pytest.mark.compiles]),
    ):
        marks = [*GPU_MARKS, *extra_marks]
        for pair_count in pair_counts:
            yield pytest.param(GPU_TARGET, "bfloat16", pair_count, implementation, marks=marks)


def compute_one_matrix_loss(image, text, logit_scale, groups):
    """The fastest loss in plain torch: three matmuls, in quadratic memory. It ignores `groups`."""
    logits = logit_scale * (image @ text.T).float()
    positives = logit_scale * (image.float() * text).sum(1)
    return ((logits.logsumexp(0) + logits.logsumexp(1)) / 2 - positives).mean()


def get_loss_function(implementation):
    if implementation in (OURS, AUTOTUNED):
        return contrastive_loss
    if implementation == EAGER_PEER:
        return compute_two_matrix_loss
    torch.compiler.reset()
    is_one_matrix = implementation == ONE_MATRIX_PEER
    function = compute_one_matrix_loss if is_one_matrix else compute_two_matrix_loss
    return torch.compile(function, fullgraph=True, dynamic=False, backend=COMPILE_BACKEND)


def format_group(target, dtype, pair_count):
    return f"Contrastive loss, {pair_count:,} pairs, {dtype}, {get_target_label(target)}"


def build_step(loss_function, device, dtype, pair_count, scale=100.0):
    generator = torch.Generator(device).manual_seed(0)
    image, noise = torch.randn(2, pair_count, WIDTH, generator=generator, device=device)
    # The cosine of a positive is near 0.2, and those of the hardest negatives are close to it.
    image, text = (normalize(x).to(getattr(torch, dtype)) for x in (image, image + 5 * noise))
    scale = torch.tensor(scale, device=device)
    return partial(compute_loss_and_gradients, loss_function, image, text, scale)


def get_rounds(target, dtype, pair_count, implementation):
    if target.device == "cuda":
        return 40
    if target.is_interpreted or (implementation != OURS and is_bf16_emulated(target, dtype)):
        return 1
    return CPU_ROUNDS_BY_PAIR_COUNT[pair_count]


def reset_peak_memory(device):
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    else:
        Path("/proc/self/clear_refs").write_text("5")  # "5" resets the peak resident set size.


def get_peak_memory(device):
    """Return the peak bytes of all GPU tensors or, on the CPU, of the whole process."""
    if device == "cuda":
        return torch.cuda.max_memory_allocated()
    return int(re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024


@pytest.mark.parametrize(
    ("target", "dtype", "pair_count", "max_gigabytes"),
    [
        pytest.param(CPU_TARGET, "float32", 65536, 2, marks=LARGE_ONLY),
        pytest.param(GPU_TARGET, "bfloat16", 262144, 4, marks=[pytest.mark.gpu, REQUIRES_CUDA]),
    ],
    ids=str,
)
def test_peak_memory_of_a_huge_batch(benchmark, target, dtype, pair_count, max_gigabytes):
    label_benchmark(benchmark, format_group(target, dtype, pair_count), OURS)
    with target.activate():
        step = build_step(contrastive_loss, target.device, dtype, pair_count)
        reset_peak_memory(target.device)
        is_finite = benchmark.pedantic(
            lambda: all(result.isfinite().all() for result in step()),
            warmup_rounds=1 if target.device == "cuda" else 0,
        )
    peak_bytes = get_peak_memory(target.device)
    benchmark.extra_info["note"] = f"none fits; ours peaks at {peak_bytes / 1e9:.2f} GB"
    assert is_finite
    assert peak_bytes < max_gigabytes * 1e9


@pytest.mark.parametrize(
    ("target", "dtype", "pair_count", "implementation"), list(iter_cases()), ids=str
)
def test_loss_forward_and_backward(
    benchmark, monkeypatch, target, dtype, pair_count, implementation
):
    select_autotuning(monkeypatch, implementation)
    label_benchmark(benchmark, format_group(target, dtype, pair_count), implementation)
    loss_function = get_loss_function(implementation)
    with target.activate():
        step = build_step(loss_function, target.device, dtype, pair_count)
        if target == CPU_TARGET:  # The first call imports parts of torch. A small one is enough.
            build_step(loss_function, target.device, dtype, 8)()
        else:
            step()
        if target.device == "cuda":
            step = capture_cuda_graph(step)
        raise_malloc_thresholds()
        rounds = get_rounds(target, dtype, pair_count, implementation)
        results = benchmark.pedantic(step, rounds=rounds, warmup_rounds=rounds // 20)

    # Against float64, the peer's error is several percent in bf16, and 1e-4 in float32.
    results = [result.float().cpu() for result in results]
    first_results = _first_results_by_group.setdefault(benchmark.group, results)
    for first_result, result in zip(first_results, results, strict=True):
        relative_error = (first_result - result).norm() / first_result.norm()
        assert relative_error < (1e-3 if dtype == "float32" else 0.1)


@pytest.mark.gpu
@REQUIRES_CUDA
def test_memeff(benchmark):
    """memeff has no gradient for the scale, and its fixed shift can underflow at a scale of 100."""
    memeff = pytest.importorskip("memeff")
    pair_count, scale = GPU_PAIR_COUNTS[-1], 14.0
    label_benchmark(benchmark, format_group(GPU_TARGET, "bfloat16", pair_count), MEMEFF_PEER)
    # With `stable=True`, it would rescale the gradients.
    module = memeff.MemoryEfficientCLIPLoss(1 / scale, normalized_inputs=True, stable=False)

    def compute_loss(image, text, logit_scale, groups):
        return module(image, text) + 0 * logit_scale

    step = build_step(compute_loss, "cuda", "bfloat16", pair_count, scale)
    benchmark.pedantic(lambda: step()[0].item(), rounds=20, warmup_rounds=2)  # `item` waits.
    expected_results = build_step(contrastive_loss, "cuda", "bfloat16", pair_count, scale)()
    for actual, expected in zip(step()[:3], expected_results[:3], strict=True):
        assert (actual.float() - expected.float()).norm() < 0.1 * expected.float().norm()
