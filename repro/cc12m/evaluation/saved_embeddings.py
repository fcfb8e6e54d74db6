"""Loads a user's saved embeddings, and pairs each text with its image.

Shapes: N images, M texts, D embedding dimensions.
"""

import hashlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cc12m.data.column_names import NO_COLUMNS
from cc12m.data.dataset import ImageId
from cc12m.errors import DataError, UserError
from cc12m.evaluation.similarity.embedded_dataset import (
    Array,
    EmbeddedDataset,
    ModelOrigin,
    SampleCollector,
    check_pair_count,
)
from cc12m.evaluation.similarity.embedding_order import (
    ImageOrder,
    TextOrder,
    order_image_ids,
    pair_by_dataset_order,
)
from cc12m.features.array_files import ArrayFile
from cc12m.metrics.align import ImageIdMatcher
from cc12m.metrics.recall import validate_pairing
from cc12m.results.record import DatasetUsage

if TYPE_CHECKING:  # The dataset readers are slow to import, and saved embeddings may not need them.
    from cc12m.data.retrieval_sets import RetrievalSet

# Array name patterns, in order of priority. `captions` is last, because in a file that also has
# `text_embeds` it contains the caption strings.
_IMAGE_PATTERNS = ("(image|img)s?(emb|feat).*", "(image|img)s?")
_TEXT_PATTERNS = ("(text|txt|caption|cap)s?(emb|feat).*", "(text|txt)s?", "captions?")
_IMAGE_OF_PATTERNS = ("imageof",)
_IMAGE_ID_PATTERNS = ("(image|img)ids?", "filenames?")

# Embeddings of one image from different batches differ by rounding error, which is large in bf16.
_REPEATED_ROW_RELATIVE_TOLERANCE = 0.02


def load_embeddings(
    path: Path,
    dataset: "RetrievalSet | None" = None,
    *,
    texts: Path | None = None,
    image_of: Path | None = None,
    texts_per_image: int | None = None,
    text_order: TextOrder | None = None,
    image_order: ImageOrder | None = None,
) -> EmbeddedDataset:
    """Load image and text embeddings from .npy, .npz or .safetensors files.

    Texts are paired with images by one of `image_of`, `texts_per_image` and `text_order`, or by an
    `image_of` array stored with the embeddings. If both are given, they must agree. With neither,
    the order of `dataset` is used if it is unambiguous.

    Args:
        path: A file with `images` `[N, D]`, and optionally `texts` `[M, D]`, `image_of` `[M]` and
            `image_ids` `[N]`.
        dataset: The dataset that was embedded. It provides the record's ids and fingerprint.
        texts: A separate file with the text embeddings.
        image_of: A file with the image index of each text, `[M]`.
        texts_per_image: Each image has this many consecutive texts.
        text_order: "file" if the texts are in the order of the captions in the dataset's file, or
            "grouped" if they are those of the first image row, then the second, and so on.
        image_order: For a file without `image_ids`: "listed" if the images are in the order of
            COCO's `images` list, "first-caption" if by each image's first caption, or "id" if
            sorted by id.

    Raises:
        UserError: An array is missing or malformed, or the pairing is missing, ambiguous or
            inconsistent.
    """
    if image_of and texts_per_image:
        raise UserError("Pass either --image-of or --texts-per-image, not both.")
    if text_order and (image_of or texts_per_image):
        raise UserError("--text-order replaces --image-of and --texts-per-image. Pass only one.")
    if (text_order or image_order) and not dataset:
        raise UserError("--text-order and --image-order require a dataset.")
    image_file = ArrayFile(path)
    text_file = ArrayFile(texts) if texts else image_file
    has_text_file = texts is not None
    image_embeddings = _load_matrix(image_file, _IMAGE_PATTERNS, "image", has_text_file)
    text_embeddings = _load_matrix(text_file, _TEXT_PATTERNS, "text", has_text_file)
    text_count = len(text_embeddings)
    check_pair_count(len(image_embeddings), text_count)
    origin = ModelOrigin(str(path), _hash_arrays(image_embeddings, text_embeddings))
    ids = _load_image_ids(image_file, len(image_embeddings))

    has_saved_ids = ids is not None
    if has_saved_ids and image_order:
        raise DataError(path, "its image ids already give the order", "Omit --image-order")
    stored_pairing_file = _find_pairing_file(text_file, image_file)

    pairing = None
    pairing_description = "Texts are paired by the array image_of."
    stride = 1
    if texts_per_image:
        stride = _infer_image_stride(path, image_embeddings, text_count, texts_per_image)
        image_embeddings = image_embeddings[::stride]
        if ids is not None:
            ids = ids[::stride]
        pairing = np.arange(text_count) // texts_per_image
        pairing_description = f"Texts are paired in order, {texts_per_image} per image."
    elif image_of:
        pairing = _load_pairing(ArrayFile(image_of), len(image_embeddings), text_count)
    elif stored_pairing_file and not text_order:
        pairing = _load_pairing(stored_pairing_file, len(image_embeddings), text_count)
    image_count = len(image_embeddings)

    if dataset:
        caption_counts = _match_dataset(path, dataset, ids, image_count, text_count)
        ids = list(caption_counts)
        if not has_saved_ids:
            ids = order_image_ids(path, dataset, ids, image_order, is_required=pairing is None)
            caption_counts = {image_id: caption_counts[image_id] for image_id in ids}
        data = _build_dataset_usage(dataset, ids)
        if pairing is None:
            pairing, pairing_description = pair_by_dataset_order(
                path, dataset, caption_counts, text_order, image_embeddings, text_embeddings
            )
        else:
            _check_caption_counts(path, dataset.name, pairing, ids, list(caption_counts.values()))
    elif pairing is None:
        suggested_count = text_count // image_count if text_count % image_count == 0 else "K"
        raise DataError(
            path,
            f"the pairing of its {image_count:,} images with the {text_count:,} texts is unknown",
            f"Add --texts-per-image {suggested_count} if they are in order, or --image-of, "
            "or the dataset",
        )
    else:
        data = DatasetUsage(
            name="unnamed data",
            description="no dataset was given, so the fingerprint is that of the embeddings.",
            fingerprint=origin.revision,
            images=image_count,
            captions=text_count,
            skipped={},
        )
    if stored_pairing_file and (texts_per_image or image_of or text_order):
        _check_stored_pairing(stored_pairing_file, text_file, pairing, stride)
    return EmbeddedDataset(
        images=image_embeddings,
        texts=text_embeddings,
        image_of=pairing,
        ids=range(image_count) if ids is None else ids,
        origin=origin,
        data=data,
        split=dataset.split if dataset else "whole",
        pairing=pairing_description,
        columns=dataset.columns if dataset else NO_COLUMNS,
    )


def _load_matrix(
    file: ArrayFile, patterns: Sequence[str], modality: str, accept_single_array: bool
) -> Array:
    hint = "Name the arrays images and texts, or pass the text embeddings with --texts"
    array = file.get_array(patterns, hint, accept_single_array=accept_single_array)
    if array.ndim != 2 or len(array) < 2 or array.dtype.kind not in "fiu":
        raise DataError(
            file.path,
            f"the {modality} embeddings are {array.dtype} of shape {list(array.shape)}",
            f"Provide a numeric matrix with one row per {modality}, and at least two rows",
        )
    return array


def _hash_arrays(*arrays: Array) -> str:
    hasher = hashlib.sha256()
    for array in arrays:
        hasher.update(np.ascontiguousarray(array).data)
    return hasher.hexdigest()[:16]


def _load_image_ids(file: ArrayFile, image_count: int) -> list[ImageId] | None:
    ids = file.find_array(_IMAGE_ID_PATTERNS)
    if ids is None:
        return None
    if ids.shape != (image_count,) or ids.dtype.kind not in "iuUS":
        problem = f"the image ids are {ids.dtype} of shape {list(ids.shape)}"
        raise DataError(file.path, problem, f"Provide {image_count:,} integers or strings")
    return [
        image_id.decode(errors="replace") if isinstance(image_id, bytes) else image_id
        for image_id in ids.tolist()
    ]


def _infer_image_stride(
    path: Path, image_embeddings: Array, text_count: int, texts_per_image: int
) -> int:
    """Return the number of rows per image: 1, or `texts_per_image` if rows are repeated.

    VSE++ and code derived from it save an image's embedding once for each of its texts.
    """
    row_count, width = image_embeddings.shape
    if row_count * texts_per_image == text_count:
        return 1
    if row_count == text_count and text_count % texts_per_image == 0:
        groups = image_embeddings.reshape(-1, texts_per_image, width).astype(np.float32)
        distances = np.linalg.norm(groups - groups[:, :1], axis=2)
        if (distances <= _REPEATED_ROW_RELATIVE_TOLERANCE * np.linalg.norm(groups, axis=2)).all():
            return texts_per_image
    raise DataError(
        path,
        f"{row_count:,} images with {texts_per_image} texts each do not match {text_count:,} texts",
        "Check --texts-per-image, or pair the rows with --image-of",
    )


def _find_pairing_file(text_file: ArrayFile, image_file: ArrayFile) -> ArrayFile | None:
    """Return the first of the two files that has an `image_of` array, if any."""
    for file in text_file, image_file:
        if file.find_array(_IMAGE_OF_PATTERNS) is not None:
            return file
    return None


def _load_pairing_array(file: ArrayFile) -> Array:
    return file.get_array(_IMAGE_OF_PATTERNS, "Name the array image_of", accept_single_array=True)


def _load_pairing(file: ArrayFile, image_count: int, text_count: int) -> Array:
    array = _load_pairing_array(file)
    try:
        return validate_pairing(array, image_count, text_count)
    except UserError as error:
        raise UserError(f"{file.path}: {error}") from error


def _check_stored_pairing(
    file: ArrayFile, text_file: ArrayFile, pairing: Array, stride: int
) -> None:
    """Raise a `DataError` if the `image_of` array in `file` contradicts the options' `pairing`.

    If each image row is repeated `stride` times, the array may index the repeated rows.
    """
    stored_pairing = _load_pairing_array(file)
    if file is not text_file and stored_pairing.shape != pairing.shape:
        return  # The array describes other texts than those in `text_file`.
    if np.array_equal(stored_pairing, pairing):
        return
    if stored_pairing.dtype.kind in "iu" and np.array_equal(stored_pairing // stride, pairing):
        return
    raise DataError(
        file.path,
        "its array image_of contradicts the pairing that the options give",
        "Omit --texts-per-image, --image-of and --text-order, or remove that array",
    )


def _match_dataset(
    path: Path,
    dataset: "RetrievalSet",
    saved_ids: list[ImageId] | None,
    image_count: int,
    text_count: int,
) -> dict[ImageId, int]:
    """Map the dataset id of each image row, in order, to its number of captions.

    `saved_ids` may be any subset of the dataset, in any order.
    """
    counts_by_id = {
        sample.id: len(sample.captions) for sample in dataset.samples() if sample.captions
    }
    ids = list(counts_by_id)
    if saved_ids:
        try:
            ids = ImageIdMatcher(counts_by_id, dataset.file_names).match(saved_ids)
        except UserError as error:
            raise UserError(f"{path}: {error}") from error
    if duplicates := [image_id for image_id, count in Counter(ids).items() if count > 1]:
        raise DataError(path, f"image {duplicates[0]!r} has several rows", "Keep one row per image")
    caption_counts = [counts_by_id[image_id] for image_id in ids]
    if (len(ids), sum(caption_counts)) != (image_count, text_count):
        problem = (
            f"there are embeddings of {image_count:,} images and {text_count:,} texts, but "
            f"{dataset.name} has {len(ids):,} images with {sum(caption_counts):,} captions"
        )
        raise DataError(path, problem, "Check the split, or pair the rows without the dataset")
    return dict(zip(ids, caption_counts, strict=True))


def _build_dataset_usage(dataset: "RetrievalSet", ids: Sequence[ImageId]) -> DatasetUsage:
    collector = SampleCollector(dataset)
    embedded_ids = set(ids)
    for sample in dataset.samples():
        if sample.id in embedded_ids:
            collector.add(sample)
        else:
            collector.skipped["not embedded" if sample.captions else "no readable caption"] += 1
    return collector.build_usage()


def _check_caption_counts(
    path: Path,
    dataset_name: str,
    pairing: Array,
    ids: Sequence[ImageId],
    expected_counts: Sequence[int],
) -> None:
    actual_counts = np.bincount(pairing)
    mismatches = np.flatnonzero(actual_counts != expected_counts).tolist()
    if mismatches:
        index = mismatches[0]
        problem = (
            f"image {ids[index]!r} has {expected_counts[index]} captions in {dataset_name}, "
            f"and {actual_counts[index]} in this pairing"
        )
        raise DataError(path, problem, "Identify the image rows with an array named image_ids")
