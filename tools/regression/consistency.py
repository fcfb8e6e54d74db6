"""Checks that a record is internally consistent, which detects manual edits. Needs no dataset."""

from statistics import fmean

import numpy as np

from cc12m.metrics.bootstrap import BootstrapDistribution, average_over_seeds, resample
from cc12m.metrics.scores import Scores
from cc12m.results.record import SIGNIFICANCE_LEVEL, Record
from cc12m_leaderboard.boards import get_primary_column
from cc12m_leaderboard.discovery import RecordFile
from cc12m_leaderboard.per_image import PerImageScoresFile
from cc12m_leaderboard.ranking import ROUNDING_TOLERANCE
from regression.check_log import CheckLog, format_location


def check_consistency(record_file: RecordFile, log: CheckLog) -> None:
    """Recompute the scores, intervals and verdicts from the per-seed and per-image scores."""
    record = record_file.record
    distributions = _bootstrap_per_image_scores(record_file)
    for row in (*record.rows, *record.control_rows):
        for column, estimate in row.metrics.items():
            location = format_location(record, row.name, column)
            if row.runs:
                mean = fmean(run.metrics[column] for run in row.runs)
                log.expect_close(location, "mean over seeds", mean, estimate.value)
            if distribution := distributions.get((row.name, column)):
                log.expect_same_estimate(
                    location, "recomputed", distribution.estimate, estimate, ROUNDING_TOLERANCE
                )
    for comparison in (*record.claims, *record.comparisons, *record.controls):
        difference = (
            distributions[comparison.better, comparison.column]
            - distributions[comparison.worse, comparison.column]
        )
        log.expect_same_estimate(
            format_location(record, comparison.better, comparison.column),
            f"difference from {comparison.worse!r} has",
            difference.estimate,
            comparison.difference,
            ROUNDING_TOLERANCE,
        )
    for claim in (*record.claims, *record.comparisons):
        location = format_location(record, claim.better, claim.column)
        problem = f"the interval of {claim.text!r} does not make it {claim.verdict}"
        is_significant = claim.p_value is None or claim.p_value <= SIGNIFICANCE_LEVEL
        expected_verdict = claim.difference.verdict if is_significant else "unresolved"
        log.expect(claim.verdict == expected_verdict, location, problem)
    for control in record.controls:
        location = format_location(record, control.better, control.column)
        log.expect(control.holds, location, f"the control {control.text!r} fails")
    _check_pair_counts(record, log)


def _check_pair_counts(record: Record, log: CheckLog) -> None:
    """Expect an ablation's pair counts to equal those of the training sets of its rows."""
    caption_counts = {dataset.name: dataset.captions for dataset in record.provenance.data}
    for effect in record.rule_effects:
        for row, count in ((effect.row, effect.pairs), (effect.baseline, effect.baseline_pairs)):
            if row in caption_counts:
                location = format_location(record, row, "pairs")
                log.expect_close(location, "training set", caption_counts[row], count)


def _bootstrap_per_image_scores(
    record_file: RecordFile,
) -> dict[tuple[str, str], BootstrapDistribution]:
    """Return a distribution per `(row, column)` of the primary metric, which all claims use."""
    scores_file = PerImageScoresFile.load(record_file)
    metric = get_primary_column(record_file.record).metric
    distributions = {}
    for column in record_file.record.columns:
        set_scores = scores_file.other_sets[column.other_set] if column.other_set else scores_file
        if column.metric == metric and (image_indices := set_scores.columns.get(column.name)):
            for row, row_scores in set_scores.rows.items():
                scores_by_seed = {
                    str(seed): Scores.from_per_image(np.array(values)[image_indices], "")
                    for seed, values in enumerate(row_scores[metric])
                }
                seed_distributions = list(resample(scores_by_seed).values())
                distributions[row, column.name] = average_over_seeds(seed_distributions)
    return distributions
