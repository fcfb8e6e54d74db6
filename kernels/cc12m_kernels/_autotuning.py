"""Launches a Triton kernel with its default configuration or, on request, the fastest of a list."""

import math
import os
from functools import cache
from typing import Any

import triton

AUTOTUNE_VARIABLE = "CC12M_KERNEL_AUTOTUNE"
# Smaller launches do not fill a GPU, so their timings would select a configuration at random.
_MIN_PROGRAMS_TO_AUTOTUNE = 1024


def launch_kernel(
    kernel: Any,
    grid: tuple[int, ...],
    configs: tuple[triton.Config, ...],
    *arguments: Any,
    **constexprs: Any,
) -> None:
    """Launch `kernel` with `configs[0]`, or with the fastest of `configs` if autotuning is enabled.

    Autotuning runs once for each combination of `constexprs` and tensor dtypes, and Triton caches
    its result on disk. It repeats the launch, so `kernel` must not read what it writes.

    Raises:
        ValueError: If `CC12M_KERNEL_AUTOTUNE` is set to anything but "0" or "1".
    """
    if _is_autotuning_enabled() and math.prod(grid) >= _MIN_PROGRAMS_TO_AUTOTUNE:
        _get_autotuner(kernel, configs, tuple(constexprs))[grid](*arguments, **constexprs)
    else:
        kernel[grid](*arguments, **constexprs, **configs[0].all_kwargs())


def _is_autotuning_enabled() -> bool:
    value = os.environ.get(AUTOTUNE_VARIABLE) or "0"
    if value not in ("0", "1"):
        raise ValueError(f"{AUTOTUNE_VARIABLE} must be '0' or '1', got {value!r}")
    return value == "1"


@cache
def _get_autotuner(
    kernel: Any, configs: tuple[triton.Config, ...], key_names: tuple[str, ...]
) -> Any:
    return triton.autotune(list(configs), list(key_names), cache_results=True)(kernel)
