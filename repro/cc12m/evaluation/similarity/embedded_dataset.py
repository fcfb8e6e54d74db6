"""The input of retrieval scoring: embeddings, with metadata about their model and their dataset."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cc12m.data.column_names import NO_COLUMNS, ColumnNames
from cc12m.data.dataset import ImageId, Sample, normalize_caption, serialize_for_hash
from cc12m.errors import DataError, UserError
from cc12m.results.record import DatasetUsage

if TYPE_CHECKING:  # The dataset readers are slow to import, and saved embeddings may not need them.
    from cc12m.data.retrieval_sets import RetrievalSet

Array = NDArray[Any]

# This limit allows COCO's training set, and takes about twenty minutes on one core.
_MAX_PAIR_COUNT = 10**11


@dataclass(frozen=True)
class ModelOrigin:
    """Identifies the model that produced embeddings. Device and precision are None if unknown."""

    name: str
    revision: str
    device: str | None = None
    precision: str | None = None


@dataclass(frozen=True, eq=False)
class EmbeddedDataset:
    """The embeddings of N images and M texts.

    Attributes:
        images: `[N, D]`.
        texts: `[M, D]`.
        image_of: `[M]`, for each text, the index of its image.
        ids: The id of each image.
        origin: The model that produced the embeddings.
        data: The dataset's name, fingerprint and counts, for the record.
        split: The name of the dataset's split.
        pairing: For saved embeddings, a sentence that says how texts were paired with images.
        columns: The dataset's columns that were read.
    """

    images: Array
    texts: Array
    image_of: Array
    ids: Sequence[ImageId]
    origin: ModelOrigin
    data: DatasetUsage
    split: str
    pairing: str = ""
    columns: ColumnNames = NO_COLUMNS


class SampleCollector:
    """Accumulates the ids, the texts and the fingerprint of the samples that are scored.

    Callers count the samples that they skip in `skipped`, by reason.
    """

    def __init__(self, dataset: "RetrievalSet") -> None:
        self._dataset = dataset
        self._hasher = hashlib.sha256()
        self._caption_counts: list[int] = []
        self.ids: list[ImageId] = []
        self.texts: list[str] = []
        self.skipped = Counter({"no readable caption": dataset.uncaptioned_count})

    def add(self, sample: Sample) -> None:
        """Append `sample` to the scored samples."""
        captions = [text for text in map(normalize_caption, sample.captions) if text]
        self._hasher.update(serialize_for_hash(sample.image or b"", captions))
        self._caption_counts.append(len(sample.captions))
        self.ids.append(sample.id)
        self.texts += sample.captions

    @property
    def image_of(self) -> Array:
        """For each text, the index of its image."""
        return np.repeat(np.arange(len(self.ids)), self._caption_counts)

    def check_size(self) -> None:
        """Raise `UserError` if there are fewer than two images, or too many pairs to rank."""
        if len(self.ids) < 2:
            skipped = self._get_skipped_counts()
            counts = "".join(f"; {reason}: {count:,}" for reason, count in skipped.items())
            problem = f"too few images are usable ({len(self.ids)}{counts})"
            raise DataError(self._dataset.path, problem, "Provide at least two captioned images")
        check_pair_count(len(self.ids), len(self.texts))

    def build_usage(self, truncated_count: int = 0) -> DatasetUsage:
        """Describe the collected samples, of whose texts the model truncated `truncated_count`."""
        return DatasetUsage(
            name=self._dataset.name,
            description=f"read from {self._dataset.path.resolve().name}.",
            fingerprint=self._hasher.hexdigest()[:16],
            images=len(self.ids),
            captions=len(self.texts),
            skipped=self._get_skipped_counts(),
            truncated_captions=truncated_count,
        )

    def _get_skipped_counts(self) -> dict[str, int]:
        return {reason: count for reason, count in self.skipped.items() if count > 0}


def check_pair_count(image_count: int, text_count: int) -> None:
    """Raise `UserError` if there are too many image-text pairs to rank."""
    if image_count * text_count > _MAX_PAIR_COUNT:
        raise UserError(
            f"Ranking {image_count:,} images against {text_count:,} or more texts exceeds the "
            f"limit of {_MAX_PAIR_COUNT:.0e} pairs. Use a subset, such as the validation shards."
        )
