"""Report the GPU, the host and the library versions."""

import os
import platform
import subprocess
from importlib import metadata
from typing import Any

import torch

from gpu_report.events import dump_stack_on_timeout, emit_event

_LIBRARIES = ("triton", "transformers", "numpy", "pytest", "pytest-benchmark")


def main() -> None:
    """Emit the "environment" event. Its "gpu" is None if torch finds no CUDA device."""
    versions = {
        "Python": platform.python_version(),
        "torch": torch.__version__,
        "CUDA": torch.version.cuda,
        **{name: _get_library_version(name) for name in _LIBRARIES},
    }
    environment = {
        "gpu": _describe_gpu() if torch.cuda.is_available() else None,
        "platform": platform.platform(),
        "cpu_count": os.cpu_count(),
        "commit": _read_first_line("git", "describe", "--always", "--dirty", "--exclude=*"),
        "versions": versions,
    }
    emit_event("environment", environment)


def _describe_gpu() -> dict[str, Any]:
    properties = torch.cuda.get_device_properties(0)
    query = ("--query-gpu=driver_version", "--format=csv,noheader")
    return {
        "name": properties.name,
        "compute_capability": f"{properties.major}.{properties.minor}",
        "memory_gib": round(properties.total_memory / 2**30),
        "driver": _read_first_line("nvidia-smi", *query),
    }


def _get_library_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _read_first_line(*command: str) -> str | None:
    """Return the first line that `command` prints, or None if it cannot run or fails."""
    try:
        completed = subprocess.run(command, capture_output=True, text=True, check=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return None
    return completed.stdout.partition("\n")[0]


if __name__ == "__main__":
    dump_stack_on_timeout()
    main()
