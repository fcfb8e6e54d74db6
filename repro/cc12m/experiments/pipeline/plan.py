"""Translates a table's definition into training and inference stages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from cc12m.errors import UserError
from cc12m.evaluation.trained_model import ModelConfig
from cc12m.experiments.datasets.catalog import DataSource
from cc12m.experiments.pipeline.data_stages import DataStages
from cc12m.experiments.pipeline.distributed_stage import DistributedStage
from cc12m.experiments.pipeline.model_stages import (
    AdaptiveFinetuningStage,
    CaptioningStage,
    EmbeddingStage,
    InferenceStage,
    TrainingStage,
)
from cc12m.experiments.table import RowSpec, TableSpec
from cc12m.features.regions_and_tags import load_regions_and_tags
from cc12m.models.encoders import Dimensions
from cc12m.models.pretrained.detector_and_tagger import REGION_COUNT, TAG_COUNT, Tagger
from cc12m.models.ranks import Ranks
from cc12m.training.execution import Execution
from cc12m.training.schedule import Schedule


@dataclass(frozen=True)
class Trial:
    """One seed of one row: its last training stage, and an inference stage for each dataset."""

    training_stage: TrainingStage
    inference_stages: dict[DataSource, InferenceStage]


class TablePlan:
    """The stages that one table needs. Planning prepares the data, but trains no model.

    `trials` is the only list of a table's work. The scheduler runs `stages`, which is derived from
    it, and `TableResults` reads the outputs of the same stage objects.

    Args:
        table: The table's definition.
        seed_count: The number of trials for each row.
        data: Prepares the training sets and the features.
        ranks: The processes that run the stages.
        execution: Training options that are not part of any cache key.
    """

    def __init__(
        self,
        table: TableSpec,
        seed_count: int,
        data: DataStages,
        ranks: Ranks,
        execution: Execution,
    ) -> None:
        self.table = table
        self.seed_count = seed_count
        self.data = data
        self._ranks = ranks
        self._execution = execution
        self._is_matching = table.objective == "matching"
        self._model_settings = data.scale.matching if self._is_matching else data.scale

    @cached_property
    def trials(self) -> dict[str, list[Trial]]:
        """The trials, indexed by row name and then by seed."""
        return {
            row.name: [self._plan_trial(row, seed) for seed in range(self.seed_count)]
            for row in self.table.all_rows
        }

    @cached_property
    def stages(self) -> list[DistributedStage]:
        """The distinct stages in dependency order: pre-training, fine-tuning, then inference.

        This order also starts the longest stages first.
        """
        trials = [trial for row_trials in self.trials.values() for trial in row_trials]
        final_stages = [trial.training_stage for trial in trials]
        initial_stages = [stage.dependency or stage for stage in final_stages]
        inference_stages = [stage for trial in trials for stage in trial.inference_stages.values()]
        return list(dict.fromkeys([*initial_stages, *final_stages, *inference_stages]))

    def _plan_trial(self, row: RowSpec, seed: int) -> Trial:
        training_stage = self._plan_training(row, seed)
        sources = list(self.table.evaluation_sets)
        if self.table.submission_set and seed == 0 and row in self.table.rows:
            sources.append(self.table.submission_set)
        inference_stages = {
            source: self._create_inference_stage(training_stage, source, row) for source in sources
        }
        return Trial(training_stage, inference_stages)

    def _plan_training(self, row: RowSpec, seed: int) -> TrainingStage:
        """Return the stage that produces the row's final model."""
        pretrain = self._model_settings.pretrain
        finetune = self.table.finetune or self._model_settings.finetune
        if row.finetune_steps:
            finetune = finetune.replace(steps=row.finetune_steps)
        finetuning_sets = [row.finetune] if row.finetune else []
        if not row.pretrain:
            # This row has the same total steps as the others, all on the fine-tuning set.
            full_schedule = pretrain.replace(steps=pretrain.steps + finetune.steps)
            shorter_stage = self._create_training_stage(finetuning_sets, pretrain, seed)
            return replace(shorter_stage, schedule=full_schedule, shorter_stage=shorter_stage)
        pretraining_stage = self._create_training_stage(
            row.pretrain, pretrain, seed, shuffle_captions=row.shuffle_captions
        )
        if not finetuning_sets:
            return pretraining_stage
        return self._create_training_stage(
            finetuning_sets,
            finetune,
            seed,
            stage_class=TrainingStage if row.finetune_steps else AdaptiveFinetuningStage,
            dependency=pretraining_stage,
            label_prefix=f"Fine-tuning the model of {row.pretraining_name}",
        )

    def _create_training_stage(
        self,
        sources: Sequence[DataSource],
        schedule: Schedule,
        seed: int,
        *,
        stage_class: type[TrainingStage] = TrainingStage,
        dependency: TrainingStage | None = None,
        shuffle_captions: bool = False,
        label_prefix: str = "Training",
    ) -> TrainingStage:
        source_names = " + ".join(source.name for source in sources)
        if shuffle_captions:
            source_names = f"shuffled {source_names}"
        return stage_class(
            label=f"{label_prefix} on {source_names}, seed {seed}",
            cache=self.data.cache,
            ranks=self._ranks,
            dependency=dependency,
            training_sets=[self.data.prepare_training_set(source) for source in sources],
            config=self._model_config,
            vocabulary_directory=self.data.vocabulary_directory,
            tag_names=self._tag_names,
            max_tokens=max(self.data.get_max_tokens(source) for source in sources),
            shuffle_captions=shuffle_captions,
            schedule=schedule,
            seed=seed,
            runtime=self.data.features.runtime,
            execution=self._execution,
        )

    def _create_inference_stage(
        self, training_stage: TrainingStage, source: DataSource, row: RowSpec
    ) -> InferenceStage:
        stage_class = EmbeddingStage if self._is_matching else CaptioningStage
        label_prefix = "Embedding" if self._is_matching else "Captioning"
        return stage_class(
            label=f"{label_prefix} {source.name}, {row.name}",
            cache=self.data.cache,
            ranks=self._ranks,
            dependency=training_stage,
            store_directory=self.data.features.get_store(source).directory,
            region_and_tag_directories=self.data.features.get_region_and_tag_directories(source),
        )

    @cached_property
    def _tag_names(self) -> list[str]:
        tagger = self.data.features.extractor.auxiliary_models.get("tagger")
        return tagger.class_names if isinstance(tagger, Tagger) else []

    @cached_property
    def _model_config(self) -> ModelConfig:
        scale, extractor = self.data.scale, self.data.features.extractor
        store = self.data.features.get_store(self.table.primary_evaluation_set)
        _, backbone_token_count, feature_width = store.features.shape
        region_width = self._get_region_width()
        # Regions replace the backbone's grid tokens, and its one global token remains.
        image_token_count = 1 + REGION_COUNT if region_width else backbone_token_count
        if self._tag_names:
            image_token_count += TAG_COUNT
        dimensions = Dimensions(
            image_tokens=image_token_count,
            feature_width=feature_width,
            vocabulary=len(self.data.vocabulary),
            # Every dual encoder is evaluated on narratives, even if it never trained on any.
            max_tokens=scale.narratives.max_tokens if self._is_matching else scale.max_tokens,
            region_width=region_width,
            tag_classes=len(self._tag_names) or None,
        )
        revisions = {role: model.revision for role, model in extractor.auxiliary_models.items()}
        return ModelConfig(
            objective=self.table.objective,
            scale=scale.name,
            image_input=scale.image_input,
            backbone_revision=extractor.backbone.revision,
            other_revisions=revisions or None,
            architecture=self._model_settings.architecture,
            dimensions=dimensions,
            decoding=None if self._is_matching else (self.table.decoding or scale.decoding),
        )

    def _get_region_width(self) -> int | None:
        """Return the region feature width that all datasets share, or None without regions."""
        widths = {}
        for source in self.table.sources:
            directories = self.data.features.get_region_and_tag_directories(source)
            arrays = load_regions_and_tags(*directories)
            if "regions" in arrays:
                widths[source.name] = arrays["regions"].shape[2]
        if len(set(widths.values())) > 1:
            raise UserError(
                f"The datasets have different region feature widths: {widths}. "
                "Extract all regions with the same model."
            )
        return next(iter(widths.values()), None)
