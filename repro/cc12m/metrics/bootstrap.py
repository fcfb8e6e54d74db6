"""Bootstrap confidence intervals and paired tests, over images and training seeds."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from cc12m.metrics import _scorer
from cc12m.metrics.scores import FloatArray, Scores
from cc12m.results import Estimate

Name = TypeVar("Name", bound=Hashable)

RESAMPLE_COUNT = 2000
MIN_P_VALUE = 2 / (RESAMPLE_COUNT + 1)
"""The p-value when no replicate reaches zero. It is an upper bound of the true p-value."""

_MAX_COUNTS_PER_CHUNK = 1 << 18


@dataclass(frozen=True, eq=False)
class BootstrapDistribution:
    """A score and its bootstrap replicates.

    Attributes:
        value: The score on the original sample.
        replicates: `[RESAMPLE_COUNT]`, the score on each resample.
    """

    value: float
    replicates: FloatArray

    def __sub__(self, other: "BootstrapDistribution") -> "BootstrapDistribution":
        """Return the paired difference.

        The resampled indices depend only on the numbers of images and seeds, so two distributions
        over the same images and seeds are paired replicate by replicate.
        """
        return BootstrapDistribution(self.value - other.value, self.replicates - other.replicates)

    @property
    def estimate(self) -> Estimate:
        """The score with its 95% percentile interval."""
        # This is `np.quantile`, whose first call spends 20 ms on importing `numpy.ma`.
        levels = np.linspace(0, 1, len(self.replicates))
        low, high = np.interp([0.025, 0.975], levels, np.sort(self.replicates)).tolist()
        return Estimate(value=self.value, low=low, high=high)

    @property
    def p_value(self) -> float:
        """The two-sided p-value for the null hypothesis that the score is zero."""
        tail_count = min(
            np.count_nonzero(self.replicates <= 0), np.count_nonzero(self.replicates >= 0)
        )
        return min(1.0, 2 * (int(tail_count) + 1) / (len(self.replicates) + 1))


def resample(scores: Mapping[Name, Scores]) -> dict[Name, BootstrapDistribution]:
    """Bootstrap each metric over images, with the same resamples for all metrics.

    Args:
        scores: Scores by name. All must cover the same images in the same order.

    Returns:
        The distribution of each corpus score, under the same names.
    """
    # The BLEU orders share most of their columns, and many columns depend only on the references.
    # Summing each distinct column once also makes the difference of equal systems exactly zero.
    column_indices: dict[bytes, int] = {}
    indices_by_name = {
        name: [
            column_indices.setdefault(column.tobytes(), len(column_indices))
            for column in metric.statistics.T
        ]
        for name, metric in scores.items()
    }
    sums = _sum_resamples(np.stack([np.frombuffer(column) for column in column_indices], axis=1))
    return {
        name: BootstrapDistribution(metric.value, metric.aggregate(sums[:, indices_by_name[name]]))
        for name, metric in scores.items()
    }


def _sum_resamples(statistics: FloatArray) -> FloatArray:
    """Sum `statistics`, `[images, k]`, over each resample, giving `[RESAMPLE_COUNT, k]`."""
    resampler = _scorer.Resampler(len(statistics))
    chunk_size = max(1, _MAX_COUNTS_PER_CHUNK // len(statistics))
    chunk_sums = [
        resampler.draw_counts(min(chunk_size, RESAMPLE_COUNT - start)) @ statistics
        for start in range(0, RESAMPLE_COUNT, chunk_size)
    ]
    return np.concatenate(chunk_sums)


def average_over_seeds(runs: Sequence[BootstrapDistribution]) -> BootstrapDistribution:
    """Return the distribution of the mean score of `runs`, which has one entry per seed.

    Every seed is scored on every image, so seeds are resampled independently of images.
    """
    replicates = np.stack([run.replicates for run in runs])
    seed_indices = np.random.default_rng(1).integers(len(runs), size=replicates.shape)
    value = float(np.mean([run.value for run in runs]))
    return BootstrapDistribution(value, np.take_along_axis(replicates, seed_indices, 0).mean(0))


def compute_holm_p_values(p_values: Sequence[float]) -> list[float]:
    """Adjust one family of p-values for their number, by Holm's step-down method (Holm, 1979).

    Rejecting each hypothesis whose adjusted p-value is at most `alpha` keeps the probability of any
    false rejection at most `alpha`, however the tests depend on each other.

    Returns:
        The adjusted p-values, in the order of `p_values`.
    """
    order = np.argsort(p_values)
    remaining_counts = np.arange(len(p_values), 0, -1)
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(remaining_counts * np.sort(p_values))
    return [min(1.0, p_value) for p_value in adjusted.tolist()]
