"""Selection of the back end for a device."""

import os
from importlib.util import find_spec
from typing import Literal, cast, get_args

import torch

Backend = Literal["triton", "torch"]

BACKEND_VARIABLE = "CC12M_KERNEL_BACKEND"
# Ampere: the first GPUs with bf16 matmuls, and the oldest that Triton supports.
_MIN_COMPUTE_CAPABILITY = (8, 0)


def default_backend(device: torch.device | str) -> Backend:
    """Return the back end that the operators use on `device` when given `backend=None`.

    It is "triton" if triton is installed and `device` is an NVIDIA GPU of the Ampere generation or
    newer, and "torch" otherwise. The environment variable `CC12M_KERNEL_BACKEND` overrides this.

    Raises:
        ValueError: If `CC12M_KERNEL_BACKEND` is set to anything but "triton" or "torch".
    """
    if override := os.environ.get(BACKEND_VARIABLE):
        if override not in get_args(Backend):
            raise ValueError(f"{BACKEND_VARIABLE} must be 'triton' or 'torch', got {override!r}")
        return cast(Backend, override)
    device = torch.device(device)
    is_supported = (
        device.type == "cuda"
        and torch.version.hip is None
        and torch.cuda.get_device_capability(device) >= _MIN_COMPUTE_CAPABILITY
    )
    return "triton" if is_supported and find_spec("triton") else "torch"


def resolve_backend(requested: Backend | None, device: torch.device) -> Backend:
    """Return `requested`, or the default back end for `device` if it is None.

    Raises:
        ValueError: If the back end is unknown, is not installed, or cannot run on `device`.
    """
    backend = default_backend(device) if requested is None else requested
    if backend not in get_args(Backend):
        raise ValueError(f"backend must be 'triton', 'torch' or None, got {backend!r}")
    if backend == "triton":
        if not find_spec("triton"):
            raise ValueError("triton is not installed: install it, or pass backend='torch'")
        import triton

        if device.type != "cuda" and not triton.knobs.runtime.interpret:
            raise ValueError(
                f"the triton back end cannot run on {device}: use a CUDA device, "
                "pass backend='torch', or set TRITON_INTERPRET=1 to debug it"
            )
    return backend
