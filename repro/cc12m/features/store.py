"""The feature store: a dataset's image features and captions, computed once and memory-mapped.

A store directory contains:
    features.f16    float16 `[images, tokens, width]`
    samples.jsonl   each image's id and captions, in the same order
    skipped.jsonl   each skipped sample's id, and the reason
    store.json      the shape, the counts and a fingerprint of the content
    *.index         optional: each image's row, by the image's digest (see `image_index.py`)
"""

import hashlib
import itertools
import json
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from cc12m.data.dataset import Dataset, ImageId, serialize_for_hash
from cc12m.errors import DataError
from cc12m.features.extraction import ExtractionJob, extract_dataset, iter_sample_digests
from cc12m.features.image_index import NamedArrays
from cc12m.features.shard_extraction import SAMPLES_FILE, ExtractionTask, OutputLocation
from cc12m.files import read_json, write_json

_FEATURES_FILE = "features.f16"
_MANIFEST_FILE = "store.json"
# Up to this size, the fingerprint hashes the concatenated images and captions, as `cc12m recall`
# does. That needs a second read, so a larger dataset's fingerprint hashes their digests instead.
_MAX_IMAGES_TO_REHASH = 200_000

FeatureEncoder = Callable[[NDArray[np.uint8]], NDArray[np.float16]]
"""Maps pixels `[batch, side, side, 3]` to features `[batch, tokens, width]`."""


class _StoreManifest(BaseModel):
    shape: tuple[int, int, int]
    captions: int
    fingerprint: str
    skipped: dict[str, int]


class FeatureStore:
    """Reads a directory that `build_feature_store` wrote.

    Attributes:
        directory: The store directory.
        features: Read-only `[images, tokens, width]`.
        fingerprint: A hash of the stored images' bytes and captions. It is equal on every machine,
            and for every division into shards.
        caption_count: The total number of captions.
        skipped: The number of skipped samples or captions, by reason.

    Raises:
        DataError: The manifest is missing or malformed, or the features file is truncated.
    """

    def __init__(self, directory: Path) -> None:
        hint = f"Delete {directory} to rebuild it"
        manifest = read_json(directory / _MANIFEST_FILE, _StoreManifest, hint)
        features_path = directory / _FEATURES_FILE
        expected_size = math.prod(manifest.shape) * np.dtype(np.float16).itemsize
        if features_path.stat().st_size < expected_size:
            raise DataError(features_path, "this file is truncated", hint)
        self.directory = directory
        self.features = np.memmap(features_path, np.float16, "r", shape=manifest.shape)
        self.fingerprint = manifest.fingerprint
        self.caption_count = manifest.captions
        self.skipped = manifest.skipped

    def __len__(self) -> int:
        return len(self.features)

    def iter_samples(self) -> Iterator[tuple[ImageId, list[str]]]:
        """Yield the id and the captions of each image, in store order."""
        return _iter_samples(self.directory)

    def iter_captions(self, image_indices: NDArray[np.int64]) -> Iterator[str]:
        """Yield all captions of the images at `image_indices`, in store order."""
        is_selected = np.zeros(len(self), bool)
        is_selected[image_indices] = True
        for _, captions in itertools.compress(self.iter_samples(), is_selected):
            yield from captions

    def iter_image_bytes(self, dataset: Dataset) -> Iterator[bytes]:
        """Yield each stored image's encoded bytes from `dataset`, the source of this store.

        Raises:
            DataError: A stored image is no longer in `dataset`.
        """
        return (content for content, _ in _iter_images_and_captions(self.directory, dataset))


def build_feature_store(
    output: OutputLocation,
    dataset: Dataset,
    encode: FeatureEncoder,
    job: ExtractionJob,
    *,
    side: int,
    batch_size: int,
    require_captions: bool = True,
    other_tasks: Sequence[ExtractionTask] = (),
) -> None:
    """Encode the images of `dataset` into a store. Unusable samples are skipped and counted.

    Args:
        output: The store directory, and the stores whose features may be copied.
        dataset: The samples to encode.
        encode: The backbone.
        job: The workers and their directories.
        side: The height and width of the input to `encode`, in pixels.
        batch_size: The maximum number of images per call of `encode`.
        require_captions: Whether to skip images without a caption. False only for a test set.
        other_tasks: Other models to run in the same pass over `dataset`.

    Raises:
        DataError: A shard is corrupt, no sample is usable, or there is not enough disk space.
    """
    task = ExtractionTask(
        extract=lambda pixels: {_FEATURES_FILE: encode(pixels)},
        load_outputs=_load_features,
        image_size=side,
        batch_size=batch_size,
        output=output,
    )
    summary = extract_dataset(
        dataset, [task, *other_tasks], job, output.directory, require_captions
    )
    hasher = hashlib.sha256()
    if summary.images <= _MAX_IMAGES_TO_REHASH:
        for content, captions in _iter_images_and_captions(output.directory, dataset):
            hasher.update(serialize_for_hash(content, captions))
    else:
        for digests in iter_sample_digests(job):
            hasher.update(digests)
    _, (token_count, width) = summary.rows[_FEATURES_FILE]
    manifest = _StoreManifest(
        shape=(summary.images, token_count, width),
        captions=summary.captions,
        fingerprint=hasher.hexdigest()[:16],
        skipped=summary.skipped,
    )
    write_json(output.directory / _MANIFEST_FILE, manifest)


def _load_features(directory: Path) -> NamedArrays:
    return {_FEATURES_FILE: np.asarray(FeatureStore(directory).features)}


def _iter_samples(directory: Path) -> Iterator[tuple[ImageId, list[str]]]:
    with (directory / SAMPLES_FILE).open(encoding="utf-8") as lines:
        for line in lines:
            image_id, captions = json.loads(line)
            yield image_id, captions


def _iter_images_and_captions(
    directory: Path, dataset: Dataset
) -> Iterator[tuple[bytes, list[str]]]:
    # The stored samples are a subsequence of the dataset, so one pass finds them all.
    samples = (sample for sample in dataset if sample.image is not None)
    for image_id, captions in _iter_samples(directory):
        content = next((sample.image for sample in samples if sample.id == image_id), None)
        if content is None:
            problem = f"image {image_id} is no longer in the dataset"
            raise DataError(dataset.path, problem, "Run the command again")
        yield content, captions
