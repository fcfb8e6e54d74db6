"""Caption generation with a trained model."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cc12m.evaluation.generation.file_captioner import FileCaption, UnreadableFile
from cc12m.evaluation.trained_model import ModelConfig, TrainedModel
from cc12m.features.regions_and_tags import NamedArrays
from cc12m.models.beam_search import beam_search
from cc12m.models.captioner import Captioner
from cc12m.models.encoders import NO_REGIONS_OR_TAGS
from cc12m.progress import track_progress


class CaptionResult(NamedTuple):
    """One image file's result. If it is unreadable, `caption` is None and `problem` says why."""

    path: Path
    caption: str | None
    problem: str | None = None


class CaptionModel(TrainedModel[Captioner]):
    """A trained captioner. Create one with `CaptionModel.load(directory)`."""

    OBJECTIVE = "captioning"

    @staticmethod
    def _build_network(config: ModelConfig) -> Captioner:
        return Captioner(config.architecture, config.dimensions)

    def caption_files(self, paths: Iterable[Path | str] | Path | str) -> Iterator[CaptionResult]:
        """Caption one image file or several.

        Yields:
            One result per file. Captions are in input order. Within each batch, the results for
            unreadable files come first.

        Raises:
            UserError: The model was trained on bottom-up regions, or decoding an image raised an
                unexpected exception.
        """
        if isinstance(paths, Path | str):
            paths = [paths]
        for result in self.generate_captions(map(Path, paths)):
            if isinstance(result, UnreadableFile):
                yield CaptionResult(result.path, caption=None, problem=result.problem)
            else:
                yield CaptionResult(result.path, result.text)

    def generate_captions(self, paths: Iterable[Path]) -> Iterator[FileCaption | UnreadableFile]:
        """Caption image files as `caption_files` does, and report which captions are truncated."""
        for batch in self.feature_extractor.extract_features(paths):
            for path, message in batch.errors.items():
                yield UnreadableFile(path, message)
            sequences = list(self._generate_tokens(batch.features, batch.regions_and_tags))
            texts = self.vocabulary.decode(sequences)
            yield from map(FileCaption, batch.paths, texts, map(self._is_truncated, sequences))

    def caption(
        self,
        features: NDArray[np.float16],
        label: str = "Captioning",
        regions_and_tags: NamedArrays = NO_REGIONS_OR_TAGS,
    ) -> list[str]:
        """Return one caption per image, from precomputed features.

        Args:
            features: Backbone features, `[images, tokens, width]`.
            label: The description of the progress bar.
            regions_and_tags: Detector and tagger outputs, if the model uses them.
        """
        sequences = []
        with track_progress(label, len(features)) as advance:
            for token_ids in self._generate_tokens(features, regions_and_tags):
                sequences.append(token_ids)
                advance(1)
        return self.vocabulary.decode(sequences)

    def caption_and_count_truncated(
        self, features: NDArray[np.float16], regions_and_tags: NamedArrays
    ) -> tuple[list[str], int]:
        """Return the captions, as `caption` does, and how many of them reached `max_tokens`."""
        sequences = list(self._generate_tokens(features, regions_and_tags))
        return self.vocabulary.decode(sequences), sum(map(self._is_truncated, sequences))

    def _is_truncated(self, token_ids: list[int]) -> bool:
        assert self.config.decoding is not None
        max_tokens = min(self.config.decoding.max_tokens, self.config.dimensions.max_tokens)
        return len(token_ids) == max_tokens

    def _generate_tokens(
        self, features: NDArray[np.float16], regions_and_tags: NamedArrays
    ) -> Iterator[list[int]]:
        decoding = self.config.decoding
        assert decoding is not None
        batches = self._iter_device_batches(features, regions_and_tags)
        for batch_features, batch_regions_and_tags in batches:
            with self.runtime.autocast():
                sequences = beam_search(
                    self.network, batch_features, decoding, batch_regions_and_tags
                )
            yield from sequences
