"""The cached stages between features and training: deduplication, vocabulary, tokens, concepts."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cc12m.cache import Cache
from cc12m.data.corpus import get_columns
from cc12m.errors import DataError
from cc12m.evaluation.concept_recall import ConceptRecallScorer, find_nouns
from cc12m.experiments.datasets.catalog import DataSource
from cc12m.experiments.pipeline.feature_stages import FeatureStages
from cc12m.experiments.scales import Scale
from cc12m.features.deduplication import build_kept_indices, load_duplicate_indices
from cc12m.features.loader import ImageCaptionPairs
from cc12m.features.mapped_indices import Indices, delete_indices
from cc12m.features.regions_and_tags import load_regions_and_tags
from cc12m.features.store import FeatureStore
from cc12m.features.token_store import TokenStore, build_token_store
from cc12m.features.tokenizer import Vocabulary, compute_sampling_stride
from cc12m.files import compute_digest, read_json, write_json
from cc12m.results.record import DatasetUsage

# The held-out split is large enough to rank checkpoints, and removes few images from training.
# These two values are not from the paper.
_HELD_OUT_FRACTION = 1 / 20
_MAX_HELD_OUT_IMAGES = 5000
_MIN_USABLE_IMAGES = 2  # One to train on, and one to hold out.


def count_held_out_images(image_count: int) -> int:
    """Return how many of a training set's images are held out for checkpoint selection."""
    return min(_MAX_HELD_OUT_IMAGES, max(1, round(image_count * _HELD_OUT_FRACTION)))


@dataclass(frozen=True)
class TrainingSet:
    """A prepared dataset. It holds paths instead of arrays, so it is cheap to pickle.

    Attributes:
        store_directory: The image features.
        region_and_tag_directories: The regions and tags, if any.
        tokens_directory: The tokenized captions.
        excluded_indices: The images that duplicate evaluation images, or are not in a subset.
        held_out_count: The number of images that are held out for checkpoint selection.
        digest: Identifies the data in the cache keys of the models that train on it.
        withheld_indices: More images to omit from training, because another component of the same
            mixture holds them out.
        training_count: The number of images to train on, or None for all that are not held out.
        training_offset: The `offset` of `ImageCaptionPairs.sample`.
        weight: This dataset's fraction of each batch, or None to sample all images uniformly.
    """

    store_directory: Path
    region_and_tag_directories: list[Path]
    tokens_directory: Path
    excluded_indices: Indices
    held_out_count: int
    digest: str
    withheld_indices: Indices | None = None
    training_count: int | None = None
    training_offset: int = 0
    weight: float | None = None

    def load_splits(self) -> tuple[ImageCaptionPairs, ImageCaptionPairs]:
        """Memory-map the arrays, and return the training pairs and the held-out pairs."""
        features = FeatureStore(self.store_directory).features
        kept_indices = delete_indices(range(len(features)), self.excluded_indices)
        pairs = ImageCaptionPairs(
            features,
            TokenStore(self.tokens_directory),
            image_indices=kept_indices,
            caption_image_indices=kept_indices,
            regions_and_tags=load_regions_and_tags(*self.region_and_tag_directories),
            weight=self.weight,
        )
        training, held_out = pairs.split(self.held_out_count)
        if self.withheld_indices is not None:
            is_withheld = np.isin(training.image_indices, self.withheld_indices)
            training = training[np.flatnonzero(~is_withheld)]
        if self.training_count is not None:
            training = training.sample(self.training_count, self.training_offset)
        return training, held_out


class DataStages:
    """Prepares training sets and concept counts on first use, and caches them.

    Args:
        scale: The experiment's settings.
        excluded_sources: The evaluation sets whose images are removed from every training set.
        vocabulary_sources: The datasets that the tokenizer is trained on.
        features: Provides the image features.
        cache: Stores the results.
    """

    def __init__(
        self,
        scale: Scale,
        excluded_sources: Sequence[DataSource],
        vocabulary_sources: Sequence[DataSource],
        features: FeatureStages,
        cache: Cache,
    ) -> None:
        self.scale = scale
        self.excluded_sources = excluded_sources
        self.vocabulary_sources = vocabulary_sources
        self.features = features
        self.cache = cache
        self._duplicate_indices: dict[DataSource, Indices] = {}

    @cached_property
    def vocabulary_directory(self) -> Path:
        """The tokenizer's cache directory. The first access trains the tokenizer if necessary."""
        sources = self.vocabulary_sources
        vocab_size = self.scale.vocabulary
        source_digests = [self._compute_source_digest(source) for source in sources]
        stores = map(self.features.get_store, sources)
        stride = compute_sampling_stride(sum(store.caption_count for store in stores))

        def train_vocabulary(output_directory: Path) -> None:
            captions = (
                caption
                for source in sources
                for caption in self._iter_captions(
                    source, self._compute_kept_indices(source)[::stride]
                )
            )
            Vocabulary.train(captions, vocab_size).save(output_directory)

        inputs = [source_digests, vocab_size, stride]
        return self.cache.build_stage(
            "vocabulary", version=2, inputs=inputs, build=train_vocabulary, label="Vocabulary"
        )

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The tokenizer that all rows share."""
        return Vocabulary.load(self.vocabulary_directory)

    def get_max_tokens(self, source: DataSource) -> int:
        """Return the length to which the texts of `source` are truncated."""
        return self.scale.narratives.max_tokens if source.is_narratives else self.scale.max_tokens

    def prepare_training_set(self, source: DataSource) -> TrainingSet:
        """Extract features, find duplicates and tokenize `source`, reusing cached stages.

        Raises:
            DataError: Fewer than two images remain after the duplicates are removed.
        """
        store = self.features.get_store(source)
        max_tokens = self.get_max_tokens(source)
        excluded_indices = self._find_excluded_indices(source)
        tokens_directory = self.cache.build_stage(
            "tokens",
            version=1,
            inputs=[self._get_fingerprint(source), self.vocabulary_directory.name, max_tokens],
            build=lambda path: build_token_store(
                path, self._iter_captions_by_image(source), self.vocabulary, max_tokens
            ),
            label=f"Tokens, {source.name}",
        )
        region_and_tag_directories = self.features.get_region_and_tag_directories(source)
        digest_inputs = [
            self._compute_source_digest(source),
            tokens_directory.name,
            *(directory.name for directory in region_and_tag_directories),
        ]
        return TrainingSet(
            store_directory=store.directory,
            region_and_tag_directories=region_and_tag_directories,
            tokens_directory=tokens_directory,
            excluded_indices=excluded_indices,
            held_out_count=count_held_out_images(len(store) - len(excluded_indices)),
            digest=compute_digest(digest_inputs),
        )

    def build_concept_scorer(self, source: DataSource) -> ConceptRecallScorer:
        """Build a scorer for the nouns in the references of the evaluation set `source`."""
        store = self.features.get_store(source)
        references = [captions for _, captions in store.iter_samples()]
        stage_directory = self.cache.build_stage(
            "nouns",
            version=1,
            inputs=store.fingerprint,
            build=lambda directory: write_json(directory / "nouns.json", find_nouns(references)),
        )
        hint = f"Delete {stage_directory}"
        nouns = read_json(stage_directory / "nouns.json", dict[str, str], hint)
        return ConceptRecallScorer(nouns, references)

    def count_concepts(self, scorer: ConceptRecallScorer, corpus: DataSource) -> Counter[str]:
        """Count the captions in the training split of `corpus` that mention each concept."""

        def write_counts(output_directory: Path) -> None:
            train_split, _ = self.prepare_training_set(corpus).load_splits()
            captions = self._iter_captions(corpus, train_split.image_indices)
            write_json(output_directory / "counts.json", scorer.count_concepts(captions))

        inputs = [self._compute_source_digest(corpus), scorer.nouns]
        directory = self.cache.build_stage("concepts", version=1, inputs=inputs, build=write_counts)
        return Counter(read_json(directory / "counts.json", dict[str, int], f"Delete {directory}"))

    def describe_usage(self, source: DataSource, is_training_set: bool) -> DatasetUsage:
        """Return the size and fingerprint of `source`, for a record.

        For a training set, also count the duplicates, held-out images and truncated captions.
        """
        store = self.features.get_store(source)
        usage = DatasetUsage(
            name=source.name,
            description=source.description,
            fingerprint=self._get_fingerprint(source),
            images=len(store),
            captions=store.caption_count,
            skipped=store.skipped,
            columns=get_columns(source.dataset).to_dict(),
        )
        if is_training_set:
            training_set = self.prepare_training_set(source)
            usage.near_duplicates = len(training_set.excluded_indices)
            usage.held_out = training_set.held_out_count
            usage.truncated_captions = TokenStore(training_set.tokens_directory).truncated_count
        return usage

    def _iter_captions_by_image(self, source: DataSource) -> Iterator[Sequence[str]]:
        """Yield the captions of each image in the store of `source`."""
        return (captions for _, captions in self.features.get_store(source).iter_samples())

    def _iter_captions(self, source: DataSource, image_indices: Indices) -> Iterator[str]:
        """Yield all captions of the images at `image_indices`, in store order."""
        is_selected = np.zeros(len(self.features.get_store(source)), bool)
        is_selected[image_indices] = True
        for captions in itertools.compress(self._iter_captions_by_image(source), is_selected):
            yield from captions

    def _get_fingerprint(self, source: DataSource) -> str:
        """Return a hash of the images and captions of `source` that is equal on every machine."""
        return self.features.get_store(source).fingerprint

    def _find_excluded_indices(self, source: DataSource) -> Indices:
        """Return the indices of the stored images that are neither trained on nor held out."""
        return self._find_duplicates(source)

    def _find_duplicates(self, source: DataSource) -> Indices:
        """Return the indices of the images that are duplicates of an evaluation image."""
        if source in self._duplicate_indices:
            return self._duplicate_indices[source]
        evaluation_stores = {
            excluded: self.features.get_store(excluded) for excluded in self.excluded_sources
        }
        store = self.features.get_store(source)
        duplicate_indices = np.empty(0, np.int64)
        for excluded, evaluation_store in evaluation_stores.items():
            matches = self._search_near_duplicates(
                store,
                evaluation_store.features,
                targets_key=evaluation_store.directory.name,
                label=f"Duplicates of {excluded.name} in {source.name}",
            )
            duplicate_indices = np.union1d(duplicate_indices, matches)
        kept_count = len(store) - len(duplicate_indices)
        if kept_count < _MIN_USABLE_IMAGES:
            problem = (
                f"only {kept_count} of its {len(store)} usable images remain after removing "
                "duplicates of evaluation images"
            )
            raise DataError(source.dataset.path, problem, "Training needs at least two")
        self._duplicate_indices[source] = duplicate_indices
        return duplicate_indices

    def _search_near_duplicates(
        self, store: FeatureStore, targets: NDArray[np.float16], targets_key: object, label: str
    ) -> Indices:
        """Return the indices of the images in `store` that match one of the features `targets`.

        The result is cached, with `targets_key` as the identity of `targets`.
        """
        build_indices = partial(
            build_kept_indices,
            features=store.features,
            evaluation_features=targets,
            runtime=self.features.runtime,
            label=label,
        )
        inputs = [store.directory.name, targets_key]
        directory = self.cache.build_resumable_stage(
            "duplicates", version=1, inputs=inputs, build=build_indices, label=label
        )
        return load_duplicate_indices(directory, len(store))

    def _compute_kept_indices(self, source: DataSource) -> Indices:
        image_count = len(self.features.get_store(source))
        return delete_indices(range(image_count), self._find_excluded_indices(source))

    def _compute_source_digest(self, source: DataSource) -> str:
        """Hash the features and the removed indices, but not the evaluation sets' identities.

        Runs with different evaluation sets then share models if they remove the same images.
        """
        store = self.features.get_store(source)
        return compute_digest([store.directory.name, self._find_excluded_indices(source).tolist()])
