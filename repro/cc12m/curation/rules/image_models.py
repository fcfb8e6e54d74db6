"""The image models that are used by the `unsafe_image` and `agreement` rules."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
import wordfreq
from numpy.typing import NDArray
from PIL import Image

from cc12m.cache import Cache
from cc12m.curation.nlp.lexicon import is_singular_noun
from cc12m.curation.nlp.words import BoolArray
from cc12m.curation.rules.batch import PairBatch
from cc12m.features.prefetch import iter_batches
from cc12m.models.pretrained.clip import PretrainedDualEncoder
from cc12m.models.pretrained.hub import resolve_snapshot
from cc12m.models.pretrained.loading import load_image_processor, load_pretrained_model
from cc12m.models.runtime import Runtime
from cc12m.progress import track_progress

FloatArray = NDArray[np.float32]

_PROMPT_TEMPLATE = "a photo of {}."
_IMAGE_BATCH_SIZE = 32
_LABEL_BATCH_SIZE = 32
_TIE_TOLERANCE = 1e-6  # Without it, rounding error could rank a reference label above itself.


class LabelRanker:
    """Ranks words as labels of an image, by image-text similarity in a dual encoder.

    Each word is ranked against a fixed list of frequent nouns, the reference labels. Rare and
    frequent words are therefore treated alike, and a result does not depend on the other pairs.

    Args:
        encoder: Embeds the images and the words.
        label_count: The number of reference labels.
        cache: Stores the embeddings of the reference labels.
    """

    def __init__(self, encoder: PretrainedDualEncoder, label_count: int, cache: Cache) -> None:
        self._encoder = encoder
        words = wordfreq.iter_wordlist("en")
        nouns = (word for word in words if len(word) > 2 and is_singular_noun(word))
        labels = list(itertools.islice(nouns, label_count))

        def save_embeddings(directory: Path) -> None:
            embeddings = []
            description = f"Embedding labels with {encoder.name}, once per cache"
            with track_progress(description, len(labels)) as advance:
                for words in iter_batches(labels, _LABEL_BATCH_SIZE):
                    embeddings.append(self._embed_words(words))
                    advance(len(words))
            np.save(directory / "labels.npy", np.concatenate(embeddings))

        cache_inputs = [encoder.name, encoder.revision, _PROMPT_TEMPLATE, labels]
        directory = cache.build_stage(
            "labels", version=1, inputs=cache_inputs, build=save_embeddings
        )
        self._reference_embeddings: FloatArray = np.load(directory / "labels.npy")
        self._word_embeddings = dict(zip(labels, self._reference_embeddings, strict=True))

    def has_top_label(
        self, batch: PairBatch, words_per_image: Sequence[Sequence[str]], top_k: int
    ) -> BoolArray:
        """Return whether any of each image's words ranks among that image's `top_k` labels."""
        image_embeddings = _map_images(self._encoder.embed_images, batch)
        pairs = zip(image_embeddings, words_per_image, strict=True)
        return np.array([self._is_any_in_top_k(*pair, top_k) for pair in pairs], bool)

    def _is_any_in_top_k(
        self, image_embedding: FloatArray, words: Sequence[str], top_k: int
    ) -> bool:
        reference_scores = self._reference_embeddings @ image_embedding
        # Words in `_word_embeddings` come first, because a match avoids a text forward pass.
        for word in sorted(words, key=lambda word: word not in self._word_embeddings):
            if word not in self._word_embeddings:
                # Batch size affects rounding, so a fixed size of 1 makes shards independent.
                (self._word_embeddings[word],) = self._embed_words([word])
            score = self._word_embeddings[word] @ image_embedding
            if np.count_nonzero(reference_scores > score + _TIE_TOLERANCE) < top_k:
                return True
        return False

    def _embed_words(self, words: Sequence[str]) -> FloatArray:
        return self._encoder.embed_texts([_PROMPT_TEMPLATE.format(word) for word in words])


class ImageClassifier:
    """Runs a Hugging Face image classifier. `labels` holds the class names in lower case.

    Args:
        name: The model's name on Hugging Face, or its directory.
        runtime: The device and precision to run it with.

    Raises:
        UserError: The model cannot be loaded.
    """

    def __init__(self, name: str, runtime: Runtime) -> None:
        model_files = resolve_snapshot(name)
        self.revision = model_files.revision
        self._runtime = runtime
        auto_class = "AutoModelForImageClassification"
        hint = "Specify an image classifier"
        self._model = load_pretrained_model(name, model_files.directory, auto_class, runtime, hint)
        self._preprocess = load_image_processor(name, model_files.directory, hint)
        id2label = self._model.config.id2label
        self.labels: list[str] = [id2label[index].lower() for index in range(len(id2label))]

    def compute_probabilities(self, batch: PairBatch) -> FloatArray:
        """Return the class probabilities of the images in `batch`, `[images, labels]`."""
        return _map_images(self._classify_images, batch)

    def _classify_images(self, images: list[Image.Image]) -> FloatArray:
        inputs = self._preprocess(images)
        with torch.inference_mode(), self._runtime.autocast():
            logits = self._model(**inputs.to(self._runtime.device)).logits.float()
        is_multi_label = self._model.config.problem_type == "multi_label_classification"
        probabilities = logits.sigmoid() if is_multi_label else logits.softmax(-1)
        result: FloatArray = probabilities.cpu().numpy()
        return result


def _map_images(model: Callable[[list[Image.Image]], FloatArray], batch: PairBatch) -> FloatArray:
    """Return the output of `model` for each image of `batch`, computing only uncached ones."""

    def iter_outputs(row_indices: list[int]) -> Iterator[FloatArray]:
        for indices in iter_batches(row_indices, _IMAGE_BATCH_SIZE):
            yield from model(batch.load_images(indices))

    row_indices: list[int] = batch.row_indices.tolist()
    return np.stack(batch.model_outputs.get_or_compute(model, row_indices, iter_outputs))
