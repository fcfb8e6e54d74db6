"""The maximum difference between a retrained score and the recorded one."""

import math
from collections.abc import Mapping
from statistics import fmean, variance
from typing import TypeVar

from cc12m.results import Estimate, Record

Key = TypeVar("Key")

# Our choice. docs/regression.md describes what it can detect.
_TOLERANCE_IN_STANDARD_DEVIATIONS = 5

_INTERVAL_WIDTH_IN_STANDARD_ERRORS = 2 * 1.96


def compute_score_tolerances(record: Record) -> dict[tuple[str, str], float]:
    """Return the tolerance of each `(row, column)`."""
    tolerances: dict[tuple[str, str], float] = {}
    for column in record.columns:
        variances = {}
        for row in (*record.rows, *record.control_rows):
            seed_scores = [run.metrics[column.name] for run in row.runs]
            seed_variance = variance(seed_scores) if len(seed_scores) > 1 else 0
            # A few seeds may all select the same checkpoint, which understates the variance.
            min_variance = _compute_standard_error(row.metrics[column.name]) ** 2
            variances[row.name, column.name] = max(seed_variance, min_variance)
        tolerances |= _compute_pooled_tolerances(variances)
    return tolerances


def compute_band_tolerances(record: Record) -> dict[tuple[str, int], float]:
    """Return the tolerance of concept recall for each `(row, band's minimum count)`.

    Records do not store recall per seed, so the whole interval is attributed to seed variance.
    """
    seed_count = len(record.provenance.seeds)
    variances = {
        (row.name, band.least): seed_count * _compute_standard_error(band.recall) ** 2
        for row in record.rows
        for band in row.concepts
    }
    return _compute_pooled_tolerances(variances)


def _compute_standard_error(estimate: Estimate) -> float:
    return (estimate.high - estimate.low) / _INTERVAL_WIDTH_IN_STANDARD_ERRORS


def _compute_pooled_tolerances(variances: Mapping[Key, float]) -> dict[Key, float]:
    """Use the mean variance as a lower bound, because one estimate can be near zero by chance."""
    return {
        key: _TOLERANCE_IN_STANDARD_DEVIATIONS * math.sqrt(max(value, fmean(variances.values())))
        for key, value in variances.items()
    }
