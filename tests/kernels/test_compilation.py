"""The kernels compile for real GPU architectures, within their limits. No GPU is needed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

# Per program, from the CUDA programming guide. Code for sm_80 must fit the smaller limit of sm_86
# and sm_89, which use the same instructions.
MAX_SHARED_MEMORY_BYTES = {80: 99 * 1024, 90: 227 * 1024}
WIDTHS = [("attention", 32), ("attention", 64), ("attention", 128), ("loss", 500)]
# The arguments of `compile_operator`: the operator, architecture, dtype, width, and whether to
# include the candidates of autotuning. float16 has the same tiles and registers as bfloat16, so it
# is compiled only at the widths that need the most registers.
CASES = [
    *[(operator, 80, "bfloat16", width, False) for operator, width in WIDTHS],
    *[(operator, 90, "bfloat16", width, width > 32) for operator, width in WIDTHS],
    *[(operator, 80, "float16", width, False) for operator, width in WIDTHS[2:]],
    *[(operator, arch, "float32", width, False) for operator, width in WIDTHS for arch in (80, 90)],
]
_SCRIPT = f"""
import json
from compile_report import compile_operator
print(json.dumps([compile_operator(*case) for case in {CASES}]))
"""


@pytest.fixture(scope="module")
def kernels():
    """Compiled in a new process, because the interpreter leaves `triton.language` patched."""
    pytest.importorskip("triton")
    python_path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    completed = subprocess.run(
        [sys.executable, "-c", _SCRIPT],
        env=os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": python_path},
        stdout=subprocess.PIPE,
        check=True,
    )
    rows_by_case = json.loads(completed.stdout)
    for (operator, *_), rows in zip(CASES, rows_by_case, strict=True):
        assert len({row["kernel"] for row in rows}) == {"attention": 4, "loss": 3}[operator]
    return [row for rows in rows_by_case for row in rows]


def test_no_kernel_spills_registers(kernels):
    assert [kernel for kernel in kernels if kernel["spilled"]] == []


def test_shared_memory_is_within_the_limit(kernels):
    for kernel in kernels:
        assert kernel["shared"] <= MAX_SHARED_MEMORY_BYTES[kernel["arch"]], kernel


def test_no_kernel_uses_atomics(kernels):
    assert [kernel for kernel in kernels if kernel["atomics"]] == []


def test_other_batches_reuse_the_compiled_kernels(kernels):
    assert [kernel for kernel in kernels if kernel["recompiled"]] == []


def test_loops_load_asynchronously(kernels):
    assert {kernel["pipelined"] for kernel in kernels if kernel["loop_block"]} == {True}


def test_16_bit_matmuls_use_tensor_cores_and_float32_avoids_tf32(kernels):
    for kernel in kernels:
        if kernel["dtype"] == "float32" or kernel["kernel"] == "merge_logsumexp_kernel":
            assert kernel["matmul"] == "fma", kernel
        else:
            assert kernel["matmul"] == {80: "mma", 90: "wgmma"}[kernel["arch"]], kernel
