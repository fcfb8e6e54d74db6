"""The launch configurations of the attention kernels.

The first of each list is the default, and autotuning chooses among all of them. None spills
registers on sm_90, and no default does on sm_80. `num_stages` is the depth of a loop's pipeline.
"""

import torch
from triton import Config

# Without this limit, ptxas spills a few registers to increase occupancy.
_MAX_REGISTERS = 255
_MAX_NARROW_HEAD_DIM = 64


def _build_config(num_warps: int = 4, num_stages: int = 3, **constexprs: int) -> Config:
    return Config(constexprs, num_warps=num_warps, num_stages=num_stages, maxnreg=_MAX_REGISTERS)


SHORT_TILE_CONFIGS = (_build_config(), _build_config(num_warps=8))
_NARROW_HEAD_CONFIGS = (_build_config(LOOP_BLOCK=32), _build_config(LOOP_BLOCK=64, num_stages=2))
_WIDE_HEAD_CONFIGS = (_build_config(LOOP_BLOCK=16), _build_config(LOOP_BLOCK=32, num_stages=2))
_FLOAT32_CONFIGS = (_build_config(LOOP_BLOCK=16, num_warps=8, num_stages=2),)


def get_long_tile_configs(dtype: torch.dtype, head_dim: int) -> tuple[Config, ...]:
    """Return the configurations of the kernels that loop over a long tile."""
    if dtype == torch.float32:
        return _FLOAT32_CONFIGS
    return _NARROW_HEAD_CONFIGS if head_dim <= _MAX_NARROW_HEAD_DIM else _WIDE_HEAD_CONFIGS
