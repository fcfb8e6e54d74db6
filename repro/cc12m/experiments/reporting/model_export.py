"""Exports a trained model from the cache to a self-contained directory."""

import shutil
from functools import partial
from pathlib import Path

from cc12m.experiments.pipeline.model_stages import TrainingStage
from cc12m.features.image_extractor import ImageFeatureExtractor
from cc12m.files import link_or_copy


def export_model(
    stage: TrainingStage, extractor: ImageFeatureExtractor, output_directory: Path
) -> None:
    """Save a trained model so that it loads on any machine.

    Args:
        stage: A finished training stage.
        extractor: The pretrained vision models. Those loaded from a local directory, and not from
            the Hugging Face Hub, are included in the export.
        output_directory: The model directory to write, which must be new.
    """
    stage.load_model().save(output_directory)
    for role, pretrained in extractor.models.items():
        if Path(pretrained.name).is_dir():
            # All rows hard-link to one cached copy, so edits to the user's files cannot reach them.
            cached_directory = stage.cache.build_stage(
                "pretrained",
                1,
                [str(pretrained.directory.resolve()), pretrained.revision],
                partial(_copy_model_files, pretrained.directory),
            )
            shutil.copytree(cached_directory, output_directory / role, copy_function=link_or_copy)


def _copy_model_files(source_directory: Path, destination_directory: Path) -> None:
    for pattern in ("*config.json", "model*.safetensors*"):
        for path in source_directory.glob(pattern):
            shutil.copy2(path, destination_directory)
