"""Compute BLEU from the n-gram counts that csrc/metrics/bleu.hpp describes."""

import numpy as np

from cc12m.metrics.scores import POINTS_SCALE, FloatArray

# pycocoevalcap adds these to every ratio instead of smoothing.
_NUMERATOR_EPSILON = 1e-15
_DENOMINATOR_EPSILON = 1e-9


def compute_bleu(statistics: FloatArray) -> FloatArray:
    """Return BLEU-n in points, with shape `[...]`.

    Args:
        statistics: `[..., 2 + 2 * n]`. The prediction length and the reference length, followed
            by the matched and the total n-gram count of each order.
    """
    numerators, denominators = statistics[..., 0::2], statistics[..., 1::2]
    ratios = (numerators + _NUMERATOR_EPSILON) / (denominators + _DENOMINATOR_EPSILON)
    length_ratio, precisions = ratios[..., 0], ratios[..., 1:]
    with np.errstate(under="ignore"):
        brevity_penalty = np.exp(np.minimum(0, 1 - 1 / length_ratio))
        scores: FloatArray = (
            POINTS_SCALE * brevity_penalty * precisions.prod(-1) ** (1 / precisions.shape[-1])
        )
    return scores
