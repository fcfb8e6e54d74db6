"""A metric's result, stored as per-image statistics so that subsets need no rescoring."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pandas as pd

FloatArray = NDArray[np.float64]

# The paper reports pycocoevalcap's scores multiplied by 100. We call that unit "points".
POINTS_SCALE = 100.0

# Increment it with any change that can affect a score.
_METRIC_VERSION = 1


@dataclass(frozen=True, eq=False)
class Scores:
    """One metric's scores for a set of images, in points.

    Attributes:
        statistics: `[images, k]`, read-only. Summing rows gives the statistics of those images.
        aggregate: Maps summed statistics `[..., k]` to scores `[...]`.
        signature: The metric's name, settings and version, to store with a score.
    """

    statistics: FloatArray
    aggregate: Callable[[FloatArray], FloatArray] = field(repr=False)
    signature: str

    def __post_init__(self) -> None:
        statistics = np.asarray(self.statistics, dtype=np.float64).view()
        statistics.flags.writeable = False
        object.__setattr__(self, "statistics", statistics)

    @classmethod
    def from_per_image(cls, per_image: FloatArray, signature: str) -> Self:
        """Create the scores of a metric whose corpus score is the mean of `per_image`."""
        statistics = np.stack([per_image, np.ones_like(per_image)], axis=-1)
        return cls(statistics, compute_ratio, signature)

    @property
    def value(self) -> float:
        """The corpus score. For BLEU and METEOR it is not the mean of `per_image`."""
        return float(self.aggregate(self.statistics.sum(axis=0)))

    @property
    def per_image(self) -> FloatArray:
        """The score of each image, `[images]`."""
        return self.aggregate(self.statistics)

    def to_dict(self) -> dict[str, float | int | str]:
        """Return the `value`, the number of `images` and the `signature`, ready for JSON."""
        return {"value": self.value, "images": len(self), "signature": self.signature}

    def to_pandas(self) -> "pd.Series":
        """Return `per_image` as a series. This needs pandas."""
        import pandas as pd

        return pd.Series(self.per_image)

    def __float__(self) -> float:
        return self.value

    def __format__(self, format_spec: str) -> str:
        """Format the corpus score, as in `f"{scores:.1f}"`. An empty spec gives the repr."""
        return format(self.value, format_spec) if format_spec else repr(self)

    def __len__(self) -> int:
        return len(self.statistics)

    def __getitem__(self, images: int | slice | list[int] | NDArray[np.integer | np.bool_]) -> Self:
        """Return the scores of the images that indices, a boolean mask or a slice select."""
        return replace(self, statistics=np.atleast_2d(self.statistics[images]))

    def __repr__(self) -> str:
        return f"<Scores {self.value:.2f} over {len(self)} images, {self.signature}>"


class ScoresByMetric(dict[str, Scores]):
    """The `Scores` of several metrics on the same images, by metric name.

    Args:
        scores: The items of this dict.
        ids: One id per image. By default, images are identified by their indices.
    """

    def __init__(self, scores: Mapping[str, Scores], ids: Sequence[object] | None = None) -> None:
        super().__init__(scores)
        self.ids = ids

    def to_dict(self) -> dict[str, float]:
        """Return each metric's corpus score, ready for JSON or an experiment logger."""
        return {name: scores.value for name, scores in self.items()}

    def to_pandas(self) -> "pd.DataFrame":
        """Return a row for each image and a column for each metric. This needs pandas."""
        import pandas as pd

        columns = {name: scores.per_image for name, scores in self.items()}
        return pd.DataFrame(columns, index=self.ids).rename_axis("image_id")

    def __repr__(self) -> str:
        values = ", ".join(f"{name} {scores:.2f}" for name, scores in self.items())
        return f"<ScoresByMetric {values}>"


def build_signature(settings: str, *, tokenized: bool, tokenizer: str = "ptb") -> str:
    """Append the settings that all caption metrics share to one metric's `settings`.

    Args:
        settings: The metric's name and parameters.
        tokenized: Whether the user passed tokens, so that no tokenizer ran.
        tokenizer: Otherwise, the name of the tokenizer that ran.
    """
    tokenizer_settings = "tok:none|case:mixed" if tokenized else f"tok:{tokenizer}|case:lc"
    return f"{settings}|{tokenizer_settings}|scale:{POINTS_SCALE:g}|version:{_METRIC_VERSION}"


def compute_ratio(statistics: FloatArray) -> FloatArray:
    """Aggregate `(numerator, denominator)` statistics, `[..., 2]`, to ratios `[...]`."""
    return statistics[..., 0] / statistics[..., 1]
