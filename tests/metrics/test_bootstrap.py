"""Bootstrap intervals and p-values against their normal approximations."""

from itertools import combinations

import numpy as np
import pytest

from cc12m.metrics import Scores, _scorer
from cc12m.metrics.bootstrap import average_over_seeds, compute_holm_p_values, resample


def bootstrap_mean(per_image):
    return resample({"mean": Scores.from_per_image(np.asarray(per_image), signature="")})["mean"]


def estimate_mean(values):
    """Return the estimate for `values`, which are `[images]` or `[seeds, images]`."""
    return average_over_seeds([bootstrap_mean(row) for row in np.atleast_2d(values)]).estimate


def test_interval_matches_normal_approximation():
    scores = np.random.default_rng(1).gamma(1.0, 50.0, 3000)
    estimate, margin = estimate_mean(scores), 1.96 * scores.std() / 3000**0.5
    assert estimate.value == pytest.approx(scores.mean())
    assert estimate.high - estimate.value == pytest.approx(margin, rel=0.08)
    assert estimate.value - estimate.low == pytest.approx(margin, rel=0.08)


def test_variance_between_seeds_widens_interval():
    scores = np.random.default_rng(1).normal(0, 1, 500)
    assert estimate_mean([scores, scores, scores]).high < 0.2
    # One resample in 27 selects the lowest seed three times, which is more than 2.5%.
    estimate = estimate_mean([scores - 10, scores, scores + 10])
    assert (estimate.low, estimate.high) == pytest.approx((-10, 10), abs=0.2)


@pytest.mark.parametrize(
    ("shift", "verdict"), [(1, "supported"), (0, "unresolved"), (-1, "contradicted")]
)
def test_verdict_depends_on_whether_interval_excludes_zero(shift, verdict):
    assert estimate_mean(np.tile([-3.0, 3.0], 100) + shift).verdict == verdict


def test_zero_difference_is_unresolved():
    assert estimate_mean(np.zeros(10)).verdict == "unresolved"


def test_paired_p_value_matches_normal_approximation():
    rng = np.random.default_rng(2)
    baseline, noise = rng.normal(0, 50, 400), rng.normal(0, 1, 400)
    gain = (noise - noise.mean()) / noise.std() + 1.645 / 400**0.5
    difference = bootstrap_mean(baseline + gain) - bootstrap_mean(baseline)
    assert difference.p_value == pytest.approx(0.10, abs=0.025)
    assert (bootstrap_mean(baseline) - bootstrap_mean(baseline)).p_value == 1


def test_corpus_metric_is_resampled_as_ratio_of_sums():
    statistics = np.array([[1.0, 1.0], [0.0, 9.0]] * 200)
    scores = {
        "other": Scores.from_per_image(np.ones(400), signature=""),
        "ratio": Scores(statistics, lambda sums: sums[..., 0] / sums[..., 1], signature=""),
    }
    estimate = resample(scores)["ratio"].estimate
    # The delta method: p / (9 - 8p) at p = 1/2 has slope 0.36, and p has a standard error of 0.025.
    assert estimate.value == pytest.approx(0.1)
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * 0.36 * 0.025, rel=0.08)


@pytest.mark.parametrize("test_count", range(7))
def test_holm_p_values_match_closed_bonferroni_testing(test_count):
    """Holm's p-value is the largest Bonferroni p-value of any subset that contains the test."""
    p_values = np.random.default_rng(test_count).choice([0.001, 0.02, 0.03, 0.4, 0.9], test_count)
    subsets = [
        list(subset)
        for size in range(1, test_count + 1)
        for subset in combinations(range(test_count), size)
    ]
    expected = [
        max(min(1, len(subset) * p_values[subset].min()) for subset in subsets if index in subset)
        for index in range(test_count)
    ]
    assert compute_holm_p_values(p_values.tolist()) == pytest.approx(expected)


# With 99,991 images, about one draw in 100,000 is rejected, which shifts all later draws.
@pytest.mark.parametrize(
    ("image_count", "resample_count"), [(1, 3), (2, 51), (7, 51), (1024, 5), (99_991, 8)]
)
def test_resamples_equal_numpys(image_count, resample_count):
    indices = np.random.default_rng(0).integers(image_count, size=(resample_count, image_count))
    expected = [np.bincount(row, minlength=image_count) for row in indices]
    resampler = _scorer.Resampler(image_count)
    actual = np.concatenate([resampler.draw_counts(1), resampler.draw_counts(resample_count - 1)])
    np.testing.assert_array_equal(actual, expected)


def test_interval_equals_that_of_a_plain_bootstrap():
    scores = np.random.default_rng(3).gamma(1.0, 50.0, 301)
    means = scores[np.random.default_rng(0).integers(301, size=(2000, 301))].mean(axis=1)
    estimate = bootstrap_mean(scores).estimate
    expected = np.quantile(means, [0.025, 0.975])
    assert [estimate.low, estimate.high] == pytest.approx(expected, rel=1e-12)
