"""The batch of pairs that is passed from rule to rule."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from cc12m.curation.model_outputs import ModelOutputCache
from cc12m.curation.nlp.words import BoolArray, CaptionWords
from cc12m.data.images import CorruptImageError, load_image, name_sample_on_error
from cc12m.errors import UserError

# Twice the typical model input size. Larger JPEGs are decoded at a reduced size, which is faster.
_MIN_DECODED_SIDE = 448
_REWRITTEN_CAPTION_FIELD = pa.field("rewritten", pa.string())


def format_row_location(rows: pa.RecordBatch, index: int) -> str:
    """Return the file and position of row `index`, such as "00000.tar, sample 000000007"."""
    return f"{rows['file'][index].as_py()}, {rows['place'][index].as_py()}"


@dataclass
class PairBatch:
    """Holds the image-text pairs that no rule has rejected yet, and caches their words.

    Filtering only shortens `row_indices`, so the columns of `source` are not copied at each rule.

    Attributes:
        source: The unfiltered input rows.
        row_indices: The indices in `source` of the remaining pairs.
        captions: The captions of the remaining pairs, with all rewrites so far.
        model_outputs: Shared by all the batches that are derived from `source`.
    """

    source: pa.RecordBatch
    row_indices: NDArray[np.intp]
    captions: pa.Array
    model_outputs: ModelOutputCache = field(default_factory=ModelOutputCache)
    _words: CaptionWords | None = None

    @classmethod
    def from_source(cls, source: pa.RecordBatch) -> "PairBatch":
        """Return a batch of all the rows of `source`."""
        return cls(source, np.arange(len(source)), source["caption"])

    def __len__(self) -> int:
        return len(self.row_indices)

    def __getitem__(self, keep_mask: BoolArray) -> "PairBatch":
        """Select the pairs where `keep_mask` is True."""
        if keep_mask.all():
            return self
        return PairBatch(
            self.source,
            self.row_indices[keep_mask],
            self.captions.filter(keep_mask),
            self.model_outputs,
            None if self._words is None else self._words[keep_mask],
        )

    def with_captions(self, captions: pa.Array) -> "PairBatch":
        """Return a copy with new `captions`, one per remaining pair."""
        return replace(self, captions=captions, _words=None)

    @property
    def words(self) -> CaptionWords:
        """The words of `captions`, computed on first access."""
        if self._words is None:
            self._words = CaptionWords.from_captions(self.captions)
        return self._words

    def get_column(self, name: str) -> pa.Array:
        """Return the source column `name` for the remaining pairs."""
        return self.source[name].take(self.row_indices)

    def load_images(self, row_indices: Sequence[int]) -> list[Image.Image]:
        """Decode the images at `row_indices` in `source` to RGB.

        Raises:
            UserError: An image cannot be decoded, although it passed the check at read time.
        """
        images = []
        for index in row_indices:
            location = format_row_location(self.source, index)
            content = self.source["image"][index].as_py()
            try:
                with name_sample_on_error(location):
                    images.append(load_image(content, _MIN_DECODED_SIDE))
            except CorruptImageError as error:
                raise UserError(f"{location}: corrupt image ({error}). Remove it.") from error
        return images

    def serialize(self) -> pa.RecordBatch:
        """Return the remaining source rows, with `image` dropped and `captions` appended."""
        rows = self.source.drop_columns("image").take(self.row_indices)
        return rows.append_column(_REWRITTEN_CAPTION_FIELD, self.captions)

    @staticmethod
    def get_serialized_schema(source_schema: pa.Schema) -> pa.Schema:
        """Return the schema that `serialize` produces for a source with `source_schema`."""
        image_index = source_schema.get_field_index("image")
        return source_schema.remove(image_index).append(_REWRITTEN_CAPTION_FIELD)

    @classmethod
    def from_serialized(cls, serialized: pa.RecordBatch) -> "PairBatch":
        """Restore a batch, without its images, from the result of `serialize`."""
        last_index = serialized.num_columns - 1  # The column of rewritten captions.
        batch = cls.from_source(serialized.remove_column(last_index))
        return batch.with_captions(serialized.column(last_index))
