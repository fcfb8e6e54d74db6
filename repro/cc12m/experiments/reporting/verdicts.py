"""Gives verdicts to a table's claims, comparisons and controls."""

import math
from collections.abc import Sequence

from cc12m.experiments.reporting.table_results import TableResults
from cc12m.experiments.table import Claim, Control
from cc12m.metrics.bootstrap import MIN_P_VALUE, BootstrapDistribution, compute_holm_p_values
from cc12m.results.record import SIGNIFICANCE_LEVEL, ClaimResult, ControlResult

_MIN_SEEDS_FOR_FINAL_VERDICT = 3
# A p-value from fewer than ten replicates is mostly Monte Carlo error (Knijnenburg et al., 2009).
_MIN_RELIABLE_P_VALUE = 10 * MIN_P_VALUE


def evaluate_claims(claims: Sequence[Claim], results: TableResults) -> list[ClaimResult]:
    """Give each claim the verdict of its own interval. A column without images gets no verdict."""
    provisional = results.plan.seed_count < _MIN_SEEDS_FOR_FINAL_VERDICT
    comparisons = [
        results.compare_rows(claim) for claim in claims if claim.column in results.columns
    ]
    return [
        ClaimResult(
            **dict(comparison), verdict=comparison.difference.verdict, provisional=provisional
        )
        for comparison in comparisons
    ]


def evaluate_comparisons(claims: Sequence[Claim], results: TableResults) -> list[ClaimResult]:
    """Like `evaluate_claims`, but correct for the number of `claims`, by Holm's method."""
    claims = [claim for claim in claims if claim.column in results.columns]
    p_values = [_estimate_p_value(results.compute_difference(claim)) for claim in claims]
    comparisons = evaluate_claims(claims, results)
    for comparison, p_value in zip(comparisons, compute_holm_p_values(p_values), strict=True):
        comparison.p_value = p_value
        if p_value > SIGNIFICANCE_LEVEL:
            comparison.verdict = "unresolved"
    return comparisons


def evaluate_control(control: Control, results: TableResults) -> ControlResult:
    """Return the control's paired difference, and whether its verdict is the expected one."""
    comparison = results.compare_rows(control.claim)
    is_supported = comparison.difference.verdict == "supported"
    return ControlResult(**dict(comparison), holds=is_supported == control.expect_supported)


def _estimate_p_value(difference: BootstrapDistribution) -> float:
    """Return the bootstrap's p-value, or the normal approximation in the far tail.

    Holm's method multiplies a p-value by the number of comparisons. With 50 of them, the verdict
    would otherwise depend on whether a single replicate crosses zero.
    """
    if difference.p_value > _MIN_RELIABLE_P_VALUE:
        return difference.p_value
    standard_error = float(difference.replicates.std())
    if standard_error == 0:
        return 0
    normal_p_value = math.erfc(abs(difference.value) / standard_error / math.sqrt(2))
    return min(normal_p_value, _MIN_RELIABLE_P_VALUE)
