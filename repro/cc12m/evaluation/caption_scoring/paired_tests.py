"""Bootstrap intervals for several systems, and paired tests against the first."""

from collections.abc import Hashable, Mapping
from typing import TypeVar

from cc12m.metrics import Scores
from cc12m.metrics.bootstrap import (
    MIN_P_VALUE,
    RESAMPLE_COUNT,
    BootstrapDistribution,
    compute_holm_p_values,
    resample,
)
from cc12m.metrics.messages import emit_scoring_warning
from cc12m.results.record import SIGNIFICANCE_LEVEL
from cc12m.results.scoring.result import CorrectedDifference, SystemScore

Column = TypeVar("Column", bound=Hashable)


def compare_systems(
    scores: Mapping[str, Mapping[Column, Scores]],
) -> dict[str, dict[Column, SystemScore]]:
    """Estimate each score, and test each system against the first.

    The tests of one column are a family for Holm's correction, as in Demšar (2006).

    Args:
        scores: For each system, its scores by column. All cover the same images.

    Warns:
        ScoringWarning: There are so many systems that no corrected test can be significant.
    """
    if (len(scores) - 1) * MIN_P_VALUE >= SIGNIFICANCE_LEVEL:
        emit_scoring_warning(
            f"With {len(scores)} systems and {RESAMPLE_COUNT:,} resamples, no corrected p-value "
            f"can be below {SIGNIFICANCE_LEVEL}. Compare fewer systems at a time."
        )
    distributions = resample(
        {(system, column): item for system in scores for column, item in scores[system].items()}
    )
    estimates: dict[str, dict[Column, SystemScore]] = {system: {} for system in scores}
    for column in next(iter(scores.values())):
        column_estimates = _compare_with_first(
            [distributions[system, column] for system in scores],
            [scores[system][column] for system in scores],
        )
        for system, estimate in zip(scores, column_estimates, strict=True):
            estimates[system][column] = estimate
    return estimates


def _compare_with_first(
    distributions: list[BootstrapDistribution], scores: list[Scores]
) -> list[SystemScore]:
    baseline, *others = distributions
    differences = [distribution - baseline for distribution in others]
    p_values = [
        max(difference.p_value, _compute_min_p_value(system_scores, scores[0]))
        for difference, system_scores in zip(differences, scores[1:], strict=True)
    ]
    estimates = [SystemScore(**vars(baseline.estimate))]
    for distribution, difference, p_value, p_holm in zip(
        others, differences, p_values, compute_holm_p_values(p_values), strict=True
    ):
        corrected = CorrectedDifference(
            **vars(difference.estimate),
            p=p_value,
            p_holm=p_holm,
            is_p_bound=p_holm <= len(differences) * MIN_P_VALUE and p_holm < 1,
        )
        estimates.append(SystemScore(**vars(distribution.estimate), difference=corrected))
    return estimates


def _compute_min_p_value(first: Scores, second: Scores) -> float:
    """Return the probability that, by chance, one system wins on every image where they differ.

    No permutation test can give less. The bootstrap does, if there are only a few such images.
    """
    differing_count = int((first.statistics != second.statistics).any(axis=1).sum())
    return min(1.0, 2 * 0.5**differing_count)
