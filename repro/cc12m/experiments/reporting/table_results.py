"""Scores a table's finished stages, compares its rows, and writes their output files."""

from collections import Counter
from functools import cached_property
from pathlib import Path

from cc12m.data.datasets.coco import NocapsTestDataset, write_coco_predictions
from cc12m.evaluation.concept_recall import ConceptRecallScorer
from cc12m.experiments.datasets.catalog import DataSource
from cc12m.experiments.pipeline.model_stages import CaptioningStage
from cc12m.experiments.pipeline.plan import TablePlan
from cc12m.experiments.reporting.evaluators import (
    CaptionEvaluator,
    EvaluationResult,
    Evaluator,
    RetrievalEvaluator,
)
from cc12m.experiments.reporting.model_export import export_model
from cc12m.experiments.table import Claim, RowSpec
from cc12m.files import slugify, write_json
from cc12m.metrics.bootstrap import BootstrapDistribution, average_over_seeds
from cc12m.results.record import CaptionFiles, ConceptBand, RowComparison, RowResult, SeedResult

_TrialResults = dict[DataSource, EvaluationResult]


class TableResults:
    """The scores of one table. They are computed on first use.

    Create it before `plan.stages` run, so that an evaluation set that cannot be scored raises
    `UserError` before training. Use its methods only after the stages have finished.

    Attributes:
        plan: The table and its stages.
        columns: The table's columns by name, except those that have no usable image.
    """

    def __init__(self, plan: TablePlan) -> None:
        self.plan = plan
        self._table = table = plan.table
        evaluator_class = RetrievalEvaluator if table.objective == "matching" else CaptionEvaluator
        self._evaluators: dict[DataSource, Evaluator] = {
            source: evaluator_class(table, source, plan.data.features.get_store(source))
            for source in table.evaluation_sets
        }
        scored_columns = {
            name: column
            for evaluator in self._evaluators.values()
            for name, column in evaluator.columns.items()
        }
        self.columns = {
            name: scored_columns[name] for name in table.columns if name in scored_columns
        }

    @property
    def metric_signatures(self) -> dict[str, str]:
        """The signature of each metric on the primary evaluation set, by metric name."""
        result = self._first_trial_results[self._table.primary_evaluation_set]
        return {metric: scores.signature for metric, scores in result.metric_scores.items()}

    @cached_property
    def concept_scorer(self) -> ConceptRecallScorer:
        """The scorer for the table's `concept_recall_set`, which must not be None."""
        assert self._table.concept_recall_set
        return self.plan.data.build_concept_scorer(self._table.concept_recall_set)

    def count_truncated_references(self, source: DataSource) -> int:
        """Count the texts of evaluation set `source` that a dual encoder truncated, or return 0."""
        if self._table.objective != "matching":
            return 0
        return self._first_trial_results[source].truncated_count

    def get_predictions(self, row: RowSpec, source: DataSource) -> list[list[str]]:
        """Return a captioner's predictions on `source`, indexed by seed and then by image."""
        return [results[source].predictions or [] for results in self._results[row.name]]

    def compare_rows(self, claim: Claim) -> RowComparison:
        """Compute the paired difference between the two rows of `claim`, with its interval."""
        return RowComparison(
            text=claim.text,
            better=claim.better.name,
            worse=claim.worse.name,
            column=claim.column,
            difference=self.compute_difference(claim).estimate,
        )

    def compute_difference(self, claim: Claim) -> BootstrapDistribution:
        """Return the distribution of the score of `claim.better` minus that of `claim.worse`."""
        better = self._compute_distribution(claim.better, claim.column)
        return better - self._compute_distribution(claim.worse, claim.column)

    def write_row(self, row: RowSpec, output_directory: Path) -> RowResult:
        """Export the row's model for every seed, and write the predictions of seed 0.

        Returns:
            The row's entry in the record. Its paths are relative to `output_directory`.
        """
        row_directory = f"{self._table.name}/{slugify(row.name)}"
        extractor = self.plan.data.features.extractor
        seed_results = []
        for seed, trial in enumerate(self.plan.trials[row.name]):
            model_path = f"{row_directory}/seed-{seed}"
            export_model(trial.training_stage, extractor, output_directory / model_path)
            metrics = {
                column: distribution.value
                for result in self._results[row.name][seed].values()
                for column, distribution in result.column_distributions.items()
            }
            summaries = trial.training_stage.load_summaries()
            seed_results.append(
                SeedResult(seed=seed, model=model_path, stages=summaries, metrics=metrics)
            )
        row_result = RowResult(
            name=row.name,
            metrics={name: self._compute_distribution(row, name).estimate for name in self.columns},
            runs=seed_results,
            concepts=self._compute_concept_recall(row),
        )
        for source, result in self._results[row.name][0].items():
            if result.predictions is None:
                continue
            files = CaptionFiles(
                predictions=self._build_path(row_directory, "predictions", source),
                references=self._build_path(self._table.name, "references", source),
            )
            write_coco_predictions(
                output_directory / files.predictions,
                self._evaluators[source].image_ids,
                result.predictions,
            )
            row_result.truncated_predictions += result.truncated_count
            if source is self._table.primary_evaluation_set:
                row_result.predictions = files.predictions
                row_result.references = files.references
            else:
                row_result.other_sets[source.name] = files
        row_result.submission = self._write_submission(row, output_directory, row_directory)
        return row_result

    def write_references(self, output_directory: Path) -> None:
        """Write a COCO captions file for each evaluation set to `output_directory/TABLE`."""
        for source, evaluator in self._evaluators.items():
            relative_path = self._build_path(self._table.name, "references", source)
            evaluator.write_references(output_directory / relative_path)

    def write_per_image_scores(self, path: Path) -> None:
        """Write the per-image scores of every row, metric and seed to the JSON file `path`."""
        primary_set, *other_sets = self._evaluators
        content = self._collect_per_image_scores(primary_set)
        if other_sets:
            content["other_sets"] = {
                source.name: self._collect_per_image_scores(source) for source in other_sets
            }
        write_json(path, content)

    @cached_property
    def _results(self) -> dict[str, list[_TrialResults]]:
        """The results, indexed by row name, then by seed, then by evaluation set."""
        return {
            row_name: [
                {
                    source: evaluator.evaluate(trial.inference_stages[source])
                    for source, evaluator in self._evaluators.items()
                }
                for trial in trials
            ]
            for row_name, trials in self.plan.trials.items()
        }

    @property
    def _first_trial_results(self) -> _TrialResults:
        return self._results[self._table.rows[0].name][0]

    def _compute_distribution(self, row: RowSpec, column: str) -> BootstrapDistribution:
        """Return the bootstrap distribution of one cell, over images and seeds."""
        source = self._table.get_evaluation_set(column)
        return average_over_seeds(
            [results[source].column_distributions[column] for results in self._results[row.name]]
        )

    def _compute_concept_recall(self, row: RowSpec) -> list[ConceptBand]:
        source = self._table.concept_recall_set
        if not source or row not in self._table.rows:
            return []
        pretraining_counts: Counter[str] = Counter()
        for corpus in row.pretrain:
            pretraining_counts += self.plan.data.count_concepts(self.concept_scorer, corpus)
        predictions = self.get_predictions(row, source)
        return self.concept_scorer.compute_recall(predictions, pretraining_counts)

    def _write_submission(
        self, row: RowSpec, output_directory: Path, row_directory: str
    ) -> str | None:
        """Write the test server's submission file, if any, and return its relative path."""
        source = self._table.submission_set
        if source is None:
            return None
        stage = self.plan.trials[row.name][0].inference_stages.get(source)
        if not isinstance(stage, CaptioningStage):
            return None
        relative_path = f"{row_directory}/submission.json"
        store = self.plan.data.features.get_store(source)
        image_ids = [image_id for image_id, _ in store.iter_samples()]
        captions, _ = stage.load_captions()
        captions_by_id = dict(zip(image_ids, captions, strict=True))
        assert isinstance(source.dataset, NocapsTestDataset)
        source.dataset.write_submission(output_directory / relative_path, captions_by_id)
        return relative_path

    def _build_path(self, directory: str, stem: str, source: DataSource) -> str:
        """Build a JSON file's relative path. Secondary evaluation sets add their name to `stem`."""
        if source is self._table.primary_evaluation_set:
            return f"{directory}/{stem}.json"
        return f"{directory}/{stem}-{slugify(source.name)}.json"

    def _collect_per_image_scores(self, source: DataSource) -> dict[str, object]:
        rows = {}
        for row_name, trial_results in self._results.items():
            scores_by_seed = [results[source].metric_scores for results in trial_results]
            rows[row_name] = {
                metric: [scores[metric].per_image.tolist() for scores in scores_by_seed]
                for metric in scores_by_seed[0]
            }
        return self._evaluators[source].describe_images() | {"rows": rows}
