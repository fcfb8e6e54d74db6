"""Prepares the rows of a corpus comparison, so that they differ in nothing but their data."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cc12m.cache import Cache
from cc12m.data.dataset import normalize_caption
from cc12m.errors import UserError
from cc12m.experiments.datasets.catalog import DataSource
from cc12m.experiments.datasets.subsets import CorpusSubset
from cc12m.experiments.pipeline.data_stages import DataStages, TrainingSet, count_held_out_images
from cc12m.experiments.pipeline.feature_stages import FeatureStages
from cc12m.experiments.scales import Scale
from cc12m.experiments.table import TableSpec
from cc12m.features.loader import select_held_out_positions
from cc12m.features.mapped_indices import Indices
from cc12m.features.tokenizer import Vocabulary
from cc12m.files import compute_digest
from cc12m.results.record import DatasetUsage

# Our choices. Captions are packed without padding, so a high limit costs short captions nothing.
_MIN_TOKEN_LIMIT = 512
_VOCABULARY_CAPTIONS_PER_SUBSET = 100_000
_VOCABULARY_CHARACTERS_PER_SUBSET = 10_000_000
_MIN_BATCH_SIZE = 2  # The contrastive loss needs a negative.


class _Selection(NamedTuple):
    """The result of matching a subset's `captions` with the images in its corpus's store."""

    unselected_indices: Indices
    caption_count: int
    fingerprint: str


class SubsetStages(DataStages):
    """The data stages of a table whose training sets are all `CorpusSubset`s.

    Creating it extracts the features, because the batch size depends on the subsets' sizes.

    Args:
        scale: The requested settings. The attribute `scale` has those that every row can share.
        table: The table's definition.
        features: Provides the image features.
        cache: Stores the results.

    Raises:
        UserError: A subset has too few training images, or a weight that is too small for a batch.
    """

    def __init__(
        self, scale: Scale, table: TableSpec, features: FeatureStages, cache: Cache
    ) -> None:
        self._subsets = [s for s in table.training_sets if isinstance(s, CorpusSubset)]
        self._selections: dict[DataSource, _Selection] = {}
        super().__init__(scale, table.evaluation_sets, self._subsets, features, cache)
        self._withheld_indices = {
            component: self._find_withheld_indices(component, row.pretrain)
            for row in table.rows
            if len(row.pretrain) > 1
            for component in row.pretrain
        }
        self.scale = self._equalize_budgets(scale, is_matching=table.objective == "matching")

    @cached_property
    def vocabulary_directory(self) -> Path:
        """The cache directory of a tokenizer that is trained on equal amounts of each row's text.

        Otherwise the largest corpus would have whole words where the others have fragments.
        """
        subsets = {self._compute_selection_digest(subset): subset for subset in self._subsets}
        vocab_size = self.scale.vocabulary

        def train_vocabulary(output_directory: Path) -> None:
            samples = [self._sample_captions(subset) for subset in subsets.values()]
            Vocabulary.train(_balance_text(samples), vocab_size).save(output_directory)

        inputs = ["balanced", sorted(subsets), vocab_size]
        return self.cache.build_stage(
            "vocabulary", version=1, inputs=inputs, build=train_vocabulary, label="Vocabulary"
        )

    def prepare_training_set(self, source: DataSource) -> TrainingSet:
        """Select and tokenize the images of the subset `source`, reusing cached stages."""
        assert isinstance(source, CorpusSubset)
        return replace(
            super().prepare_training_set(source),
            withheld_indices=self._withheld_indices.get(source),
            training_count=self.count_training_images(source),
            training_offset=math.floor(self._compute_size_limit(source) * source.offset),
            weight=source.weight,
        )

    def count_training_images(self, subset: DataSource) -> int:
        """Count the images of `subset` that are neither duplicates, held out, nor over its size."""
        assert isinstance(subset, CorpusSubset)
        return round(self._compute_size_limit(subset) * subset.fraction)

    def describe_usage(self, source: DataSource, is_training_set: bool) -> DatasetUsage:
        """Return the counts of `source`. Those of a subset cover only the images it selects."""
        usage = super().describe_usage(source, is_training_set)
        if not isinstance(source, CorpusSubset):
            return usage
        usage.curation = source.curation
        if source.captions is not None:
            selection = self._match_captions(source)
            usage.captions = selection.caption_count
            # The base class has counted all stored images, and every excluded one as a duplicate.
            usage.images -= len(selection.unselected_indices)
            usage.near_duplicates -= len(selection.unselected_indices)
            unusable_count = len(source.captions) - usage.images
            usage.skipped = {"unusable image or caption": unusable_count} if unusable_count else {}
        return usage

    def _compute_size_limit(self, subset: CorpusSubset) -> int:
        """Return the number of training images before `subset.fraction` is applied."""
        kept_count = len(self.features.get_store(subset)) - len(self._find_excluded_indices(subset))
        withheld_count = len(self._withheld_indices.get(subset, ()))
        available_count = max(0, kept_count - count_held_out_images(kept_count) - withheld_count)
        return min([available_count, *map(self.count_training_images, subset.size_limits)])

    def _find_withheld_indices(self, subset: DataSource, mixture: Sequence[DataSource]) -> Indices:
        """Return the training images of `subset` that another component of `mixture` holds out.

        Corpora may overlap. Training on these images would make checkpoint selection reward
        overfitting.
        """
        matches = []
        for other in mixture:
            if other is not subset:
                other_store = self.features.get_store(other)
                held_out_indices = self._select_held_out_indices(other)
                matches.append(
                    self._search_near_duplicates(
                        self.features.get_store(subset),
                        other_store.features[held_out_indices],
                        targets_key=[other_store.directory.name, held_out_indices.tolist()],
                        label=f"Held-out images of {other.name} in {subset.name}",
                    )
                )
        unused_indices = np.union1d(
            self._find_excluded_indices(subset), self._select_held_out_indices(subset)
        )
        return np.setdiff1d(np.concatenate(matches), unused_indices)

    def _select_held_out_indices(self, subset: DataSource) -> Indices:
        kept_indices = self._compute_kept_indices(subset)
        held_out_count = count_held_out_images(len(kept_indices))
        return kept_indices[select_held_out_positions(len(kept_indices), held_out_count)]

    def _iter_captions_by_image(self, source: DataSource) -> Iterator[Sequence[str]]:
        """Yield the captions of each stored image. An image that is not selected has none."""
        assert isinstance(source, CorpusSubset)
        for image_id, captions in self.features.get_store(source).iter_samples():
            if source.captions is None:
                yield captions
            else:
                yield list(filter(None, map(normalize_caption, source.captions.get(image_id, ()))))

    def _get_fingerprint(self, source: DataSource) -> str:
        if isinstance(source, CorpusSubset) and source.captions is not None:
            return self._match_captions(source).fingerprint
        return super()._get_fingerprint(source)

    def _find_excluded_indices(self, source: DataSource) -> Indices:
        assert isinstance(source, CorpusSubset)
        duplicate_indices = self._find_duplicates(source.corpus)
        if source.captions is None:
            return duplicate_indices
        return np.union1d(duplicate_indices, self._match_captions(source).unselected_indices)

    def _compute_source_digest(self, source: DataSource) -> str:
        assert isinstance(source, CorpusSubset)
        size = self.count_training_images(source)
        inputs = [self._compute_selection_digest(source), size, source.weight]
        if source.offset:
            inputs += [source.offset, self._compute_size_limit(source)]
        if source in self._withheld_indices:
            inputs.append(self._withheld_indices[source].tolist())
        return compute_digest(inputs)

    def _compute_selection_digest(self, subset: CorpusSubset) -> str:
        """Hash the images and captions of `subset`, but not its size."""
        images_digest = super()._compute_source_digest(subset)
        return compute_digest([images_digest, self._get_fingerprint(subset)])

    def _match_captions(self, subset: CorpusSubset) -> _Selection:
        if subset not in self._selections:
            captions = list(self._iter_captions_by_image(subset))
            caption_counts = np.array([len(texts) for texts in captions])
            self._selections[subset] = _Selection(
                unselected_indices=np.flatnonzero(caption_counts == 0),
                caption_count=int(caption_counts.sum()),
                fingerprint=compute_digest([self.features.get_store(subset).fingerprint, captions]),
            )
        return self._selections[subset]

    def _equalize_budgets(self, scale: Scale, is_matching: bool) -> Scale:
        """Return `scale`, changed so that every row sees the same number of whole captions."""
        schedule = scale.matching.pretrain if is_matching else scale.pretrain
        schedule = schedule.replace(
            images=self._choose_batch_size(schedule.images),
            captions=1,
            patience=schedule.steps,  # No row stops early.
        )
        max_tokens = max(scale.max_tokens, _MIN_TOKEN_LIMIT)
        narratives = replace(scale.narratives, max_tokens=max_tokens)
        scale = scale.replace(max_tokens=max_tokens, narratives=narratives)
        if is_matching:
            return scale.replace(matching=scale.matching.replace(pretrain=schedule))
        return scale.replace(pretrain=schedule)

    def _choose_batch_size(self, requested_size: int) -> int:
        """Return the largest batch size that no row must fill by repeating an image."""
        batch_size = requested_size
        for subset in self._subsets:
            image_count = self.count_training_images(subset)
            if image_count < _MIN_BATCH_SIZE:
                raise UserError(
                    f"{subset.name!r} needs at least {_MIN_BATCH_SIZE} training images, and has "
                    f"{image_count} after removing held-out and evaluation images."
                )
            batch_size = min(batch_size, math.floor(image_count / (subset.weight or 1)))
        for subset in self._subsets:
            if subset.weight and subset.weight * batch_size < 1:
                raise UserError(
                    f"The weight of {subset.name!r}, {subset.weight:.2g}, is less than one image "
                    f"in a batch of {batch_size}. Increase it."
                )
        return batch_size

    def _sample_captions(self, subset: CorpusSubset) -> list[str]:
        """Return evenly spaced captions of `subset`, in random order."""
        indices = self._compute_kept_indices(subset)
        stride = math.ceil(len(indices) / _VOCABULARY_CAPTIONS_PER_SUBSET)
        captions = list(self._iter_captions(subset, indices[::stride]))
        random.Random(0).shuffle(captions)
        return captions


def _balance_text(samples: Sequence[Sequence[str]]) -> Iterator[str]:
    """Yield the same number of characters from each sample, by repeating the shorter ones."""
    longest = max(sum(map(len, captions)) for captions in samples)
    for captions in samples:
        remaining = min(longest, _VOCABULARY_CHARACTERS_PER_SUBSET)
        for caption in itertools.cycle(captions):
            yield caption
            remaining -= len(caption)
            if remaining <= 0:
                break
