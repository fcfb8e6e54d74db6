"""Scores a model's captions or embeddings on one evaluation set of a table."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cc12m.data.datasets.coco import write_coco_captions
from cc12m.errors import DataError
from cc12m.experiments.datasets.catalog import DataSource
from cc12m.experiments.pipeline.model_stages import CaptioningStage, EmbeddingStage, InferenceStage
from cc12m.experiments.table import TableSpec
from cc12m.features.store import FeatureStore
from cc12m.metrics import Scorer, Scores, ScoringWarning
from cc12m.metrics.bootstrap import BootstrapDistribution, resample
from cc12m.metrics.recall import recall
from cc12m.progress import print_notice
from cc12m.results.record import ResultColumn


@dataclass(frozen=True)
class EvaluationResult:
    """One model's scores on one evaluation set.

    Attributes:
        metric_scores: The per-image scores, by metric name.
        column_distributions: The bootstrap distributions, by column name.
        truncated_count: The number of texts that reached the token limit: a captioner's
            predictions, or a dual encoder's inputs.
        predictions: A captioner's caption for each image. None for a dual encoder.
    """

    metric_scores: dict[str, Scores]
    column_distributions: dict[str, BootstrapDistribution]
    truncated_count: int
    predictions: list[str] | None = None


class Evaluator(ABC):
    """Computes the columns of `table` that use the evaluation set `source`.

    Args:
        table: The table's definition.
        source: One of `table.evaluation_sets`.
        store: The features of `source`. Only the images in the store are scored.

    Attributes:
        image_ids: The ids of the scored images, in store order.
        columns: The columns that have at least one image, by name.
        column_indices: For each of `columns`, the indices in `image_ids` of the images it scores.

    Raises:
        DataError: Fewer than two images are usable.
    """

    def __init__(self, table: TableSpec, source: DataSource, store: FeatureStore) -> None:
        self._source = source
        self.image_ids, self._references = zip(*store.iter_samples(), strict=True)
        if len(self.image_ids) < 2:
            hint = "Scoring needs at least two"
            raise DataError(source.dataset.path, "only one image is usable", hint)
        self.columns: dict[str, ResultColumn] = {}
        self.column_indices: dict[str, NDArray[np.intp]] = {}
        # A column records the name of its evaluation set only if that is not the primary one.
        other_set = None if source is table.primary_evaluation_set else source.name
        for name, column in table.columns.items():
            if table.get_evaluation_set(name) is not source:
                continue
            subset = column.image_ids
            indices = np.flatnonzero(
                [subset is None or image_id in subset for image_id in self.image_ids]
            )
            if len(indices):
                self.column_indices[name] = indices
                self.columns[name] = ResultColumn(
                    name=name,
                    metric=column.metric,
                    images=len(indices),
                    other_set=other_set,
                    frequency_band=column.frequency_band,
                )

    @abstractmethod
    def evaluate(self, stage: InferenceStage) -> EvaluationResult:
        """Score the output of a finished inference stage."""

    def describe_images(self) -> dict[str, object]:
        """Return the entries of the per-image scores file that are the same for every row."""
        columns = {name: indices.tolist() for name, indices in self.column_indices.items()}
        return {"image_ids": self.image_ids, "columns": columns}

    def write_references(self, path: Path) -> None:
        """Write the scored images' references to `path`, as a COCO captions file."""
        metadata = self._source.image_metadata
        images = [{"id": image_id, **metadata.get(image_id, {})} for image_id in self.image_ids]
        write_coco_captions(path, images, self._references)

    def _bootstrap_columns(
        self, metric_scores: dict[str, Scores]
    ) -> dict[str, BootstrapDistribution]:
        # Columns with the same images are grouped, so that each group is resampled in one pass.
        groups: dict[bytes, dict[str, Scores]] = {}
        for name, indices in self.column_indices.items():
            group = groups.setdefault(indices.tobytes(), {})
            group[name] = metric_scores[self.columns[name].metric][indices]
        distributions: dict[str, BootstrapDistribution] = {}
        for group in groups.values():
            distributions.update(resample(group))
        return distributions


class CaptionEvaluator(Evaluator):
    """Scores a captioner's predictions against the references."""

    def __init__(self, table: TableSpec, source: DataSource, store: FeatureStore) -> None:
        super().__init__(table, source, store)
        self._metrics = list(dict.fromkeys(column.metric for column in self.columns.values()))
        with warnings.catch_warnings(record=True, action="always") as caught_warnings:
            self._scorer = Scorer(self._references, ids=self.image_ids)
        for warning in caught_warnings:
            print_notice(f"note: {source.name}: {warning.message}")
        # Scoring empty captions initialises each metric, so one that cannot run fails before
        # training starts.
        self._score([""] * len(self.image_ids))

    def evaluate(self, stage: InferenceStage) -> EvaluationResult:
        assert isinstance(stage, CaptioningStage)
        predictions, truncated_count = stage.load_captions()
        metric_scores = self._score(predictions)
        distributions = self._bootstrap_columns(metric_scores)
        return EvaluationResult(metric_scores, distributions, truncated_count, predictions)

    def _score(self, predictions: list[str]) -> dict[str, Scores]:
        # The scorer warns that a small set's CIDEr depends on the set, but all rows share it.
        with warnings.catch_warnings(action="ignore", category=ScoringWarning):
            return self._scorer.score(predictions, self._metrics)


class RetrievalEvaluator(Evaluator):
    """Scores a dual encoder's embeddings by retrieval recall."""

    def evaluate(self, stage: InferenceStage) -> EvaluationResult:
        assert isinstance(stage, EmbeddingStage)
        image_embeddings, text_embeddings, truncated_count = stage.load_embeddings()
        text_image_indices = np.arange(len(image_embeddings)).repeat(self._count_texts())
        metric_scores = recall(image_embeddings, text_embeddings, text_image_indices)
        distributions = self._bootstrap_columns(metric_scores)
        return EvaluationResult(metric_scores, distributions, truncated_count)

    def describe_images(self) -> dict[str, object]:
        """Add each image's text count, which is its weight in text-to-image recall."""
        return super().describe_images() | {"texts": self._count_texts()}

    def _count_texts(self) -> list[int]:
        return [len(texts) for texts in self._references]
