"""Computes a trained model's inputs from images, with the frozen pretrained vision models."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cc12m.data.dataset import read_sample_file
from cc12m.data.images import CorruptImageError, load_pixels, name_sample_on_error
from cc12m.features.prefetch import iter_batches, prefetch_map
from cc12m.features.regions_and_tags import NamedArrays
from cc12m.models.backbone import Backbone, ImageInput
from cc12m.models.pretrained.detector_and_tagger import Detector, Tagger
from cc12m.models.pretrained.vision import VisionModel
from cc12m.models.runtime import Runtime

_FILE_BATCH_SIZE = 64

_PixelsByRole = dict[str, NDArray[np.uint8]]
"""One image, resized for each pretrained model."""


@dataclass(frozen=True)
class FeatureBatch:
    """The result of feature extraction for a batch of image files.

    Attributes:
        paths: The files that were read successfully.
        features: `[len(paths), tokens, width]`.
        regions_and_tags: Detector and tagger outputs, each `[len(paths), ...]`.
        errors: An error message for each file that could not be read.
    """

    paths: list[Path]
    features: NDArray[np.float16]
    regions_and_tags: NamedArrays
    errors: dict[Path, str]


class ImageFeatureExtractor:
    """The backbone, and the detector and tagger if `settings` names them.

    Args:
        settings: Names the pretrained models.
        runtime: The device and the dtype.
        revisions: The revision to load, by role: "backbone", "detector" or "tagger".

    Attributes:
        backbone: Computes the image features.
        auxiliary_models: The detector and the tagger, by role.
        models: All pretrained models, by role.
    """

    def __init__(
        self, settings: ImageInput, runtime: Runtime, revisions: Mapping[str, str] = {}
    ) -> None:
        self.backbone = Backbone(settings, runtime, revisions.get("backbone"))
        self.auxiliary_models: dict[str, Detector | Tagger] = {}
        if settings.detector:
            detector = Detector(settings.detector, runtime, revisions.get("detector"))
            self.auxiliary_models["detector"] = detector
        if settings.tagger:
            tagger = Tagger(settings.tagger, runtime, revisions.get("tagger"))
            self.auxiliary_models["tagger"] = tagger
        self.models: dict[str, VisionModel] = {"backbone": self.backbone, **self.auxiliary_models}

    def extract_from_bytes(
        self, contents: Iterable[bytes], sample_names: Sequence[str] | None = None
    ) -> tuple[NDArray[np.float16], NamedArrays]:
        """Return the features, and the regions and tags, of encoded images.

        Args:
            contents: The bytes of each image file.
            sample_names: Identifies each image in error messages. The default is its index.

        Raises:
            CorruptImageError: An image cannot be decoded.
            UserError: Decoding an image raised an unexpected exception.
        """

        def decode(index_and_content: tuple[int, bytes]) -> _PixelsByRole:
            index, content = index_and_content
            name = f"at index {index}" if sample_names is None else sample_names[index]
            return self._decode_image(content, name)

        return self._run_models(list(prefetch_map(decode, enumerate(contents), _FILE_BATCH_SIZE)))

    def extract_features(self, paths: Iterable[Path]) -> Iterator[FeatureBatch]:
        """Yield the features of image files in batches. Unreadable files are reported in `errors`.

        Raises:
            UserError: Decoding an image raised an unexpected exception.
        """

        def read_image(path: Path) -> tuple[Path, _PixelsByRole | str]:
            try:
                return path, self._decode_image(read_sample_file(path), str(path))
            except OSError as error:
                return path, str(error.strerror).lower()
            except CorruptImageError as error:
                return path, str(error)

        results = prefetch_map(read_image, paths, _FILE_BATCH_SIZE)
        for batch in iter_batches(results, _FILE_BATCH_SIZE):
            readable_paths, images, errors = [], [], {}
            for path, result in batch:
                if isinstance(result, str):
                    errors[path] = result
                else:
                    readable_paths.append(path)
                    images.append(result)
            features, regions_and_tags = self._run_models(images)
            yield FeatureBatch(readable_paths, features, regions_and_tags, errors)

    def _decode_image(self, content: bytes, sample_name: str) -> _PixelsByRole:
        load_pixels_once = cache(partial(load_pixels, content))
        with name_sample_on_error(sample_name):
            return {role: load_pixels_once(model.image_size) for role, model in self.models.items()}

    def _run_models(
        self, images: Sequence[_PixelsByRole]
    ) -> tuple[NDArray[np.float16], NamedArrays]:
        if not images:
            return np.empty((0, 0, 0), np.float16), {}

        def iter_pixel_batches(role: str) -> Iterator[NDArray[np.uint8]]:
            for batch in iter_batches(images, self.models[role].batch_size):
                yield np.stack([image[role] for image in batch])

        regions_and_tags: dict[str, NDArray[Any]] = {}
        for role, model in self.auxiliary_models.items():
            outputs = [model(pixels) for pixels in iter_pixel_batches(role)]
            for name in outputs[0]:
                regions_and_tags[name] = np.concatenate([output[name] for output in outputs])
        features = [self.backbone(pixels) for pixels in iter_pixel_batches("backbone")]
        return np.concatenate(features), regions_and_tags
