"""Presents some of a pool's pairs as a `Dataset`, with one sample for each distinct image."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from cc12m.data.dataset import ImageId, Sample
from cc12m.data.pairs import PairFile
from cc12m.files import compute_digest

_IMAGE_ID_BYTES = 12


def compute_image_id(image: bytes) -> str:
    """Return a digest of the encoded `image`, so that pairs with the same image have one id."""
    return hashlib.blake2b(image, digest_size=_IMAGE_ID_BYTES).hexdigest()


def group_captions(
    image_ids: pa.ChunkedArray, captions: pa.ChunkedArray
) -> dict[ImageId, list[str]]:
    """Return the non-null `captions` by their `image_ids`, in order."""
    pairs = pa.table({"image_id": image_ids, "caption": captions}).drop_null()
    grouped: dict[ImageId, list[str]] = {}
    for image_id, caption in zip(*pairs.to_pydict().values(), strict=True):
        grouped.setdefault(image_id, []).append(caption)
    return grouped


class PoolImageDataset:
    """The images of `files` that `captions` lists, with those captions.

    Args:
        path: The pool's location, for messages.
        files: The pool's inputs.
        captions: The captions of each image, by its `compute_image_id`.
    """

    def __init__(
        self, path: Path, files: Sequence[PairFile], captions: dict[ImageId, list[str]]
    ) -> None:
        self.path, self.columns = path, files[0].columns
        self.fingerprint = compute_digest(list(captions.items()))
        self.sample_count = len(captions)
        self._files = files
        self._captions = captions

    def __iter__(self) -> Iterator[Sample]:
        remaining_captions = dict(self._captions)
        for file in self._files:
            for batch in file.batches(images=True, extra_columns=False):
                for image in batch["image"].drop_null().to_pylist():
                    image_id = compute_image_id(image)
                    if captions := remaining_captions.pop(image_id, None):
                        yield Sample(image_id, image, tuple(captions))
