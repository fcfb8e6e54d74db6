"""The cached stages that train a model or run inference with it."""

import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cc12m.evaluation.captioning import CaptionModel
from cc12m.evaluation.matching import TEXT_BATCH_SIZE, MatchingModel
from cc12m.evaluation.trained_model import ModelConfig, TrainedModel
from cc12m.experiments.pipeline.data_stages import TrainingSet
from cc12m.experiments.pipeline.distributed_stage import DistributedStage, StageKey
from cc12m.features.loader import ImageCaptionPairs
from cc12m.features.regions_and_tags import NamedArrays, load_regions_and_tags
from cc12m.features.store import FeatureStore
from cc12m.features.tokenizer import Vocabulary
from cc12m.files import read_json, slugify, write_json
from cc12m.models.runtime import Runtime
from cc12m.results.record import TrainingSummary
from cc12m.training.execution import Execution
from cc12m.training.loop import train
from cc12m.training.schedule import Schedule

_SUMMARY_NAME = "training.json"
_JOINT_SUMMARY_NAME = "joint_training.json"  # Only some fine-tuning stages have this file.
_MODEL_CLASSES: dict[str, type[TrainedModel[Any]]] = {
    "captioning": CaptionModel,
    "matching": MatchingModel,
}


@dataclass(frozen=True, eq=False)
class TrainingStage(DistributedStage):
    """Fine-tunes the model of `dependency`, or trains a new model if that is None.

    Attributes:
        config: The model's configuration.
        vocabulary_directory: The tokenizer of a new model.
        tag_names: The tagger's class names. Empty if there is no tagger.
        training_sets: The datasets whose union is trained on.
        max_tokens: The maximum text length in `training_sets`.
        shuffle_captions: Assign the captions to the wrong images, as a control.
        schedule: The steps, batch size and optimiser settings.
        seed: Determines the initial weights, the batch order and dropout.
        runtime: The device and precision.
        execution: Options such as TensorBoard logging, which are not part of the cache key.
        shorter_stage: The same training with fewer steps, which another row may have run. If it
            stopped early, its model is copied instead of training again.
    """

    dependency: "TrainingStage | None"
    config: ModelConfig
    vocabulary_directory: Path
    tag_names: list[str]
    training_sets: list[TrainingSet]
    max_tokens: int
    shuffle_captions: bool
    schedule: Schedule
    seed: int
    runtime: Runtime
    execution: Execution
    shorter_stage: "TrainingStage | None" = None

    @property
    def key(self) -> StageKey:
        initial_model: object
        if self.dependency:
            initial_model = self.dependency.directory.name
        else:
            initial_model = self.config.model_dump(
                exclude={"objective", "decoding"}, exclude_none=True
            )
        inputs = [
            initial_model,
            [training_set.digest for training_set in self.training_sets],
            self.shuffle_captions,
            self.schedule,
            self.seed,
            [self.runtime.device.type, self.runtime.precision],
        ]
        name = "dual-encoders" if self.config.objective == "matching" else "models"
        return StageKey(name, version=1, inputs=inputs)

    def build(self, output_directory: Path, scratch_directory: Path) -> None:
        # No training step depends on `schedule.steps`. So if the shorter run stopped early, this
        # one would stop at the same step with the same weights.
        shorter = self.shorter_stage
        if shorter and self.ranks.broadcast_object(shorter._count_unused_steps() > 0):
            if self.ranks.is_main_process:
                shutil.copytree(shorter.directory, output_directory, dirs_exist_ok=True)
            return

        torch.manual_seed(self.seed)
        model = self.dependency.load_model() if self.dependency else self._create_model()
        model = model.with_max_tokens(self.max_tokens)
        summaries = self._train(model, scratch_directory)
        if self.ranks.is_main_process:
            model.save(output_directory)
            for file_name, summary in summaries.items():
                write_json(output_directory / file_name, summary)

    def load_model(self) -> TrainedModel[Any]:
        """Load the trained model with `config.decoding`, which may differ from the cached one."""
        model = _MODEL_CLASSES[self.config.objective].load(self.directory, self.runtime)
        config = model.config.model_copy(update={"decoding": self.config.decoding})
        return replace(model, config=config)

    def load_summaries(self) -> list[TrainingSummary]:
        """Load the training summaries of all dependencies and then of this stage."""
        previous_summaries = self.dependency.load_summaries() if self.dependency else []
        paths = [*self.directory.glob(_JOINT_SUMMARY_NAME), self.directory / _SUMMARY_NAME]
        hint = f"Delete {self.directory}"
        return previous_summaries + [read_json(path, TrainingSummary, hint) for path in paths]

    def _count_unused_steps(self) -> int:
        """Return the number of steps that early stopping saved, or 0 if the stage has not run."""
        if not self.directory.is_dir():
            return 0
        return self.schedule.steps - self.load_summaries()[-1].steps

    def _train(
        self, model: TrainedModel[Any], scratch_directory: Path
    ) -> dict[str, TrainingSummary]:
        """Train `model` in place, and return the summary of each phase by file name."""
        summary = self._run_phase(
            model, *self._load_splits(), self.schedule, self.label, scratch_directory
        )
        return {_SUMMARY_NAME: summary}

    def _run_phase(
        self,
        model: TrainedModel[Any],
        train_splits: list[ImageCaptionPairs],
        held_out_splits: list[ImageCaptionPairs],
        schedule: Schedule,
        label: str,
        checkpoint_directory: Path,
    ) -> TrainingSummary:
        execution = self.execution
        if execution.tensorboard:
            log_directory = execution.tensorboard / f"{slugify(label)}-{self.directory.name}"
            execution = execution.model_copy(update={"tensorboard": log_directory})
        return train(
            model.network,
            train_splits,
            held_out_splits,
            schedule,
            seed=self.seed,
            runtime=self.runtime,
            label=label,
            ranks=self.ranks,
            execution=execution,
            checkpoint_directory=checkpoint_directory,
        )

    def _load_splits(self) -> tuple[list[ImageCaptionPairs], list[ImageCaptionPairs]]:
        """Return the training split and the held-out split of each of `training_sets`."""
        splits = [training_set.load_splits() for training_set in self.training_sets]
        train_splits = [train_split for train_split, _ in splits]
        held_out_splits = [held_out_split for _, held_out_split in splits]
        if self.shuffle_captions:
            train_splits = [pairs.shuffle_captions() for pairs in train_splits]
            held_out_splits = [pairs.shuffle_captions() for pairs in held_out_splits]
        return train_splits, held_out_splits

    def _create_model(self) -> TrainedModel[Any]:
        vocabulary = Vocabulary.load(self.vocabulary_directory)
        model_class = _MODEL_CLASSES[self.config.objective]
        model = model_class.create_untrained(self.config, vocabulary, self.runtime)
        if self.tag_names:
            model.network.set_tag_token_ids(vocabulary.encode(self.tag_names))
        return model


class AdaptiveFinetuningStage(TrainingStage):
    """Fine-tunes with `schedule`, after spending any steps that pre-training left unused.

    A small corpus stops pre-training early, and `schedule` alone is then too short to learn the
    fine-tuning set. So a joint phase comes first, until the fine-tuning set's held-out loss stops
    falling. It trains on the corpus too, so that the model keeps the corpus's novel concepts.
    """

    dependency: TrainingStage

    @property
    def key(self) -> StageKey:
        key = super().key
        return key._replace(inputs=[key.inputs, "joint phase"])

    def _train(
        self, model: TrainedModel[Any], scratch_directory: Path
    ) -> dict[str, TrainingSummary]:
        summaries = {}
        pretraining = self.dependency
        if unused_steps := pretraining._count_unused_steps():
            corpus_splits, _ = pretraining._load_splits()
            finetuning_splits, held_out_splits = self._load_splits()
            summaries[_JOINT_SUMMARY_NAME] = self._run_phase(
                model,
                [*corpus_splits, *finetuning_splits],
                held_out_splits,
                pretraining.schedule.replace(steps=unused_steps),
                f"{self.label}, joint phase",
                scratch_directory / "joint",
            )
        return summaries | super()._train(model, scratch_directory)


@dataclass(frozen=True, eq=False)
class InferenceStage(DistributedStage):
    """Runs the model of `dependency` on the precomputed image features of an evaluation set."""

    dependency: TrainingStage
    store_directory: Path
    region_and_tag_directories: list[Path]

    def _build_key_inputs(self, *settings: object) -> list[object]:
        return [
            self.dependency.directory.name,
            self.store_directory.name,
            *settings,
            *(directory.name for directory in self.region_and_tag_directories),
        ]

    def _load_image_batch(self, rows: slice) -> tuple[NDArray[np.float16], NamedArrays]:
        """Load the features, and any regions and tags, of the images at `rows`."""
        arrays = load_regions_and_tags(*self.region_and_tag_directories)
        features = FeatureStore(self.store_directory).features
        return features[rows], {name: array[rows] for name, array in arrays.items()}


class CaptioningStage(InferenceStage):
    """Generates a caption for each image by beam search."""

    @property
    def key(self) -> StageKey:
        inputs = self._build_key_inputs(self.dependency.config.decoding)
        return StageKey("predictions", version=2, inputs=inputs)

    def build(self, output_directory: Path, scratch_directory: Path) -> None:
        model = self.dependency.load_model()
        assert isinstance(model, CaptionModel)
        image_count = len(FeatureStore(self.store_directory))

        def caption_batch(rows: slice) -> bytes:
            result = model.caption_and_count_truncated(*self._load_image_batch(rows))
            return json.dumps(result).encode()

        batches = self.compute_batches(
            caption_batch, image_count, model.batch_size, scratch_directory, self.label
        )
        if self.ranks.is_main_process:
            captions, truncated_count = [], 0
            for batch_captions, batch_truncated_count in map(json.loads, batches):
                captions += batch_captions
                truncated_count += batch_truncated_count
            write_json(output_directory / "captions.json", [captions, truncated_count])

    def load_captions(self) -> tuple[list[str], int]:
        """Load each image's caption, and the number of captions that reached `max_tokens`."""
        hint = f"Delete {self.directory}"
        return read_json(self.directory / "captions.json", tuple[list[str], int], hint)


class EmbeddingStage(InferenceStage):
    """Embeds each image and each reference text with a dual encoder."""

    @property
    def key(self) -> StageKey:
        return StageKey("embeddings", version=1, inputs=self._build_key_inputs())

    def build(self, output_directory: Path, scratch_directory: Path) -> None:
        model = self.dependency.load_model()
        assert isinstance(model, MatchingModel)
        store = FeatureStore(self.store_directory)
        texts = list(store.iter_captions(np.arange(len(store))))
        image_batches = self.compute_batches(
            lambda rows: model.embed_features(*self._load_image_batch(rows)).tobytes(),
            item_count=len(store),
            batch_size=model.batch_size,
            scratch_directory=scratch_directory / "images",
            label=f"{self.label}, images",
        )
        text_batches = self.compute_batches(
            lambda rows: model.embed_texts(texts[rows]).tobytes(),
            item_count=len(texts),
            batch_size=TEXT_BATCH_SIZE,
            scratch_directory=scratch_directory / "texts",
            label=f"{self.label}, texts",
        )
        if self.ranks.is_main_process:
            np.savez(
                output_directory / "embeddings.npz",
                images=np.frombuffer(b"".join(image_batches), np.float32).reshape(len(store), -1),
                texts=np.frombuffer(b"".join(text_batches), np.float32).reshape(len(texts), -1),
                truncated=model.count_truncated(texts),
            )

    def load_embeddings(self) -> tuple[NDArray[np.float32], NDArray[np.float32], int]:
        """Load the image embeddings, the text embeddings, and the number of truncated texts."""
        with np.load(self.directory / "embeddings.npz") as arrays:
            return arrays["images"], arrays["texts"], int(arrays["truncated"])
