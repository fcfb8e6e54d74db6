"""Image and text embeddings from a trained dual encoder."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from cc12m.evaluation.trained_model import ModelConfig, TrainedModel
from cc12m.features.prefetch import iter_batches
from cc12m.features.regions_and_tags import NamedArrays
from cc12m.models.dual_encoder import DualEncoder
from cc12m.models.encoders import BOUNDARY_TOKEN_ID, NO_REGIONS_OR_TAGS

TEXT_BATCH_SIZE = 1024


class MatchingModel(TrainedModel[DualEncoder]):
    """A trained dual encoder. Create one with `MatchingModel.load(directory)`.

    Every `embed_` method returns L2-normalised float32 embeddings, `[inputs, width]`.
    """

    OBJECTIVE = "matching"

    @staticmethod
    def _build_network(config: ModelConfig) -> DualEncoder:
        return DualEncoder(config.architecture, config.dimensions)

    def embed_images(
        self, contents: Iterable[bytes], sample_names: Sequence[str] | None = None
    ) -> NDArray[np.float32]:
        """Embed encoded images.

        Args:
            contents: The bytes of each image file.
            sample_names: Identifies each image in error messages. The default is its index.

        Raises:
            CorruptImageError: An image cannot be decoded.
            UserError: The model was trained on bottom-up regions, or decoding an image raised an
                unexpected exception.
        """
        extractor = self.feature_extractor
        features, regions_and_tags = extractor.extract_from_bytes(contents, sample_names)
        return self.embed_features(features, regions_and_tags)

    def embed_features(
        self, features: NDArray[np.float16], regions_and_tags: NamedArrays = NO_REGIONS_OR_TAGS
    ) -> NDArray[np.float32]:
        """Embed images from their backbone features, `[images, tokens, width]`."""
        batches = self._iter_device_batches(features, regions_and_tags)
        return self._collect_embeddings(self.network.embed_images(*batch) for batch in batches)

    def embed_texts(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Embed texts, each truncated to the model's `max_tokens`. A `str` is one text."""
        if isinstance(texts, str):
            texts = [texts]
        batches = iter_batches(texts, TEXT_BATCH_SIZE)
        return self._collect_embeddings(map(self._embed_text_batch, batches))

    def count_truncated(self, texts: Sequence[str]) -> int:
        """Return the number of `texts` that `embed_texts` would truncate."""
        max_tokens = self.config.dimensions.max_tokens  # Includes the leading boundary token.
        return sum(len(token_ids) >= max_tokens for token_ids in self.vocabulary.encode(texts))

    def _embed_text_batch(self, texts: list[str]) -> torch.Tensor:
        max_tokens = self.config.dimensions.max_tokens
        sequences = [
            [BOUNDARY_TOKEN_ID, *token_ids[: max_tokens - 1]]
            for token_ids in self.vocabulary.encode(texts)
        ]
        lengths = np.fromiter(map(len, sequences), np.int64)
        return self.network.embed_texts(self.runtime.to_device(np.concatenate(sequences)), lengths)

    def _collect_embeddings(self, batches: Iterable[torch.Tensor]) -> NDArray[np.float32]:
        """Concatenate `batches`, which must be lazy so that they run in inference mode."""
        with torch.inference_mode(), self.runtime.autocast():
            arrays = [batch.cpu().numpy() for batch in batches]
        if not arrays:
            return np.empty((0, self.config.architecture.width), np.float32)
        return np.concatenate(arrays, dtype=np.float32)
