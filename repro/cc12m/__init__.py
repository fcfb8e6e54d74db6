"""Reproduction suite for Conceptual 12M (Changpinyo et al., CVPR 2021).

The public names are imported on first use, so that `import cc12m` does not load torch or NumPy.
docs/api.md describes them.
"""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.2.0"

__all__ = [
    "CaptionModel",
    "CiderReward",
    "ColumnNames",
    "MatchingModel",
    "Record",
    "Scorer",
    "__version__",
    "ablate",
    "compare",
    "curate",
    "describe",
    "recall",
    "reproduce",
    "score_files",
]

if TYPE_CHECKING:
    from cc12m.curation.pipeline import curate
    from cc12m.curation.statistics import describe
    from cc12m.data.column_names import ColumnNames
    from cc12m.evaluation.captioning import CaptionModel
    from cc12m.evaluation.matching import MatchingModel
    from cc12m.evaluation.scoring import score_files
    from cc12m.experiments.ablation.run import ablate
    from cc12m.experiments.compare import compare
    from cc12m.experiments.run import reproduce
    from cc12m.metrics import CiderReward, Scorer
    from cc12m.metrics.recall import recall
    from cc12m.results import Record
else:
    # Hidden from type checkers, which would otherwise accept any misspelled attribute.
    _MODULE_BY_NAME = {
        "CaptionModel": "cc12m.evaluation.captioning",
        "CiderReward": "cc12m.metrics",
        "ColumnNames": "cc12m.data.column_names",
        "MatchingModel": "cc12m.evaluation.matching",
        "Record": "cc12m.results",
        "Scorer": "cc12m.metrics",
        "ablate": "cc12m.experiments.ablation.run",
        "compare": "cc12m.experiments.compare",
        "curate": "cc12m.curation.pipeline",
        "describe": "cc12m.curation.statistics",
        "recall": "cc12m.metrics.recall",
        "reproduce": "cc12m.experiments.run",
        "score_files": "cc12m.evaluation.scoring",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'cc12m' has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULE_BY_NAME[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
