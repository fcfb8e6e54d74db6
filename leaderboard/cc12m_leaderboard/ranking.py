"""Ranks rows by significance tests. Rows that do not differ significantly share a rank range."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from cc12m.metrics.bootstrap import BootstrapDistribution, average_over_seeds, resample
from cc12m.metrics.scores import FloatArray, Scores
from cc12m.results.record import ResultColumn, RowResult
from cc12m_leaderboard.discovery import RecordFile
from cc12m_leaderboard.per_image import PerImageScoresFile

ROUNDING_TOLERANCE = 0.01
"""The maximum difference between a recorded score and the mean of its rounded per-image scores."""

_MAX_PAIRED_ROWS = 1500  # Our choice: testing all pairs of this many rows takes a few seconds.
_TAIL_PROBABILITY = 0.025  # One tail of a 95% interval.
_MAX_LISTED_TIES = 8

_Rows = Sequence[tuple[RecordFile, RowResult]]


@dataclass(frozen=True)
class RankRange:
    """The 1-based ranks that are consistent with a row's significance tests."""

    best: int
    """1 plus the number of significantly better rows."""
    worst: int
    """The row count minus the number of significantly worse rows."""
    tied_indices: Sequence[int]
    """The indices of up to `_MAX_LISTED_TIES` rows that do not differ significantly from it."""

    def __str__(self) -> str:
        return f"{self.best}–{self.worst}" if self.best < self.worst else f"{self.best}"


@dataclass(frozen=True)
class Ranking:
    """The result of `rank_rows`."""

    ranks: list[RankRange]
    """One range per row, in input order."""
    is_paired: bool
    """True if a paired bootstrap test was used, False if only the intervals were compared."""


def rank_rows(rows: _Rows, column: ResultColumn) -> Ranking:
    """Rank `rows` by their scores in `column`.

    Uses a paired bootstrap test if all rows have per-image scores for the same images. Otherwise,
    or above `_MAX_PAIRED_ROWS` rows, two rows differ only if their intervals do not overlap.

    Raises:
        DataError: If a per-image scores file is invalid or outside its record's directory.
    """
    distributions = _bootstrap_rows(rows, column) if 1 < len(rows) <= _MAX_PAIRED_ROWS else None
    # is_better[i, j] is true if row i is significantly better than row j.
    if distributions is None:
        is_better = _compare_intervals(rows, column)
    else:
        is_better = _compare_replicates(distributions)
    is_tied = ~(is_better | is_better.T | np.eye(len(rows), dtype=bool))
    better_counts, worse_counts = is_better.sum(axis=0), is_better.sum(axis=1)
    ranks = [
        RankRange(
            best=1 + int(better_counts[index]),
            worst=len(rows) - int(worse_counts[index]),
            tied_indices=np.flatnonzero(is_tied[index])[:_MAX_LISTED_TIES].tolist(),
        )
        for index in range(len(rows))
    ]
    return Ranking(ranks, is_paired=distributions is not None)


def _compare_intervals(rows: _Rows, column: ResultColumn) -> NDArray[np.bool_]:
    estimates = [row.metrics[column.name] for _, row in rows]
    lows = np.array([estimate.low for estimate in estimates])
    highs = np.array([estimate.high for estimate in estimates])
    return lows[:, None] > highs


def _compare_replicates(distributions: Sequence[BootstrapDistribution]) -> NDArray[np.bool_]:
    """Row i is better than row j if score_i <= score_j in at most 2.5% of the replicates."""
    replicates = np.array([distribution.replicates for distribution in distributions], np.float32)
    max_count = _TAIL_PROBABILITY * replicates.shape[1]
    return np.array(
        [(row <= replicates).sum(axis=1, dtype=np.uint16) <= max_count for row in replicates]
    )


def _bootstrap_rows(rows: _Rows, column: ResultColumn) -> list[BootstrapDistribution] | None:
    """Bootstrap each row with the same resampled image indices as the record's claims.

    Returns None if any row lacks matching per-image scores.
    """
    scores_by_row: list[list[Scores]] = []  # [row][seed]
    image_ids: list[str] = []  # In the order of the first record.
    loaded_record_file = None
    for record_file, row in rows:
        if record_file is not loaded_record_file:
            if not record_file.resolve_path(record_file.record.per_image_scores).is_file():
                return None
            scores_file = PerImageScoresFile.load(record_file)
            loaded_record_file = record_file
            image_ids = image_ids or list(dict.fromkeys(map(str, scores_file.image_ids)))
        seed_scores = _align_row_scores(scores_file, row.name, column.metric, image_ids)
        if seed_scores is None:
            return None
        # The mean differs from the recorded score for BLEU, which is not a mean over images, and
        # for a scores file that a different run wrote.
        mean = np.mean([scores.value for scores in seed_scores])
        if abs(mean - row.metrics[column.name].value) > ROUNDING_TOLERANCE:
            return None
        scores_by_row.append(seed_scores)
    all_scores = {str(index): scores for index, scores in enumerate(chain(*scores_by_row))}
    distributions = iter(resample(all_scores).values())
    return [
        average_over_seeds(list(islice(distributions, len(seed_scores))))
        for seed_scores in scores_by_row
    ]


def _align_row_scores(
    scores_file: PerImageScoresFile, row_name: str, metric: str, image_ids: Sequence[str]
) -> list[Scores] | None:
    """Return each seed's scores in the order of `image_ids`. None if the file does not match."""
    index_by_id = {str(image_id): index for index, image_id in enumerate(scores_file.image_ids)}
    seed_values = scores_file.rows.get(row_name, {}).get(metric, [])
    if not seed_values or not image_ids or index_by_id.keys() != set(image_ids):
        return None
    weights = np.array(scores_file.texts or [1] * len(scores_file.image_ids))
    if any(length != len(image_ids) for length in (len(weights), *map(len, seed_values))):
        return None
    indices = [index_by_id[image_id] for image_id in image_ids]
    return [_build_weighted_scores(np.array(values), weights)[indices] for values in seed_values]


def _build_weighted_scores(per_image: FloatArray, weights: NDArray[np.int64]) -> Scores:
    scores = Scores.from_per_image(per_image, "")
    return replace(scores, statistics=scores.statistics * weights[:, None])
