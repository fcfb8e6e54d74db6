"""Open models that replace the paper's detector and tagger, which are internal to Google."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cc12m.errors import UserError
from cc12m.models.pretrained.vision import VisionModel

REGION_COUNT = TAG_COUNT = 16  # Per image, as in the paper.


class Detector(VisionModel):
    """An object detector with one query per object, such as DETR, RT-DETR or YOLOS."""

    _AUTO_CLASS = "AutoModelForObjectDetection"

    def __call__(self, pixels: NDArray[np.uint8]) -> dict[str, NDArray[Any]]:
        """Select each image's `REGION_COUNT` most confident queries, in descending confidence.

        Args:
            pixels: RGB, `[batch, image_size, image_size, 3]`.

        Returns:
            "regions", the queries' final hidden states, and "boxes", their left, top, right and
            bottom as fractions of the image size.

        Raises:
            UserError: The model has fewer than `REGION_COUNT` queries.
        """
        output = self._run_model(pixels)
        _, query_count, class_count = output.logits.shape
        if query_count < REGION_COUNT:
            raise UserError(
                f"The detector {self.name} has {query_count} object queries, but at least "
                f"{REGION_COUNT} are required."
            )
        scores = output.logits.float()
        if class_count > self._model.config.num_labels:  # The last class is "no object".
            scores = scores.softmax(2)[:, :, :-1]
        top_indices = scores.amax(2).topk(REGION_COUNT).indices[:, :, None]
        # In YOLOS, the query tokens follow the patch tokens.
        regions = output.last_hidden_state[:, -query_count:].take_along_dim(top_indices, 1)
        centers, sizes = output.pred_boxes.float().take_along_dim(top_indices, 1).chunk(2, 2)
        boxes = torch.cat([centers - sizes / 2, centers + sizes / 2], 2).clamp(0, 1)
        return {"regions": regions.half().cpu().numpy(), "boxes": boxes.half().cpu().numpy()}


class Tagger(VisionModel):
    """An image classifier whose top-k classes are an image's tags."""

    _AUTO_CLASS = "AutoModelForImageClassification"

    @property
    def class_names(self) -> list[str]:
        """The name of each class. Where a label lists synonyms, as in ImageNet, the first one.

        Raises:
            UserError: The model has fewer than `TAG_COUNT` labels.
        """
        labels = self._config.get("id2label", {})
        if len(labels) < TAG_COUNT:
            raise UserError(
                f"The tagger {self.name} has {len(labels)} classes in id2label, but at least "
                f"{TAG_COUNT} are required."
            )
        return [labels[str(i)].partition(",")[0].replace("_", " ") for i in range(len(labels))]

    def __call__(self, pixels: NDArray[np.uint8]) -> dict[str, NDArray[Any]]:
        """Return "tags", the top-k class indices, `[batch, TAG_COUNT]`, of RGB `pixels`."""
        return {"tags": self._run_model(pixels).logits.topk(TAG_COUNT).indices.int().cpu().numpy()}
