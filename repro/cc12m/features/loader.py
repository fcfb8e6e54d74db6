"""The training data loader. A batch depends only on the seed and the step."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cc12m.features.mapped_indices import Indices as Indices
from cc12m.features.mapped_indices import delete_indices, permute_indices
from cc12m.features.prefetch import prefetch_map
from cc12m.features.regions_and_tags import NamedArrays
from cc12m.features.token_store import TokenStore

_PREFETCH_BATCH_COUNT = 2


class TrainingBatch(NamedTuple):
    """Image features with their captions, which are packed without padding.

    Attributes:
        features: `[images, tokens, width]`.
        tokens: The token ids of all captions, concatenated in image order.
        lengths: `[captions]`, the number of tokens in each caption.
        captions_per_image: `[images]`.
        regions_and_tags: Per-image region and tag arrays. Empty if the model uses none.
    """

    features: NDArray[np.float16]
    tokens: Indices
    lengths: Indices
    captions_per_image: Indices
    regions_and_tags: NamedArrays = MappingProxyType({})


class RankBatch(NamedTuple):
    """One rank's part of a batch, with the global counts that it would otherwise have to gather.

    Attributes:
        micro_batches: The images of this rank. No micro-batch is empty.
        image_count: The number of images on all ranks together.
        token_count: The number of tokens on all ranks together.
        caption_counts: The number of captions on each rank.
    """

    micro_batches: list[TrainingBatch]
    image_count: int
    token_count: int
    caption_counts: list[int]

    @classmethod
    def from_batch(cls, batch: TrainingBatch) -> "RankBatch":
        """Return `batch` as the only micro-batch of the only rank."""
        return cls([batch], len(batch.features), len(batch.tokens), [len(batch.lengths)])


@dataclass(frozen=True)
class ImageCaptionPairs:
    """A subset of the images of one feature store, each paired with captions.

    Attributes:
        features: `[stored images, tokens, width]`, for the whole store.
        token_store: The tokenized captions of the whole store.
        image_indices: The store index of each image in the subset.
        caption_image_indices: Image `image_indices[i]` is paired with the captions of stored image
            `caption_image_indices[i]`. The two arrays are equal unless captions are shuffled.
        regions_and_tags: Region and tag arrays for the whole store.
        weight: This subset's fraction of each batch. If it is None for all corpora of a
            `BatchLoader`, all images are equally likely.
    """

    features: NDArray[np.float16]
    token_store: TokenStore
    image_indices: Indices
    caption_image_indices: Indices
    regions_and_tags: NamedArrays = field(default_factory=dict)
    weight: float | None = None

    def __len__(self) -> int:
        return len(self.image_indices)

    def __getitem__(self, index: Indices) -> "ImageCaptionPairs":
        return replace(
            self,
            image_indices=self.image_indices[index],
            caption_image_indices=self.caption_image_indices[index],
        )

    def shuffle_captions(self) -> "ImageCaptionPairs":
        """Return the same images and captions, randomly paired.

        This is a control condition: a model can learn the language from it, but no grounding.
        """
        return replace(self, caption_image_indices=permute_indices(self.caption_image_indices, 0))

    def split(self, held_out_count: int) -> tuple["ImageCaptionPairs", "ImageCaptionPairs"]:
        """Return the training pairs and the held-out pairs. Every run gets the same split."""
        held_out = select_held_out_positions(len(self), held_out_count)
        image_indices = delete_indices(self.image_indices, held_out)
        if self.caption_image_indices is self.image_indices:
            caption_image_indices = image_indices
        else:
            caption_image_indices = delete_indices(self.caption_image_indices, held_out)
        training = replace(
            self, image_indices=image_indices, caption_image_indices=caption_image_indices
        )
        return training, self[held_out]

    def sample(self, count: int, offset: int = 0) -> "ImageCaptionPairs":
        """Return `count` pairs from `offset` in one random order, so that larger samples nest."""
        if count == len(self):
            return self
        return self[np.sort(permute_indices(range(len(self)), 1)[offset : offset + count])]

    def gather_batch(
        self, max_captions: int | None = None, cycle_index: Indices | int = 0
    ) -> TrainingBatch:
        """Read all images of this subset and their captions into one batch.

        Args:
            max_captions: The maximum number of captions per image, or None for all of them.
            cycle_index: Selects the captions, for all images or per image. Each increment moves to
                an image's next `max_captions` captions, and wraps around at the end.
        """
        starts, lengths, counts = self._select_captions(max_captions, cycle_index)
        return TrainingBatch(
            features=self.features[self.image_indices],
            tokens=self.token_store.tokens[_concatenate_ranges(starts, lengths)].astype(np.int64),
            lengths=lengths,
            captions_per_image=counts,
            regions_and_tags={
                name: array[self.image_indices] for name, array in self.regions_and_tags.items()
            },
        )

    def _select_captions(
        self, max_captions: int | None, cycle_index: Indices | int
    ) -> tuple[Indices, Indices, Indices]:
        """Return each selected caption's offset and length, and each image's caption count."""
        store = self.token_store
        first_captions = store.image_starts[self.caption_image_indices]
        available_counts = store.image_starts[self.caption_image_indices + 1] - first_captions
        counts = available_counts
        if max_captions is not None:
            counts = np.minimum(available_counts, max_captions)
        offsets = _concatenate_ranges(cycle_index * counts, counts)
        caption_indices = first_captions.repeat(counts) + offsets % available_counts.repeat(counts)
        starts = store.caption_starts[caption_indices]
        return starts, store.caption_starts[caption_indices + 1] - starts, counts


def select_held_out_positions(image_count: int, held_out_count: int) -> Indices:
    """Return `held_out_count` sorted positions below `image_count`, the same in every run."""
    return np.sort(permute_indices(range(image_count), 0)[:held_out_count])


class _EpochSampler:
    """Draws `batch_size` of the indices in `indices` at each step, in a new order each epoch."""

    def __init__(self, indices: range, batch_size: int, seeds: Sequence[int]) -> None:
        self._indices = indices
        self._batch_size = batch_size
        self._seeds = seeds
        self._cached_epoch = -1
        self._cached_permutation: Indices = np.empty(0, np.int64)

    def sample(self, step: int) -> Indices:
        """Return `[batch_size, 2]`: each index of the batch in increasing order, and its epoch."""
        epoch, batch_index = divmod(step, len(self._indices) // self._batch_size)
        if epoch != self._cached_epoch:
            permutation = permute_indices(self._indices, [*self._seeds, epoch])
            self._cached_epoch, self._cached_permutation = epoch, permutation
        start = batch_index * self._batch_size
        # Sorting makes each corpus's indices contiguous, and reads its store in file order.
        indices = np.sort(self._cached_permutation[start : start + self._batch_size])
        return np.stack([indices, np.full_like(indices, epoch)], axis=1)


class BatchLoader:
    """Random access to the batches of unlimited epochs. Each epoch is shuffled differently.

    Args:
        corpora: Batches are sampled from the union of these. If they have weights, each fills its
            fraction of every batch, and goes through its own epochs.
        batch_size: Images per batch, capped at the total image count. Each epoch drops its last
            incomplete batch.
        max_captions: The maximum number of captions per image in a batch.
        seed: Determines the image order and the choice of captions.
    """

    def __init__(
        self, corpora: Sequence[ImageCaptionPairs], batch_size: int, max_captions: int, seed: int
    ) -> None:
        self._corpora = corpora
        self._max_captions = max_captions
        self._seed = seed
        self._corpus_offsets = np.cumsum([0, *map(len, corpora)])
        image_count = int(self._corpus_offsets[-1])
        self.batch_size = min(batch_size, image_count)
        if weights := [corpus.weight for corpus in corpora if corpus.weight]:
            self._samplers = self._create_weighted_samplers(weights)
        else:
            self._samplers = [_EpochSampler(range(image_count), self.batch_size, [seed])]

    def __getitem__(self, step: int) -> TrainingBatch:
        return self._gather_batch(self._sample(step))

    def iter_rank_batches(
        self, steps: range, rank: int = 0, world_size: int = 1, accumulation_steps: int = 1
    ) -> Iterator[RankBatch]:
        """Yield this rank's part of each step's batch, prefetched on background threads.

        Each part has up to `accumulation_steps` micro-batches.
        """

        def gather_rank_batch(samples: Indices) -> RankBatch:
            rank_samples = np.array_split(samples, world_size)[rank]
            micro_batches = [
                self._gather_batch(micro_batch_samples)
                for micro_batch_samples in np.array_split(rank_samples, accumulation_steps)
                if len(micro_batch_samples) > 0
            ]
            token_count, captions_per_image = self._count_tokens_and_captions(samples)
            counts_by_rank = np.array_split(captions_per_image, world_size)
            caption_counts = [int(counts.sum()) for counts in counts_by_rank]
            return RankBatch(micro_batches, len(samples), token_count, caption_counts)

        return prefetch_map(gather_rank_batch, map(self._sample, steps), _PREFETCH_BATCH_COUNT)

    def _create_weighted_samplers(self, weights: Sequence[float]) -> list[_EpochSampler]:
        # Rounding the boundaries, and not each count, makes the counts add up to the batch size.
        boundaries = np.floor(np.cumsum([0, *weights]) / sum(weights) * self.batch_size + 0.5)
        image_counts = np.diff(boundaries).astype(int).tolist()
        index_ranges = itertools.starmap(range, itertools.pairwise(self._corpus_offsets))
        return [
            _EpochSampler(indices, image_count, [self._seed, indices.start])
            for indices, image_count in zip(index_ranges, image_counts, strict=True)
        ]

    def _sample(self, step: int) -> Indices:
        """Return `[batch_size, 2]`: each index into the concatenated corpora, and its epoch."""
        return np.concatenate([sampler.sample(step) for sampler in self._samplers])

    def _gather_batch(self, samples: Indices) -> TrainingBatch:
        batches = [
            pairs.gather_batch(self._max_captions, cycle_index)
            for pairs, cycle_index in self._split_by_corpus(samples)
        ]
        return _concatenate_batches(batches)

    def _count_tokens_and_captions(self, samples: Indices) -> tuple[int, Indices]:
        """Return the token count of `samples` and each one's caption count, without features."""
        token_count, caption_counts = 0, []
        for pairs, cycle_index in self._split_by_corpus(samples):
            _, lengths, counts = pairs._select_captions(self._max_captions, cycle_index)
            token_count += int(lengths.sum())
            caption_counts.append(counts)
        return token_count, np.concatenate(caption_counts)

    def _split_by_corpus(self, samples: Indices) -> Iterator[tuple[ImageCaptionPairs, Indices]]:
        """Yield the pairs that `samples` selects from each corpus, with their `cycle_index`."""
        boundaries = samples[:, 0].searchsorted(self._corpus_offsets[1:-1])
        for corpus, corpus_samples, offset in zip(
            self._corpora, np.split(samples, boundaries), self._corpus_offsets[:-1], strict=True
        ):
            if len(corpus_samples) > 0:
                indices, epochs = corpus_samples.T
                yield corpus[indices - offset], indices + epochs + self._seed


def iter_sequential_batches(
    corpora: Sequence[ImageCaptionPairs], batch_size: int, rank: int = 0, world_size: int = 1
) -> Iterator[TrainingBatch]:
    """Yield every image once, in order, with all of its captions.

    Whole batches of `batch_size` images are assigned to the ranks round-robin.
    """
    starts = [(corpus, start) for corpus in corpora for start in range(0, len(corpus), batch_size)]
    for corpus, start in starts[rank::world_size]:
        yield corpus[np.arange(start, min(start + batch_size, len(corpus)))].gather_batch()


def _concatenate_ranges(starts: Indices, lengths: Indices) -> Indices:
    """Concatenate `arange(start, start + length)` over all starts and lengths."""
    shifts: Indices = (starts - lengths.cumsum() + lengths).repeat(lengths)
    return np.arange(len(shifts)) + shifts


def _concatenate_batches(batches: Sequence[TrainingBatch]) -> TrainingBatch:
    if len(batches) == 1:
        return batches[0]
    return TrainingBatch(
        features=np.concatenate([batch.features for batch in batches]),
        tokens=np.concatenate([batch.tokens for batch in batches]),
        lengths=np.concatenate([batch.lengths for batch in batches]),
        captions_per_image=np.concatenate([batch.captions_per_image for batch in batches]),
        regions_and_tags={
            name: np.concatenate([batch.regions_and_tags[name] for batch in batches])
            for name in batches[0].regions_and_tags
        },
    )
