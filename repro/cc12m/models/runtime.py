"""The device and the floating-point type that models run with."""

import os
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray

from cc12m_kernels import cpu_has_bf16, upload


@dataclass(frozen=True)
class Runtime:
    """A device, and the `dtype` of matmuls on it."""

    device: torch.device
    dtype: torch.dtype

    @classmethod
    def detect(cls, device: str | None = None) -> "Runtime":
        """Use bf16 if the device supports it natively. Emulated bf16 is 10x slower than float32.

        Args:
            device: A torch device name. The default is "cuda" if available, otherwise "cpu".
        """
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        if device == "cpu":
            has_bf16 = cpu_has_bf16()
            _tune_cpu_memory_use()
        else:
            has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return cls(torch.device(device), torch.bfloat16 if has_bf16 else torch.float32)

    @property
    def precision(self) -> str:
        """The name of `dtype`, such as "bfloat16"."""
        return str(self.dtype).removeprefix("torch.")

    @property
    def hardware(self) -> str:
        """The GPU's name, or the CPU's name and torch's thread count."""
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        name = torch.cpu.get_capabilities().get("cpu_name") or "CPU"
        thread_count = torch.get_num_threads()
        return f"{name}, 1 thread" if thread_count == 1 else f"{name}, {thread_count} threads"

    def get_rng_state(self) -> torch.Tensor:
        """Return the state of the device's default generator, which dropout uses."""
        if self.device.type == "cuda":
            return torch.cuda.get_rng_state(self.device)
        return torch.get_rng_state()

    def set_rng_state(self, state: torch.Tensor) -> None:
        """Restore a `state` that `get_rng_state` returned."""
        if self.device.type == "cuda":
            torch.cuda.set_rng_state(state, self.device)
        else:
            torch.set_rng_state(state)

    def to_device(self, array: NDArray[Any]) -> torch.Tensor:
        """Return `array` as a tensor on the device."""
        return upload(array, self.device)

    def autocast(self) -> torch.autocast:
        """Return an autocast context for `dtype`, which is disabled for float32."""
        if self.dtype == torch.float32:
            return torch.autocast(self.device.type, enabled=False)
        return torch.autocast(self.device.type, self.dtype)


def _tune_cpu_memory_use() -> None:
    # bf16 matmuls run in oneDNN, which by default caches code and buffers for 1,024 shapes. That
    # can take gigabytes, and a training run uses fewer than 256 shapes.
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, "256")
    # Freeing one large block raises glibc's dynamic mmap threshold. Otherwise glibc returns freed
    # memory to the operating system, and every training step incurs page faults.
    torch.empty(30 * 2**20, dtype=torch.uint8)
