"""Compares a retrained table with its committed record."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from cc12m.results.record import ClaimResult, ConceptBand, ControlResult, Record
from cc12m.results.report import get_band_labels
from regression.check_log import CheckLog, format_location
from regression.tolerances import compute_band_tolerances, compute_score_tolerances


class _ScorePair(NamedTuple):
    location: str
    actual: float
    expected: float
    tolerance: float


def compare_records(committed: Record, retrained: Record, log: CheckLog) -> float:
    """Check the scores, concept recall and verdicts of `retrained` against `committed`.

    Returns:
        The largest difference between two scores, as a fraction of its tolerance.
    """
    pairs = [*_pair_scores(committed, retrained, log), *_pair_bands(committed, retrained, log)]
    max_fraction = 0.0
    for location, actual, expected, tolerance in pairs:
        log.expect_close(location, "retrained", actual, expected, tolerance)
        if tolerance:
            max_fraction = max(max_fraction, abs(actual - expected) / tolerance)
    _check_verdicts(committed, retrained, log)
    return max_fraction


def _pair_scores(committed: Record, retrained: Record, log: CheckLog) -> Iterator[_ScorePair]:
    expected, actual = _get_scores(committed), _get_scores(retrained)
    tolerances = compute_score_tolerances(committed)
    for key in expected | actual:
        location = format_location(committed, *key)
        if key in expected and key in actual:
            yield _ScorePair(location, actual[key], expected[key], tolerances[key])
        else:
            owner = "the new run" if key in actual else "the record"
            log.expect(False, location, f"only {owner} has it")


def _get_scores(record: Record) -> dict[tuple[str, str], float]:
    return {
        (row.name, column): estimate.value
        for row in (*record.rows, *record.control_rows)
        for column, estimate in row.metrics.items()
    }


def _pair_bands(committed: Record, retrained: Record, log: CheckLog) -> Iterator[_ScorePair]:
    expected, actual = _get_bands(committed), _get_bands(retrained)
    tolerances = compute_band_tolerances(committed)
    band_labels = get_band_labels(committed) | get_band_labels(retrained)
    # Rounding can change which images are near-duplicates. That changes the held-out split, and so
    # the concept counts.
    has_same_captions = _count_near_duplicates(committed) == _count_near_duplicates(retrained)
    for key in expected | actual:
        row, min_count = key
        location = format_location(committed, row, f"concept recall, {band_labels[min_count]}")
        if has_same_captions:
            actual_size = _format_band_size(actual.get(key))
            expected_size = _format_band_size(expected.get(key))
            problem = f"it has {actual_size}, recorded {expected_size}"
            log.expect(actual_size == expected_size, location, problem)
        if key in expected and key in actual:
            yield _ScorePair(
                location, actual[key].recall.value, expected[key].recall.value, tolerances[key]
            )


def _get_bands(record: Record) -> dict[tuple[str, int], ConceptBand]:
    return {(row.name, band.least): band for row in record.rows for band in row.concepts}


def _count_near_duplicates(record: Record) -> list[int]:
    return [dataset.near_duplicates for dataset in record.provenance.data]


def _format_band_size(band: ConceptBand | None) -> str:
    return f"{band.concepts:,} concepts and {band.mentions:,} mentions" if band else "no concepts"


def _check_verdicts(committed: Record, retrained: Record, log: CheckLog) -> None:
    """Check the verdicts whose interval is further from zero than retraining can move it."""
    tolerances = compute_score_tolerances(committed)
    verdicts = {(r.text, r.column): _get_verdict(r) for r in _list_comparisons(retrained)}
    for result in _list_comparisons(committed):
        margin = max(result.difference.low, -result.difference.high)
        difference_tolerance = math.hypot(
            tolerances[result.better, result.column], tolerances[result.worse, result.column]
        )
        if margin > difference_tolerance:
            expected = _get_verdict(result)
            actual = verdicts.get((result.text, result.column), "missing")
            location = format_location(committed, result.better, result.column)
            problem = f"{result.text!r} was {expected}, and is now {actual}"
            log.expect(actual == expected, location, problem)


def _list_comparisons(record: Record) -> list[ClaimResult | ControlResult]:
    return [*record.claims, *record.comparisons, *record.controls]


def _get_verdict(result: ClaimResult | ControlResult) -> str:
    if isinstance(result, ClaimResult):
        # A corrected verdict changes at a larger difference than the margin from zero allows for.
        return result.verdict if result.p_value is None else result.difference.verdict
    return "passing" if result.holds else "failing"
