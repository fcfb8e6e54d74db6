"""The correction of verdicts for their number."""

from statistics import NormalDist
from types import SimpleNamespace

import numpy as np
import pytest

from cc12m.experiments.reporting.verdicts import evaluate_claims, evaluate_comparisons
from cc12m.metrics.bootstrap import RESAMPLE_COUNT, BootstrapDistribution
from cc12m.results.record import RowComparison

STANDARD_NORMAL_QUANTILES = np.array(
    [NormalDist().inv_cdf((index + 0.5) / RESAMPLE_COUNT) for index in range(RESAMPLE_COUNT)]
)


class NormalResults:
    """Results in which a claim's difference is normal, with mean `z_score` and variance 1."""

    columns = ("score",)
    plan = SimpleNamespace(seed_count=3)

    def compute_difference(self, claim):
        return BootstrapDistribution(claim.z_score, claim.z_score + STANDARD_NORMAL_QUANTILES)

    def compare_rows(self, claim):
        difference = self.compute_difference(claim).estimate
        return RowComparison(text="", better="a", worse="b", column="score", difference=difference)


def evaluate_z_scores(evaluate, z_scores):
    claims = [SimpleNamespace(column="score", z_score=z_score) for z_score in z_scores]
    return evaluate(claims, NormalResults())


def test_marginal_difference_is_unresolved_among_several_comparisons():
    z_scores = [2.2, 0, 0, -5]
    assert evaluate_z_scores(evaluate_claims, z_scores)[0].verdict == "supported"
    marginal, _, _, clear = evaluate_z_scores(evaluate_comparisons, z_scores)
    assert (marginal.verdict, clear.verdict) == ("unresolved", "contradicted")
    # It has the second smallest of four p-values, so Holm's factor is 3.
    assert marginal.p_value == pytest.approx(3 * 2 * NormalDist().cdf(-2.2), abs=0.005)


def test_clear_difference_is_supported_among_hundreds_of_comparisons():
    clear, *others = evaluate_z_scores(evaluate_comparisons, [6, *[0] * 200])
    assert clear.verdict == "supported"
    assert {comparison.verdict for comparison in others} == {"unresolved"}


@pytest.mark.parametrize("z_score", [2.8, 3.1, 3.4, 3.7])
def test_p_value_is_accurate_where_few_replicates_cross_zero(z_score):
    comparison, *_ = evaluate_z_scores(evaluate_comparisons, [z_score, *[0] * 49])
    assert comparison.p_value == pytest.approx(50 * 2 * NormalDist().cdf(-z_score), rel=0.02)
