"""pycocoevalcap's scorer classes.

Every `compute_score` takes two dicts from image id to a list of tokenised captions: `gts` has the
references, and `res` has one prediction per image. Per-image scores are in the order of `gts`. It
raises `UserError` if the ids do not match or a caption is invalid.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cc12m.errors import UserError
from cc12m.metrics import DocumentFrequencies, Scorer, Scores
from cc12m.metrics.align import AlignedCaptions, align
from cc12m.metrics.messages import describe_value, emit_scoring_warning
from cc12m.metrics.scorer import BLEU_METRICS, CIDER_SIGMA
from cc12m.metrics.scores import POINTS_SCALE, FloatArray
from cc12m.metrics.spice import SpiceBreakdown, SpiceUnavailableError, compute_breakdowns

CaptionsById = Mapping[Any, Sequence[str]]

_SPICE_CATEGORIES = ("All", "Object", "Relation", "Attribute", "Cardinality", "Color", "Size")
_SPICE_MEASURES = ("f", "pr", "re", "tp", "fp", "fn", "numImages")


class Bleu:
    """BLEU-1 to BLEU-`n`.

    Raises:
        UserError: If `n` is not between 1 and 4.
    """

    def __init__(self, n: int = 4) -> None:
        if not 1 <= n <= len(BLEU_METRICS):
            raise UserError(
                f"BLEU of order {n} is not supported. Pass n from 1 to {len(BLEU_METRICS)}."
            )
        self._metrics = BLEU_METRICS[:n]

    def compute_score(
        self, gts: CaptionsById, res: CaptionsById, verbose: int = 1
    ) -> tuple[list[float], list[list[float]]]:
        """Return the corpus score of each order, and the per-image scores of each order.

        `verbose` is accepted for compatibility. Nothing is printed.
        """
        results = _compute_scores(gts, res, self._metrics)
        return [value for value, _ in results], [per_image.tolist() for _, per_image in results]

    def method(self) -> str:
        """Return pycocoevalcap's name for this metric."""
        return "Bleu"


class Meteor:
    """METEOR 1.5. Its tables are not loaded until `compute_score` is called."""

    def compute_score(self, gts: CaptionsById, res: CaptionsById) -> tuple[float, list[float]]:
        """Return the corpus score and the per-image scores."""
        ((value, per_image),) = _compute_scores(gts, res, ["METEOR"])
        return value, per_image.tolist()

    def method(self) -> str:
        """Return pycocoevalcap's name for this metric."""
        return "METEOR"


class Rouge:
    """ROUGE-L."""

    def compute_score(self, gts: CaptionsById, res: CaptionsById) -> tuple[np.float64, FloatArray]:
        """Return the corpus score and the per-image scores."""
        ((value, per_image),) = _compute_scores(gts, res, ["ROUGE_L"])
        return np.float64(value), per_image

    def calc_score(self, candidate: Sequence[str], refs: Sequence[str]) -> float:
        """Score one image. `candidate` is a list of one prediction, and `refs` its references."""
        return float(self.compute_score({0: refs}, {0: candidate})[0])

    def method(self) -> str:
        """Return pycocoevalcap's name for this metric."""
        return "Rouge"


class Cider:
    """CIDEr-D.

    Args:
        test: Ignored, as in pycocoevalcap.
        refs: Ignored, as in pycocoevalcap.
        n: The highest n-gram order.
        sigma: The width of the length penalty, in words.
        frequencies: Stored document frequencies, which pycocoevalcap does not accept. By default
            they are counted on `gts`.

    Raises:
        UserError: If `n` is not 4.
    """

    def __init__(
        self,
        test: object = None,
        refs: object = None,
        n: int = 4,
        sigma: float = CIDER_SIGMA,
        *,
        frequencies: DocumentFrequencies | None = None,
    ) -> None:
        if n != 4:
            raise UserError(f"CIDEr of order {n} is not supported. Pass n=4.")
        self._sigma = sigma
        self._frequencies = frequencies

    def compute_score(self, gts: CaptionsById, res: CaptionsById) -> tuple[np.float64, FloatArray]:
        """Return the corpus score and the per-image scores."""
        ((value, per_image),) = _compute_scores(
            gts, res, ["CIDEr"], sigma=self._sigma, frequencies=self._frequencies
        )
        return np.float64(value), per_image

    def method(self) -> str:
        """Return pycocoevalcap's name for this metric."""
        return "CIDEr"


class Spice:
    """SPICE, which needs Java and Stanford CoreNLP."""

    def compute_score(
        self, gts: CaptionsById, res: CaptionsById
    ) -> tuple[np.float64, list[SpiceBreakdown]]:
        """Return the corpus score, and each image's scores by category.

        If SPICE cannot run, every score is NaN and one `ScoringWarning` gives the reason.
        """
        aligned = align_captions(gts, res)
        try:
            breakdowns = compute_breakdowns(aligned.references, aligned.predictions)
        except SpiceUnavailableError as error:
            emit_scoring_warning(f"{error} Its scores are NaN.")
            breakdowns = [
                {name: dict.fromkeys(_SPICE_MEASURES, math.nan) for name in _SPICE_CATEGORIES}
                for _ in aligned.ids
            ]
        return np.float64(np.mean([breakdown["All"]["f"] for breakdown in breakdowns])), breakdowns

    def method(self) -> str:
        """Return pycocoevalcap's name for this metric."""
        return "SPICE"


def align_captions(gts: CaptionsById, res: CaptionsById) -> AlignedCaptions[Any]:
    """Pair each image in `gts` with its prediction in `res`.

    Raises:
        UserError: If an argument is not a dict of lists, or the ids do not match one to one.
    """
    for name, argument in (("gts", gts), ("res", res)):
        if not isinstance(argument, Mapping):
            raise UserError(
                f"{name} is {describe_value(argument)}. "
                "Pass a dict from image id to a list of captions."
            )
    predictions = []
    for image_id, captions in res.items():
        if not isinstance(captions, (list, tuple)):
            raise UserError(
                f"The prediction for image {image_id!r} is {describe_value(captions)}. "
                "Pass a list of one caption."
            )
        predictions += [(image_id, caption) for caption in captions]
    return align(gts, predictions, subset_hint='restrict gts or params["image_id"]')


def to_pycocoevalcap_scale(scores: Scores) -> tuple[float, FloatArray]:
    """Return the corpus score and the per-image scores, divided by 100."""
    return scores.value / POINTS_SCALE, scores.per_image / POINTS_SCALE


def _compute_scores(
    gts: CaptionsById,
    res: CaptionsById,
    metrics: Sequence[str],
    *,
    sigma: float = CIDER_SIGMA,
    frequencies: DocumentFrequencies | None = None,
) -> list[tuple[float, FloatArray]]:
    aligned = align_captions(gts, res)
    scorer = Scorer(
        aligned.references, tokenized=True, frequencies=frequencies, sigma=sigma, ids=aligned.ids
    )
    return list(map(to_pycocoevalcap_scale, scorer.score(aligned.predictions, metrics).values()))
