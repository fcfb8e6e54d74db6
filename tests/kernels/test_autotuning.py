"""Triton's own autotuner, with a mock driver that reports fixed times and launches nothing."""

from types import SimpleNamespace

import pytest
import torch

pytest.importorskip("triton")

import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from cc12m_kernels import _autotuning
from cc12m_kernels._attention import triton_kernels
from cc12m_kernels._autotuning import launch_kernel

MILLISECONDS_BY_WARP_COUNT = {4: 2.0, 8: 1.0, 16: 3.0}
CONFIGS = tuple(triton.Config({}, num_warps=count) for count in MILLISECONDS_BY_WARP_COUNT)


@pytest.fixture
def launch(monkeypatch, tmp_path):
    """A function that launches a kernel, and returns `num_warps` of each resulting call."""
    warp_counts = []

    def record_launch(kernel, *args, num_warps, **options):
        warp_counts.append(num_warps)

    def measure_milliseconds(call_kernel, quantiles):
        call_kernel()
        return [MILLISECONDS_BY_WARP_COUNT[warp_counts[-1]]] * len(quantiles)

    def run(program_count=4096, dtype=torch.float16, head_dim=64):
        warp_counts.clear()
        kernel, tensor = triton_kernels.attention_backward_kernel, torch.empty(1, dtype=dtype)
        launch_kernel(kernel, (program_count,), CONFIGS, tensor, HEAD_DIM=head_dim)
        return warp_counts

    monkeypatch.setenv("CC12M_KERNEL_AUTOTUNE", "1")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(JITFunction, "run", record_launch)
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", 90, warp_size=32),
        get_benchmarker=lambda: measure_milliseconds,
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    _autotuning._get_autotuner.cache_clear()
    yield run
    _autotuning._get_autotuner.cache_clear()


def test_first_config_is_used_by_default(launch, monkeypatch):
    monkeypatch.delenv("CC12M_KERNEL_AUTOTUNE")
    assert launch() == [4]


def test_fastest_config_is_selected_once_and_cached_on_disk(launch):
    assert launch() == [4, 8, 16, 8]
    assert launch(program_count=5000) == [8]
    _autotuning._get_autotuner.cache_clear()  # As in a new process.
    assert launch() == [8]


@pytest.mark.parametrize("change", [{"dtype": torch.bfloat16}, {"head_dim": 32}], ids=str)
def test_other_dtype_or_head_dim_is_tuned_separately(launch, change):
    launch()
    assert launch(**change) == [4, 8, 16, 8]


def test_small_launch_is_not_tuned(launch):
    assert launch(program_count=8) == [4]


def test_unknown_value_of_the_variable_is_rejected(launch, monkeypatch):
    monkeypatch.setenv("CC12M_KERNEL_AUTOTUNE", "yes")
    with pytest.raises(ValueError, match="CC12M_KERNEL_AUTOTUNE must be '0' or '1', got 'yes'"):
        launch()
