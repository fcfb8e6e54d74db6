"""Resolves the order of saved embedding rows from their dataset, and rejects an ambiguous order."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from cc12m.data.dataset import ImageId
from cc12m.errors import DataError
from cc12m.evaluation.similarity.embedded_dataset import Array
from cc12m.metrics.messages import format_truncated_list

if TYPE_CHECKING:  # The dataset readers are slow to import, and saved embeddings may not need them.
    from cc12m.data.retrieval_sets import RetrievalSet

TextOrder = Literal["file", "grouped"]
ImageOrder = Literal["listed", "first-caption", "id"]


def order_image_ids(
    path: Path,
    dataset: "RetrievalSet",
    ids: list[ImageId],
    image_order: ImageOrder | None,
    *,
    is_required: bool,
) -> list[ImageId]:
    """Return the id of each image row.

    Args:
        path: The file of image embeddings, for the error message.
        dataset: The dataset that was embedded.
        ids: The dataset's captioned images, in the order of their first captions.
        image_order: See `load_embeddings`.
        is_required: Whether the pairing of texts with images depends on the result.

    Raises:
        DataError: The order is required, is not given, and the dataset's file has two.
    """
    if image_order == "id":
        return sorted(ids, key=lambda image_id: (isinstance(image_id, str), image_id))
    list_indices = {image_id: index for index, image_id in enumerate(dataset.listed_ids)}
    listed_ids = sorted(ids, key=lambda image_id: list_indices.get(image_id, len(list_indices)))
    if image_order == "listed":
        return listed_ids
    if image_order is None and is_required and listed_ids != ids:
        raise DataError(
            path,
            f"the order of its images is ambiguous, because {dataset.path.name} lists its images "
            "and their captions in different orders",
            "Add --image-order listed, first-caption or id, and --text-order file or grouped. "
            "Alternatively, save the arrays image_ids and image_of",
        )
    return ids


def pair_by_dataset_order(
    path: Path,
    dataset: "RetrievalSet",
    caption_counts: Mapping[ImageId, int],
    text_order: TextOrder | None,
    images: Array,
    texts: Array,
) -> tuple[Array, str]:
    """Return the image row of each text row, and a sentence that describes this pairing.

    Args:
        path: The file of image embeddings, for the error message.
        dataset: The dataset that was embedded.
        caption_counts: The number of captions by image id, in the order of the image rows.
        text_order: See `load_embeddings`.
        images: The image embeddings, `[N, D]`.
        texts: The text embeddings, `[M, D]`.

    Raises:
        DataError: `text_order` is None, and the texts may be in either order.
    """
    row_by_id = {image_id: row for row, image_id in enumerate(caption_counts)}
    grouped_pairing = np.repeat(np.arange(len(row_by_id)), list(caption_counts.values()))
    caption_ids = dataset.caption_order
    if not caption_ids:
        caption_ids = [sample.id for sample in dataset.samples() for _ in sample.captions]
    file_pairing = np.array(
        [row_by_id[image_id] for image_id in caption_ids if image_id in row_by_id]
    )
    if text_order is None and not np.array_equal(file_pairing, grouped_pairing):
        # If the file is grouped and only the image rows are reordered, the texts are expected to
        # follow the image rows, unless the embeddings indicate otherwise.
        is_file_grouped = np.count_nonzero(np.diff(file_pairing)) == len(row_by_id) - 1
        if not is_file_grouped or _is_better_pairing(file_pairing, grouped_pairing, images, texts):
            raise DataError(
                path,
                f"the order of the texts is ambiguous, because the captions in {dataset.path.name} "
                "are not grouped by image row",
                "Add --text-order file if the texts are in the order of that file, or --text-order "
                "grouped if they are those of the first image row, then the second, and so on",
            )
    id_list = format_truncated_list([repr(image_id) for image_id in caption_counts])
    image_description = f"Image rows are assumed to be {id_list}"
    if text_order == "file":
        return file_pairing, f"{image_description}, and text rows the file's captions in order."
    return grouped_pairing, f"{image_description}, and text rows their captions in order."


def _is_better_pairing(pairing: Array, other_pairing: Array, images: Array, texts: Array) -> bool:
    """Return whether `pairing` gives a higher sum of dot products than `other_pairing`."""
    if images.shape[1] != texts.shape[1]:  # `recall` reports this error.
        return False

    def sum_dot_products(image_rows: Array) -> float:
        return float(np.einsum("md,md->", images[image_rows], texts, dtype=np.float64))

    return sum_dot_products(pairing) > sum_dot_products(other_pairing)
