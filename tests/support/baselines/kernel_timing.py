"""Shared set-up for the benchmarks of the kernels.

With CC12M_BENCHMARK_INTERPRETER=1, the benchmarks marked `gpu` run at tiny sizes in Triton's
interpreter. The GPU report uses that to check them on a machine without a GPU.
"""

import os

import numpy as np
import pytest
import torch

from baselines.timing import AUTOTUNED
from fixtures.kernel_targets import REQUIRES_CUDA, KernelTarget

USE_INTERPRETER = bool(os.environ.get("CC12M_BENCHMARK_INTERPRETER"))

CPU_TARGET = KernelTarget("torch", "cpu")
GPU_TARGET = KernelTarget("triton", "cpu" if USE_INTERPRETER else "cuda")
GPU_MARKS = [pytest.mark.gpu] if USE_INTERPRETER else [pytest.mark.gpu, REQUIRES_CUDA]
# Dynamo's "eager" back end traces the graph but generates no code, which saves minutes on a CPU.
COMPILE_BACKEND = "eager" if USE_INTERPRETER else "inductor"


def get_target_label(target):
    """Return the name of a `KernelTarget` in the results table."""
    if target.is_interpreted:
        return "Triton interpreter"
    return "GPU" if target.device == "cuda" else "CPU"


def select_autotuning(monkeypatch, implementation):
    """Enable autotuning for the rest of the test if `implementation` is `AUTOTUNED`."""
    monkeypatch.setenv("CC12M_KERNEL_AUTOTUNE", "1" if implementation == AUTOTUNED else "0")


def sample_log_normal(generator, mean, std, count):
    """Draw `count` log-normal values whose distribution has the given `mean` and `std`."""
    sigma = np.log1p((std / mean) ** 2) ** 0.5
    return generator.lognormal(np.log(mean) - sigma**2 / 2, sigma, count)


def raise_malloc_thresholds():
    """Free one large block, after which glibc stops returning smaller ones to the system.

    Otherwise page faults can double the time of any implementation, depending on the heap's layout.
    """
    # glibc raises its thresholds only for blocks of up to 32 MiB.
    torch.empty(30 * 2**20, dtype=torch.uint8)


def capture_cuda_graph(step):
    """Return a function that replays `step` as a CUDA graph, which excludes the host's overhead.

    `step` must already have run once. The function waits for the GPU and returns `step`'s result.
    """
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step()

    def replay():
        graph.replay()
        torch.cuda.synchronize()
        return results

    replay.step = step  # Keeps the input tensors alive: the graph stores only their addresses.
    return replay
