"""Host-to-device copies of NumPy arrays."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def upload(array: NDArray[Any], device: torch.device) -> Tensor:
    """Return `array` as a tensor on `device`. A copy to CUDA is pinned and non-blocking."""
    # `from_numpy` does not support read-only arrays, so those are copied.
    tensor = torch.from_numpy(np.require(array, requirements="W"))
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
