"""Caption metrics that agree with pycocoevalcap and need neither Java nor torch."""

from cc12m.metrics.captions import tokenize
from cc12m.metrics.frequencies import DocumentFrequencies
from cc12m.metrics.messages import ScoringWarning
from cc12m.metrics.reward import CiderReward
from cc12m.metrics.scorer import METRICS, Scorer
from cc12m.metrics.scores import Scores, ScoresByMetric

__all__ = [
    "METRICS",
    "CiderReward",
    "DocumentFrequencies",
    "Scorer",
    "Scores",
    "ScoresByMetric",
    "ScoringWarning",
    "tokenize",
]
