"""Supported dtypes, and autocast."""

import torch
from torch import Tensor


def autocast(tensor: Tensor) -> Tensor:
    """Cast `tensor` as autocast casts a matmul's inputs. Outside autocast, return it unchanged."""
    device_type = tensor.device.type
    is_eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
    # `is_meta` replaces `torch.amp.is_autocast_available`, which torch 2.11 cannot compile.
    if is_eligible and not tensor.is_meta and torch.is_autocast_enabled(device_type):
        return tensor.to(torch.get_autocast_dtype(device_type))
    return tensor


def check_floating_dtype(tensor: Tensor, name: str) -> None:
    """Raise a `ValueError` about the argument `name` unless `tensor` has a supported dtype."""
    if tensor.dtype not in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
        raise ValueError(
            f"{name} must be float16, bfloat16, float32 or float64, got {tensor.dtype}"
        )


def get_accumulation_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype for sums of `dtype` values: float64 for float64, and otherwise float32."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def cpu_has_bf16() -> bool:
    """Return whether the CPU has bf16 matmul instructions. Emulation is 10x slower than float32."""
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
