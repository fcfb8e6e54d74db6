"""The frozen vision model that computes image features from pixels."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from cc12m.models.pretrained.vision import VisionModel
from cc12m.models.runtime import Runtime
from cc12m.models.threads import map_on_threads

_DINOV2_PATCH_SIZE = 14
# Our choices. A chunk's activations fit in one core's cache, and with several chunks per thread
# in a batch, threads rarely wait for each other.
_PIXELS_PER_CHUNK = 230_000
_CHUNKS_PER_THREAD = 4


@dataclass(frozen=True)
class ImageInput:
    """The pretrained models that compute a network's image inputs.

    Each model is a Hugging Face model name or a local directory.

    Attributes:
        backbone: A DINOv2 model. Its class token is the image's global vector.
        side: The height and width in pixels that images are resized to.
        grid: Patch tokens are average-pooled to `grid` x `grid` tokens, the default regions.
        detector: An object detector whose most confident boxes replace the grid.
        bottom_up: A directory with one bottom-up TSV per dataset, whose regions replace the grid.
        tagger: An image classifier whose top-k class names are added as text.

    Raises:
        ValueError: `grid` is out of range, or both `detector` and `bottom_up` are set.
    """

    backbone: str
    side: int
    grid: int
    detector: str | None = None
    bottom_up: str | None = None
    tagger: str | None = None

    def __post_init__(self) -> None:
        patches_per_side = self.side // _DINOV2_PATCH_SIZE
        if not 1 <= self.grid <= patches_per_side:
            raise ValueError(
                f"grid must be between 1 and side // {_DINOV2_PATCH_SIZE} = {patches_per_side}, "
                f"got {self.grid}"
            )
        if self.detector and self.bottom_up:
            raise ValueError("detector and bottom_up both provide the regions: set only one")


class Backbone(VisionModel):
    """Computes the class token and the pooled patch tokens of a DINOv2 model.

    Args:
        settings: Gives the model name, the image size and the grid size.
        runtime: The device and dtype to run with.
        revision: A Hugging Face commit hash. The default is the main branch.

    Raises:
        UserError: The model cannot be found or downloaded.
    """

    _AUTO_CLASS = "AutoModel"

    def __init__(self, settings: ImageInput, runtime: Runtime, revision: str | None = None) -> None:
        super().__init__(settings.backbone, runtime, revision, settings.side)
        self._grid_size = settings.grid
        self._on_cpu = runtime.device.type == "cpu"
        if self._on_cpu:
            self._chunk_size = max(1, _PIXELS_PER_CHUNK // self.image_size**2)
            self.batch_size = self._chunk_size * _CHUNKS_PER_THREAD * torch.get_num_threads()

    def __call__(self, pixels: NDArray[np.uint8]) -> NDArray[np.float16]:
        """Map RGB `pixels`, `[batch, side, side, 3]`, to `[batch, 1 + grid * grid, width]`."""
        # Load the model here, so that the worker threads do not each load it.
        compute_features = partial(self._compute_features, self._model)
        if not self._on_cpu:
            return compute_features(pixels)
        chunks = np.split(pixels, range(self._chunk_size, len(pixels), self._chunk_size))
        return np.concatenate(map_on_threads(compute_features, chunks))

    @cached_property
    def _model(self) -> Any:
        # Casting the whole model avoids autocast's conversions around every linear layer.
        return self._load_model().to(self._runtime.dtype)

    @torch.inference_mode()
    def _compute_features(self, model: Any, pixels: NDArray[np.uint8]) -> NDArray[np.float16]:
        images = self._normalize_pixels(pixels).to(self._runtime.dtype)
        tokens = model(images).last_hidden_state.float()
        patches_per_side = self.image_size // self._config.get("patch_size", _DINOV2_PATCH_SIZE)
        # The patch tokens follow the class token and any register tokens.
        patches = tokens[:, -(patches_per_side**2) :].mT.unflatten(2, (patches_per_side, -1))
        grid = functional.adaptive_avg_pool2d(patches, self._grid_size).flatten(2).mT
        features: NDArray[np.float16] = torch.cat([tokens[:, :1], grid], 1).half().cpu().numpy()
        return features
