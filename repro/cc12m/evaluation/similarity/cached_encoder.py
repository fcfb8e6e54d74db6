"""Runs a dual encoder in cached chunks that are keyed on their content.

An interrupted run therefore resumes, and a moved dataset is not embedded again. Identical images
and identical texts are embedded once: in different batches, rounding error would give them
different embeddings, and so different ranks.
"""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from cc12m.cache import Cache
from cc12m.data.images import CorruptImageError, load_image, name_sample_on_error
from cc12m.evaluation.similarity.embedded_dataset import Array, ModelOrigin
from cc12m.features.prefetch import iter_batches, prefetch_map
from cc12m.progress import track_progress

IMAGES_PER_CHUNK = 256
_TEXTS_PER_CHUNK = 512
_STAGE_VERSION = 3  # Increment this whenever a model's embedding of an image or a text changes.


class RetrievalEncoder(Protocol):
    """A dual encoder that returns L2-normalised embeddings. `open_encoder` returns one."""

    origin: ModelOrigin
    cache_key: object
    """A JSON-serialisable value that includes everything that affects the embeddings."""

    def embed_images(self, contents: Sequence[bytes], sample_names: Sequence[str]) -> Array:
        """Embed encoded images. `sample_names` identifies each one in error messages."""

    def embed_texts(self, texts: Sequence[str]) -> Array:
        """Embed texts, each truncated to the model's context length."""

    def count_truncated(self, texts: Sequence[str]) -> int:
        """Return how many of `texts` exceed the model's context length."""


class NamedImage(NamedTuple):
    """The content of an image file, with a name for error messages."""

    name: str
    content: bytes


class CachedEncoder:
    """Stores the embeddings of `encoder` in `cache`, which defaults to the user's cache."""

    def __init__(self, encoder: RetrievalEncoder, cache: Cache | None = None) -> None:
        self._encoder = encoder
        self._cache = Cache() if cache is None else cache
        self._embeddings_by_digest: dict[str, Array | None] = {}

    def embed_image_chunk(self, images: Sequence[NamedImage]) -> list[Array | None]:
        """Return the embedding of each of up to `IMAGES_PER_CHUNK` images, or None if corrupt.

        Raises:
            UserError: Decoding an image raised an unexpected exception.
        """
        digests = [hashlib.sha256(image.content).hexdigest() for image in images]
        new_images = {
            digest: image
            for digest, image in zip(digests, images, strict=True)
            if digest not in self._embeddings_by_digest
        }
        compute = partial(self._compute_image_arrays, list(new_images.values()))
        arrays = self._load_or_compute("image-embeddings", list(new_images), compute)
        readable_digests = compress(new_images, arrays["readable"])
        self._embeddings_by_digest |= dict.fromkeys(new_images)
        self._embeddings_by_digest |= zip(readable_digests, arrays["rows"], strict=True)
        return [self._embeddings_by_digest[digest] for digest in digests]

    def embed_texts(self, texts: Sequence[str]) -> tuple[Array, int]:
        """Return the embeddings of `texts`, and the number of texts that the model truncated."""
        # Sorting by length minimises the padding in each batch.
        unique_texts = sorted(set(texts), key=lambda text: (len(text), text))
        results = []
        with track_progress("Embedding texts", len(unique_texts)) as advance:
            for chunk in iter_batches(unique_texts, _TEXTS_PER_CHUNK):
                compute = partial(self._compute_text_arrays, chunk)
                results.append(self._load_or_compute("text-embeddings", chunk, compute))
                advance(len(chunk))
        index_by_text = {text: index for index, text in enumerate(unique_texts)}
        indices = [index_by_text[text] for text in texts]
        embeddings = np.concatenate([result["rows"] for result in results])
        is_truncated = np.concatenate([result["truncated"] for result in results])
        return embeddings[indices], int(is_truncated[indices].sum())

    def _compute_image_arrays(self, images: Sequence[NamedImage]) -> dict[str, Any]:
        is_readable = list(prefetch_map(_is_readable, images, len(images)))
        readable_images = list(compress(images, is_readable))
        if not readable_images:
            return {"rows": [], "readable": is_readable}
        contents = [image.content for image in readable_images]
        names = [image.name for image in readable_images]
        return {"rows": self._encoder.embed_images(contents, names), "readable": is_readable}

    def _compute_text_arrays(self, texts: Sequence[str]) -> dict[str, Any]:
        is_truncated = [self._encoder.count_truncated([text]) > 0 for text in texts]
        return {"rows": self._encoder.embed_texts(texts), "truncated": is_truncated}

    def _load_or_compute(
        self, stage_name: str, chunk_key: Sequence[str], compute: Callable[[], dict[str, Any]]
    ) -> dict[str, Array]:
        def build(directory: Path) -> None:
            np.savez(directory / "part.npz", **compute())

        inputs = [self._encoder.cache_key, chunk_key]
        directory = self._cache.build_stage(stage_name, _STAGE_VERSION, inputs, build)
        with np.load(directory / "part.npz") as arrays:
            return dict(arrays)


def _is_readable(image: NamedImage) -> bool:
    try:
        with name_sample_on_error(image.name):
            load_image(image.content, min_size=1)
    except CorruptImageError:
        return False
    return True
