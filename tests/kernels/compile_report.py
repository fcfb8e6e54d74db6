"""Compile the kernels for NVIDIA GPUs, without a GPU, and print their resource usage.

    python tests/kernels/compile_report.py [attention | loss] [--archs 90] [--autotune]

The real launch code runs on CPU tensors with a mock driver, and each launch stops after
compilation. The tile sizes, options and argument specialisations are therefore those of a real GPU.
"""

import argparse
import re
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import product
from types import SimpleNamespace
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from cc12m_kernels._attention import triton_backend as attention_backend
from cc12m_kernels._attention.sequences import PackedSequences
from cc12m_kernels._attention.triton_plan import TilePlan
from cc12m_kernels._contrastive import triton_backend as loss_backend

DTYPES = ["float16", "bfloat16", "float32"]


@contextmanager
def compile_without_launching(arch, autotune):
    """Make each launch only compile. Yield a list of (options, compiled kernel).

    With `autotune`, a launch compiles each configuration that autotuning would try.
    """
    launches = []
    run = JITFunction.run

    def compile_kernel(kernel, *args, warmup, **options):
        launches.append((options, run(kernel, *args, warmup=True, **options)))

    def compile_configs(kernel, grid, configs, *args, **constexprs):
        for config in configs if autotune else configs[:1]:
            kernel[grid](*args, **constexprs, **config.all_kwargs())

    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: GPUTarget("cuda", arch, warp_size=32),
            get_current_device=lambda: arch,  # Triton keeps one cache for each device.
            get_current_stream=lambda device: None,
        )
    )
    with (
        mock.patch.object(JITFunction, "run", compile_kernel),
        mock.patch.object(attention_backend, "launch_kernel", compile_configs),
        mock.patch.object(loss_backend, "launch_kernel", compile_configs),
    ):
        yield launches


def launch_attention(dtype, head_dim, use_second_batch):
    """Launch every kernel. The second batch is very different, but should compile nothing new."""
    lengths = [1] * 1000 + [200] if use_second_batch else [15, 81]
    sequences = PackedSequences.from_lengths(lengths, "lengths")
    plan = TilePlan(sequences, sequences, causal=use_second_batch, device=torch.device("cpu"))
    qkv = torch.empty(sequences.token_count, 3, 8, head_dim, dtype=dtype, requires_grad=True)
    attention_backend.compute_triton_attention(*qkv.unbind(1), plan).sum().backward()


def launch_loss(dtype, width, use_second_batch):
    """Like `launch_attention`, for the contrastive loss."""
    pair_count = 1 if use_second_batch else 256
    embeddings = torch.zeros(pair_count, width, dtype=dtype)
    block = slice(0, pair_count)
    groups = torch.arange(pair_count) if use_second_batch else None
    backend = loss_backend.TritonLossBackend(embeddings, embeddings, torch.ones(()), groups)
    logsumexp = torch.zeros(2, pair_count)
    backend.accumulate_logsumexp(block, block, logsumexp)
    backend.accumulate_gradients(block, block, logsumexp, *torch.zeros(2, pair_count, width))


# The loss pads a width of 500 to 512. Without that padding, its kernels would spill registers.
OPERATORS = {"attention": (launch_attention, [32, 64, 128]), "loss": (launch_loss, [500])}


def measure_resources(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(kernel.asm["cubin"])
        cubin.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    registers, stack_bytes = re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()
    ptx = kernel.asm["ptx"]
    return {
        "registers": int(registers),
        "spilled": int(stack_bytes),
        "shared": kernel.metadata.shared,
        "matmul": next(name for name in ("mma", "wgmma", "fma") if re.search(rf"\b{name}\.", ptx)),
        "pipelined": "cp.async" in ptx,
        "atomics": bool(re.search(r"\b(atom|red)\.", ptx)),
    }


def compile_operator(operator, arch, dtype, width, autotune=False):
    """Return a row of the report for each kernel that `operator` launches."""
    launch_operator, _ = OPERATORS[operator]
    batches = []
    for use_second_batch in (False, True):
        with compile_without_launching(arch, autotune) as launches:
            launch_operator(getattr(torch, dtype), width, use_second_batch)
        batches.append(launches)
    return [
        {
            "arch": arch,
            "dtype": dtype,
            "width": width,
            "tile": options.get("BLOCK"),
            "loop_block": options.get("LOOP_BLOCK") or options.get("BLOCK_K"),
            "warps": kernel.metadata.num_warps,
            "stages": kernel.metadata.num_stages,
            **measure_resources(kernel),
            "recompiled": second_kernel is not kernel,
            "kernel": kernel.name,
        }
        for (options, kernel), (_, second_kernel) in zip(*batches, strict=True)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("operator", nargs="?", choices=OPERATORS, default="attention")
    parser.add_argument("--archs", type=int, nargs="+", default=[80, 90], help="80 means sm_80")
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--widths", "--head-dims", type=int, nargs="+")
    parser.add_argument("--autotune", action="store_true", help="compile every configuration")
    options = parser.parse_args()
    widths = options.widths or OPERATORS[options.operator][1]
    rows = [
        row
        for arch, dtype, width in product(options.archs, options.dtypes, widths)
        for row in compile_operator(options.operator, arch, dtype, width, options.autotune)
    ]
    for cells in [rows[0].keys(), *(row.values() for row in rows)]:
        print(" ".join(f"{cell!s:10}" for cell in cells))


if __name__ == "__main__":
    main()
