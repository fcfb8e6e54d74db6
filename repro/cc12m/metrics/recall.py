"""Text-to-image and image-to-text recall at 1, 5 and 10, from one pass over the similarities.

A query's competitors are the incorrect candidates that score at least as high as its best correct
candidate. The query is a hit at K if it has fewer than K competitors.

Shapes: N images, M texts, D dimensions.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cc12m.errors import UserError
from cc12m.metrics.scores import POINTS_SCALE, FloatArray, Scores, ScoresByMetric, compute_ratio

RECALL_METRICS = (
    "R@1",
    "R@5",
    "R@10",
    "R@1 image-to-text",
    "R@5 image-to-text",
    "R@10 image-to-text",
)

_K_VALUES = np.array([1, 5, 10])
_METRIC_VERSION = 1  # Increment it with any change that can affect a score.
_TILE_SIZE = 1000  # With 1,024 columns, the rows of a tile would map to the same CPU cache sets.
_FLOAT64_BLOCK_ROWS = 128  # A float64 copy of this many rows fits in the CPU cache.
_FLOAT32_ROUNDOFF = 2.0**-24
# Two multiples of one vector must tie, although each was rounded to float32 twice: when it was
# saved, and when it was normalised.
_TIE_TOLERANCE = 4 * _FLOAT32_ROUNDOFF

UnitVectors = NDArray[np.float32]
IntArray = NDArray[np.intp]


def recall(images: ArrayLike, texts: ArrayLike, image_of: ArrayLike) -> ScoresByMetric:
    """Compute retrieval recall by cosine similarity. Ties count against the model.

    Text-to-image recall is the mean over texts, and image-to-text recall is the mean over images.
    The statistics of both are grouped by image, so a bootstrap resamples an image with all its
    texts.

    Args:
        images: `[N, D]` image embeddings. They need not be normalised.
        texts: `[M, D]` text embeddings.
        image_of: `[M]`, the row of `images` that each text describes. Every image needs a text.

    Returns:
        The scores in percent, for each name in `RECALL_METRICS`.

    Raises:
        UserError: If a shape or an index is invalid, or an embedding is zero or not finite.
    """
    images, texts = _normalize(images, "image"), _normalize(texts, "text")
    if images.shape[1] != texts.shape[1]:
        raise UserError(
            f"The image embeddings have {images.shape[1]} dimensions and the text embeddings have "
            f"{texts.shape[1]}. Pass the embeddings of one model, after its projection layers."
        )
    image_of = validate_pairing(image_of, len(images), len(texts))
    text_competitors, image_competitors = _count_competitors(images, texts, image_of)
    texts_per_image = np.bincount(image_of)
    # For each metric, the hit count and the query count of each image.
    hits_and_queries = [
        *((np.bincount(image_of, text_competitors < k), texts_per_image) for k in _K_VALUES),
        *((image_competitors < k, np.ones(len(images))) for k in _K_VALUES),
    ]
    settings = f"similarity:cosine|ties:against|scale:{POINTS_SCALE:g}|version:{_METRIC_VERSION}"
    scores = {
        name: Scores(
            np.stack([POINTS_SCALE * hit_counts, query_counts], axis=1),
            compute_ratio,
            f"{name.replace(' ', '|')}|{settings}",
        )
        for name, (hit_counts, query_counts) in zip(RECALL_METRICS, hits_and_queries, strict=True)
    }
    return ScoresByMetric(scores)


def validate_pairing(image_of: ArrayLike, image_count: int, text_count: int) -> IntArray:
    """Return `image_of`, the image row of each text, as a `[text_count]` index array.

    Raises:
        UserError: If its shape or dtype is wrong, an index is out of range, or an image has no
            text.
    """
    array = np.asarray(image_of)
    if array.shape != (text_count,) or array.dtype.kind not in "iu":
        raise UserError(
            f"The text-to-image pairing is {array.dtype} of shape {list(array.shape)}. "
            f"Pass one integer for each of the {text_count:,} texts: the row of its image."
        )
    invalid_texts = np.flatnonzero((array < 0) | (array >= image_count))
    if invalid_texts.size:
        raise UserError(
            f"Text {invalid_texts[0]} is paired with image {array[invalid_texts[0]]}. "
            f"Image rows range from 0 to {image_count - 1}."
        )
    pairing = array.astype(np.intp)
    unpaired_images = np.flatnonzero(np.bincount(pairing, minlength=image_count) == 0)
    if unpaired_images.size:
        raise UserError(
            f"No text is paired with {len(unpaired_images):,} of the images, such as row "
            f"{unpaired_images[0]}. Add a text for each image, or remove the image."
        )
    return pairing


def _compute_row_products(first: NDArray[np.floating], second: NDArray[np.floating]) -> FloatArray:
    """Return the dot product of each pair of rows in float64. `np.vecdot` would need NumPy 2."""
    products: FloatArray = np.einsum("ij,ij->i", first, second, dtype=np.float64)
    return products


def _iter_slices(length: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, length, size))


def _normalize(embeddings: ArrayLike, modality: str) -> UnitVectors:
    """L2-normalise each row in float64. `modality` is "image" or "text", for error messages."""
    array = np.asarray(embeddings)
    if array.ndim != 2 or not array.size or array.dtype.kind not in "fiu":
        raise UserError(
            f"The {modality} embeddings are {array.dtype} of shape {list(array.shape)}. "
            f"Pass a numeric matrix with one row per {modality}."
        )
    normalized = np.empty(array.shape, np.float32)
    for rows in _iter_slices(len(array), _FLOAT64_BLOCK_ROWS):
        block = array[rows].astype(np.float64)
        norms = np.sqrt(_compute_row_products(block, block))
        invalid_rows = np.flatnonzero((norms == 0) | ~np.isfinite(norms))
        if invalid_rows.size:
            problem = "zero" if norms[invalid_rows[0]] == 0 else "not finite"
            raise UserError(
                f"The {modality} embedding in row {rows.start + invalid_rows[0]} is {problem}, so "
                "its cosine similarity is undefined. Check the model and its input."
            )
        block *= 1 / norms[:, None]
        normalized[rows] = block
    return normalized


def _count_competitors(
    images: UnitVectors, texts: UnitVectors, image_of: IntArray
) -> tuple[IntArray, IntArray]:
    """Return the competitor count of each text, `[M]`, and of each image, `[N]`.

    BLAS rounds a float32 dot product differently depending on its position in the matrix, which
    would break ties arbitrarily. So the float32 pass computes a lower and an upper bound on each
    count, by shifting the threshold by the worst-case rounding error. The few queries whose bounds
    are on different sides of some K are recounted in float64. The other queries keep the lower
    bound, which gives the same hits as the exact count.
    """
    text_thresholds = np.concatenate(
        [
            _compute_row_products(texts[rows], images[image_of[rows]]) - _TIE_TOLERANCE
            for rows in _iter_slices(len(texts), _FLOAT64_BLOCK_ROWS)
        ]
    )
    image_thresholds = np.full(len(images), -np.inf)
    np.maximum.at(image_thresholds, image_of, text_thresholds)
    error_margins = np.array([[1], [-1]]) * (images.shape[1] + 2) * _FLOAT32_ROUNDOFF
    text_bounds, image_bounds = _count_above_thresholds(
        images,
        texts,
        image_of,
        (text_thresholds + error_margins).astype(np.float32),
        (image_thresholds + error_margins).astype(np.float32),
    )

    ambiguous_texts = _find_ambiguous_queries(text_bounds)
    text_bounds[:, ambiguous_texts], _ = _count_above_thresholds(
        images,
        texts[ambiguous_texts],
        image_of[ambiguous_texts],
        text_thresholds[None, ambiguous_texts],
        image_thresholds[None],
    )

    ambiguous_images = _find_ambiguous_queries(image_bounds)
    # Each image's row among the ambiguous ones, or -1.
    subset_rows = np.full(len(images), -1)
    subset_rows[ambiguous_images] = np.arange(len(ambiguous_images))
    _, image_bounds[:, ambiguous_images] = _count_above_thresholds(
        images[ambiguous_images],
        texts,
        subset_rows[image_of],
        text_thresholds[None],
        image_thresholds[None, ambiguous_images],
    )
    return text_bounds[0], image_bounds[0]


def _find_ambiguous_queries(count_bounds: IntArray) -> IntArray:
    """Return the queries whose bounds, `[2, queries]`, disagree on a hit at some K."""
    lower_bucket, upper_bucket = np.searchsorted(_K_VALUES, count_bounds, side="right")
    return np.flatnonzero(lower_bucket != upper_bucket)


def _count_above_thresholds(
    images: UnitVectors,
    texts: UnitVectors,
    image_of: IntArray,
    text_thresholds: NDArray[np.floating],
    image_thresholds: NDArray[np.floating],
) -> tuple[IntArray, IntArray]:
    """Count each query's incorrect candidates whose similarity is at least each threshold.

    The thresholds are `[T, M]` and `[T, N]`, and the counts have the same shapes. Similarities are
    computed one tile at a time, in the thresholds' dtype.
    """
    text_counts = np.zeros(text_thresholds.shape, np.intp)
    image_counts = np.zeros(image_thresholds.shape, np.intp)
    buffer_shape = min(len(texts), _TILE_SIZE), min(len(images), _TILE_SIZE)
    buffer = np.empty(buffer_shape, text_thresholds.dtype)
    for rows, columns in product(
        _iter_slices(len(texts), _TILE_SIZE), _iter_slices(len(images), _TILE_SIZE)
    ):
        tile = buffer[: len(texts[rows]), : len(images[columns])]
        np.matmul(texts[rows], images[columns].T, out=tile, dtype=tile.dtype)
        # Mask the correct pairs that fall in this tile.
        target_columns = image_of[rows] - columns.start
        target_rows = np.flatnonzero((target_columns >= 0) & (target_columns < tile.shape[1]))
        tile[target_rows, target_columns[target_rows]] = -np.inf
        text_counts[:, rows] += np.sum(
            tile >= text_thresholds[:, rows, None], axis=2, dtype=np.uint16
        )
        image_counts[:, columns] += np.sum(
            tile >= image_thresholds[:, None, columns], axis=1, dtype=np.uint16
        )
    return text_counts, image_counts
