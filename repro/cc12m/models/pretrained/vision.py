"""The base class of frozen Hugging Face vision models that take square images."""

from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from cc12m.errors import UserError
from cc12m.files import read_json
from cc12m.models.pretrained.hub import resolve_snapshot
from cc12m.models.pretrained.loading import load_pretrained_model
from cc12m.models.runtime import Runtime

# On the CPU, small batches keep the activations in the cache.
_CPU_PIXELS_PER_BATCH = 300_000
_GPU_PIXELS_PER_BATCH = 13_000_000


class VisionModel:
    """Resolves the model's files on construction, and loads the weights on first use.

    A run whose results are all cached therefore never loads the weights.

    Args:
        name: A Hugging Face model name or a local directory.
        runtime: The device and dtype to run with.
        revision: A Hugging Face commit hash. The default is the main branch.
        image_size: The input height and width. The default is in `preprocessor_config.json`.

    Raises:
        UserError: The model cannot be found or downloaded, or its configuration is invalid.
    """

    _AUTO_CLASS: ClassVar[str]
    """The name of the transformers auto class that loads the model."""

    def __init__(
        self,
        name: str,
        runtime: Runtime,
        revision: str | None = None,
        image_size: int | None = None,
    ) -> None:
        self.name = name
        self._runtime = runtime
        snapshot = resolve_snapshot(name, revision, required_files=["preprocessor_config.json"])
        self.directory = snapshot.directory
        self.revision = snapshot.revision
        self._config, self._preprocessor_config = (
            read_json(self.directory / file_name, dict[str, Any], "Specify a vision model")
            for file_name in ("config.json", "preprocessor_config.json")
        )
        self.image_size = image_size or self._get_default_image_size()
        on_gpu = runtime.device.type == "cuda"
        pixels_per_batch = _GPU_PIXELS_PER_BATCH if on_gpu else _CPU_PIXELS_PER_BATCH
        self.batch_size = max(1, pixels_per_batch // self.image_size**2)

    def __getstate__(self) -> dict[str, Any]:
        """Omit the weights and the GPU index: a worker loads the model on its only visible GPU."""
        state = {name: value for name, value in vars(self).items() if name != "_model"}
        state["_runtime"] = replace(self._runtime, device=torch.device(self._runtime.device.type))
        return state

    def _get_default_image_size(self) -> int:
        match self._preprocessor_config.get("crop_size") or self._preprocessor_config.get("size"):
            case int(size) | {"height": int(size)} | {"shortest_edge": int(size)}:
                return size
        raise UserError(f"The preprocessor_config.json of {self.name} has no size or crop_size.")

    @cached_property
    def _model(self) -> Any:
        return self._load_model()

    def _load_model(self) -> Any:
        hint = f"Specify a complete model that {self._AUTO_CLASS} can load"
        return load_pretrained_model(
            self.name, self.directory, self._AUTO_CLASS, self._runtime, hint
        )

    def _normalize_pixels(self, pixels: NDArray[np.uint8]) -> torch.Tensor:
        """Convert `[batch, height, width, 3]` to normalised float32 `[batch, 3, height, width]`."""
        device = self._runtime.device
        config = self._preprocessor_config
        mean_and_std = [[0.0] * 3, [1.0] * 3]
        if config.get("do_normalize", True):
            mean_and_std = [config.get(key, [0.5] * 3) for key in ("image_mean", "image_std")]
        # Broadcast over whole pixel rows, because a last dimension of size 3 is not vectorised.
        row_statistics = 255 * torch.tensor(mean_and_std, device=device).repeat(1, pixels.shape[2])
        mean, std = row_statistics.unbind()
        rows = torch.from_numpy(pixels).to(device).flatten(2)
        return ((rows - mean) / std).view(pixels.shape).permute(0, 3, 1, 2)

    def _run_model(self, pixels: NDArray[np.uint8]) -> Any:
        """Return transformers' output for `pixels`, `[batch, image_size, image_size, 3]`."""
        model = self._model  # Loaded outside autocast.
        images = self._normalize_pixels(pixels)
        with self._runtime.autocast():
            return model(images)
