"""Filters on the image, and on its agreement with the caption."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, NonNegativeInt, PositiveInt

from cc12m.curation.nlp.words import BoolArray, to_numpy_mask
from cc12m.curation.rules.base import Rule, RuleFunction, StatelessRule, UnitInterval
from cc12m.curation.rules.batch import PairBatch
from cc12m.curation.rules.model_provider import ModelProvider
from cc12m.errors import UserError

_UNKNOWN_SIZE_REASON = "the input has neither the image nor its size"
_JPEG_EXTENSIONS = ("jpg", "jpeg", "jpe", "jfif")
_OTHER_EXTENSIONS = ("png", "gif", "webp", "svg", "bmp", "tif", "tiff", "avif", "heic", "ico")


class ImageFormatFilter(StatelessRule):
    """Keeps JPEG images.

    img2dataset re-encodes every image as a JPEG, so a download's original format is inferred from
    its URL.
    """

    @property
    def summary(self) -> str:
        return "a JPEG"

    @property
    def not_applied_reason(self) -> str:
        return "there is no original file, and the URL has no image extension"

    def apply(self, batch: PairBatch) -> pa.Array:
        urls = batch.get_column("url")
        names = pc.coalesce(_truncate_at(urls, "#"), batch.get_column("image_path"))
        name_is_jpeg = _has_jpeg_extension(names)
        content_is_jpeg = pc.equal(batch.get_column("format"), "jpg")
        is_download = urls.is_valid()
        return pc.if_else(
            is_download,
            pc.and_kleene(name_is_jpeg, content_is_jpeg.fill_null(True)),
            pc.coalesce(content_is_jpeg, name_is_jpeg),
        )


def _truncate_at(names: pa.Array, separator: str) -> pa.Array:
    return pc.list_element(pc.split_pattern(names, separator, max_splits=1), 0)


def _has_jpeg_extension(names: pa.Array) -> pa.Array:
    """Return True for a JPEG extension, False for another image extension, and otherwise null."""
    suffixes = pc.ascii_lower(pc.utf8_slice_codeunits(_truncate_at(names, "?"), -5))
    is_jpeg, is_other = (
        np.any([to_numpy_mask(pc.ends_with(suffixes, f".{name}")) for name in extensions], axis=0)
        for extensions in (_JPEG_EXTENSIONS, _OTHER_EXTENSIONS)
    )
    # The format is unknown if the query asks the server to convert: photo.png?format=jpeg.
    requests_jpeg = pc.match_substring_regex(names.filter(is_other), r"(?i)=p?jpe?g")
    is_other[is_other] = ~to_numpy_mask(requests_jpeg)
    return pa.array(is_jpeg, mask=~(is_jpeg | is_other))


class ImageSizeFilter(StatelessRule):
    """Keeps images whose original width and height both exceed `sides_over` pixels."""

    sides_over: NonNegativeInt

    @property
    def summary(self) -> str:
        return f"both sides over {self.sides_over} pixels"

    @property
    def not_applied_reason(self) -> str:
        return _UNKNOWN_SIZE_REASON

    def apply(self, batch: PairBatch) -> pa.Array:
        short_sides, _ = _get_short_and_long_sides(batch)
        return pc.greater(short_sides, self.sides_over)


class AspectRatioFilter(StatelessRule):
    """Keeps images whose long side is at most `max_ratio` times the short side."""

    max_ratio: float = Field(ge=1)

    @property
    def summary(self) -> str:
        return f"aspect ratio at most {self.max_ratio:g}"

    @property
    def not_applied_reason(self) -> str:
        return _UNKNOWN_SIZE_REASON

    def apply(self, batch: PairBatch) -> pa.Array:
        short_sides, long_sides = _get_short_and_long_sides(batch)
        return pc.less_equal(pc.divide(long_sides.cast(pa.float64()), short_sides), self.max_ratio)


def _get_short_and_long_sides(batch: PairBatch) -> tuple[pa.Array, pa.Array]:
    """The short side is null if a dimension is null or 0, which crawls write for unknown."""
    sides = batch.get_column("width"), batch.get_column("height")
    short_sides = pc.min_element_wise(*sides, skip_nulls=False)
    return pc.if_else(pc.greater(short_sides, 0), short_sides, None), pc.max_element_wise(*sides)


class UnsafeImageFilter(Rule):
    """Rejects pornographic images, by zero-shot label ranking or with a classifier.

    Attributes:
        labels: An image is rejected if one of these ranks in its `top` labels.
        classifier: An image classifier to use instead of `labels` and `top`.
        classifier_labels: With `classifier`, an image is rejected if the probabilities of these
            classes sum to more than `max_probability`.
    """

    uses_model = True
    needs_images = True

    labels: tuple[str, ...] = Field(min_length=1)
    top: PositiveInt
    classifier: str | None = None
    classifier_labels: tuple[str, ...]
    max_probability: UnitInterval

    @property
    def summary(self) -> str:
        if self.classifier:
            return f"{self.classifier}'s unsafe labels sum to at most {self.max_probability:g}"
        return f"nothing pornographic among the image's top {self.top} labels"

    def build_function(self, models: ModelProvider) -> RuleFunction:
        if not self.classifier:
            ranker = models.label_ranker

            def has_no_unsafe_label(batch: PairBatch) -> BoolArray:
                return ~ranker.has_top_label(batch, [self.labels] * len(batch), self.top)

            return has_no_unsafe_label

        classifier = models.load_image_classifier(self.classifier)
        is_unsafe = np.isin(classifier.labels, [label.lower() for label in self.classifier_labels])
        if not is_unsafe.any():
            raise UserError(
                f"{self.classifier} has none of the labels in unsafe_image.classifier_labels. "
                f"Its labels include {', '.join(classifier.labels[:8])}."
            )

        def is_classified_safe(batch: PairBatch) -> BoolArray:
            unsafe_probabilities = classifier.compute_probabilities(batch)[:, is_unsafe].sum(1)
            return np.asarray(unsafe_probabilities <= self.max_probability)

        return is_classified_safe


class AgreementFilter(Rule):
    """Keeps pairs in which a stemmed noun of the caption ranks in the image's `top` labels."""

    uses_model = True
    needs_images = True

    top: PositiveInt

    @property
    def summary(self) -> str:
        return f"a stemmed noun of the caption is among the image's top {self.top} labels"

    def build_function(self, models: ModelProvider) -> RuleFunction:
        ranker = models.label_ranker

        def has_matching_noun(batch: PairBatch) -> BoolArray:
            return ranker.has_top_label(batch, batch.words.get_concepts(), self.top)

        return has_matching_noun
