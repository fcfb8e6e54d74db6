"""The base class of trained models, and the model directory format."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar

import numpy as np
import safetensors.torch
from numpy.typing import NDArray
from pydantic import model_validator
from torch import Tensor

from cc12m.config import Settings
from cc12m.errors import DataError, UserError
from cc12m.features.image_extractor import ImageFeatureExtractor
from cc12m.features.regions_and_tags import NamedArrays
from cc12m.features.tokenizer import Vocabulary
from cc12m.files import compute_digest, read_json, write_bytes, write_json
from cc12m.models.backbone import ImageInput
from cc12m.models.beam_search import Decoding
from cc12m.models.encoders import Dimensions, RegionAndTagTensors, VisionLanguageModel
from cc12m.models.runtime import Runtime
from cc12m.models.transformer import Architecture

Objective = Literal["captioning", "matching"]
PRETRAINED_MODEL_ROLES = ("backbone", "detector", "tagger")

_CONFIG_FILE = "config.json"
_WEIGHTS_FILE = "model.safetensors"
_BATCH_SIZES = {"cpu": 256, "cuda": 512}
_TABLES_BY_OBJECTIVE = {
    "captioning": "a captioning table, such as nocaps",
    "matching": "the flickr30k table",
}
_Network = TypeVar("_Network", bound=VisionLanguageModel)


class ModelConfig(Settings):
    """The content of a model directory's `config.json`."""

    format_version: Literal[1] = 1
    objective: Objective = "captioning"
    scale: str
    image_input: ImageInput
    backbone_revision: str
    other_revisions: dict[str, str] | None = None
    """The revisions of the detector and the tagger, by role."""
    architecture: Architecture
    dimensions: Dimensions
    decoding: Decoding | None = None

    @model_validator(mode="after")
    def _validate_decoding(self) -> Self:
        if self.objective == "captioning" and self.decoding is None:
            raise ValueError("`decoding` is required when `objective` is captioning")
        return self


@dataclass(frozen=True)
class TrainedModel(ABC, Generic[_Network]):
    """A network with the config, the tokenizer and the device that it needs for inference."""

    OBJECTIVE: ClassVar[Objective]

    config: ModelConfig
    network: _Network
    vocabulary: Vocabulary
    runtime: Runtime

    @staticmethod
    @abstractmethod
    def _build_network(config: ModelConfig) -> _Network: ...

    @classmethod
    def create_untrained(
        cls, config: ModelConfig, vocabulary: Vocabulary, runtime: Runtime
    ) -> Self:
        """Return a randomly initialised model, in eval mode on `runtime.device`."""
        network = cls._build_network(config).to(runtime.device).eval()
        return cls(config, network, vocabulary, runtime)

    @classmethod
    def load(cls, directory: Path | str, runtime: Runtime | None = None) -> Self:
        """Load a model that `cc12m reproduce` saved.

        Args:
            directory: A model directory, or a table row's directory, whose `seed-0` is loaded.
            runtime: The device and the dtype. The default is `Runtime.detect()`.

        Raises:
            DataError: The model is missing, corrupt, or was trained for another objective.
        """
        directory = _find_model_directory(Path(directory))
        hint = "Use a complete model directory from `cc12m reproduce`, or delete it to retrain"
        config = read_json(directory / _CONFIG_FILE, ModelConfig, hint)
        if config.objective != cls.OBJECTIVE:
            raise DataError(
                directory,
                f"this model was trained for {config.objective}",
                f"Use a model from {_TABLES_BY_OBJECTIVE[cls.OBJECTIVE]}",
            )
        # A pretrained model that was loaded from a local directory is bundled as a subdirectory.
        bundled_paths = {
            role: str(directory / role)
            for role in PRETRAINED_MODEL_ROLES
            if (directory / role).is_dir()
        }
        image_input = replace(config.image_input, **bundled_paths)  # type: ignore[arg-type]
        config = config.model_copy(update={"image_input": image_input})
        try:
            vocabulary = Vocabulary.load(directory)
            model = cls.create_untrained(config, vocabulary, runtime or Runtime.detect())
            model.network.load_state_dict(safetensors.torch.load_file(directory / _WEIGHTS_FILE))
        except Exception as error:  # The tokenizers library raises `Exception` itself.
            raise DataError(directory, f"the model cannot be read ({error})", hint) from error
        return model

    def save(self, directory: Path) -> None:
        """Write the config, the weights and the tokenizer to `directory`."""
        write_json(directory / _CONFIG_FILE, self.config.model_dump(exclude_none=True), indent=2)
        write_bytes(directory / _WEIGHTS_FILE, safetensors.torch.save(self.network.state_dict()))
        self.vocabulary.save(directory)

    def with_max_tokens(self, max_tokens: int) -> Self:
        """Return a model that supports at least `max_tokens`. Added positions are untrained."""
        if max_tokens <= self.config.dimensions.max_tokens:
            return self
        dimensions = replace(self.config.dimensions, max_tokens=max_tokens)
        config = self.config.model_copy(update={"dimensions": dimensions})
        extended = self.create_untrained(config, self.vocabulary, self.runtime)
        extended_state = extended.network.state_dict()
        for name, weight in self.network.state_dict().items():
            extended_state[name][tuple(slice(size) for size in weight.shape)] = weight
        return extended

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the config and the weights."""
        weights_hash = hashlib.sha256(safetensors.torch.save(self.network.state_dict()))
        return compute_digest([self.config, weights_hash.hexdigest()])

    @cached_property
    def feature_extractor(self) -> ImageFeatureExtractor:
        """The pretrained vision models, at the revisions that this model was trained with.

        Raises:
            UserError: The model was trained on regions from a bottom-up TSV.
        """
        config = self.config
        if config.image_input.bottom_up:
            raise UserError(
                "This model was trained on regions from a bottom-up TSV, which cannot be computed "
                "for a new image. Train a model with a detector, or with grid features."
            )
        revisions = {"backbone": config.backbone_revision, **(config.other_revisions or {})}
        return ImageFeatureExtractor(config.image_input, self.runtime, revisions)

    @property
    def batch_size(self) -> int:
        """Images per inference batch.

        Rounding depends on the batch, so distributed inference must split work at multiples of it.
        """
        return _BATCH_SIZES[self.runtime.device.type]

    def _iter_device_batches(
        self, features: NDArray[np.float16], regions_and_tags: NamedArrays
    ) -> Iterator[tuple[Tensor, RegionAndTagTensors]]:
        to_device = self.runtime.to_device
        for start in range(0, len(features), self.batch_size):
            rows = slice(start, start + self.batch_size)
            tensors = {name: to_device(array[rows]) for name, array in regions_and_tags.items()}
            yield to_device(features[rows]), tensors


def is_trained_model_directory(directory: Path) -> bool:
    """Return whether `directory` is a model, a row or a table from `cc12m reproduce`."""
    config_path = directory / _CONFIG_FILE
    if config_path.is_file():
        return "image_input" in read_json(config_path, dict[str, Any], "Save the model again")
    return (directory / "seed-0").is_dir() or any(directory.glob("*/seed-0"))


def _find_model_directory(directory: Path) -> Path:
    if not (directory / _CONFIG_FILE).exists() and (directory / "seed-0").is_dir():
        directory /= "seed-0"
    if not (directory / _CONFIG_FILE).exists():
        example = min(directory.glob("*/seed-0"), default="OUT/TABLE/ROW/seed-0")
        raise DataError(directory, "no model found", f"Pass a model directory, such as {example}")
    return directory
