"""Embeds the images and the captions of a retrieval dataset with a model."""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from cc12m.cache import Cache
from cc12m.data.dataset import Sample, normalize_caption
from cc12m.data.retrieval_sets import RetrievalSet
from cc12m.evaluation.similarity.cached_encoder import (
    IMAGES_PER_CHUNK,
    CachedEncoder,
    NamedImage,
    RetrievalEncoder,
)
from cc12m.evaluation.similarity.embedded_dataset import (
    EmbeddedDataset,
    SampleCollector,
    check_pair_count,
)
from cc12m.features.prefetch import iter_batches
from cc12m.progress import track_progress


def embed(
    encoder: RetrievalEncoder, dataset: RetrievalSet, cache: Cache | None = None
) -> EmbeddedDataset:
    """Embed the images and the captions of `dataset`. Unusable samples are skipped and counted.

    Args:
        encoder: The result of `open_encoder`.
        dataset: The result of `open_retrieval_set`.
        cache: Stores the embeddings. The default is the user's cache.

    Raises:
        UserError: Fewer than two images are usable, there are too many pairs to rank, or decoding
            an image raised an unexpected exception.
    """
    # The number of texts is not known yet, but each image has at least one.
    check_pair_count(image_count=dataset.sample_count, text_count=dataset.sample_count)
    cached_encoder = CachedEncoder(encoder, cache)
    collector = SampleCollector(dataset)
    image_embeddings = []
    with track_progress("Embedding images", dataset.sample_count) as advance:
        samples = _iter_usable_samples(dataset, collector.skipped, advance)
        for chunk in iter_batches(samples, IMAGES_PER_CHUNK):
            images = [
                NamedImage(f"{sample.id!r} of {dataset.path}", content) for sample, content in chunk
            ]
            embeddings = cached_encoder.embed_image_chunk(images)
            for (sample, _), embedding in zip(chunk, embeddings, strict=True):
                if embedding is None:
                    collector.skipped["damaged image"] += 1
                else:
                    image_embeddings.append(embedding)
                    collector.add(sample)
            advance(len(chunk))
    collector.check_size()
    text_embeddings, truncated_count = cached_encoder.embed_texts(collector.texts)
    return EmbeddedDataset(
        images=np.stack(image_embeddings),
        texts=text_embeddings,
        image_of=collector.image_of,
        ids=collector.ids,
        origin=encoder.origin,
        data=collector.build_usage(truncated_count),
        split=dataset.split,
        columns=dataset.columns,
    )


def _iter_usable_samples(
    dataset: RetrievalSet, skipped: Counter[str], advance: Callable[[int], None]
) -> Iterator[tuple[Sample, bytes]]:
    """Yield each sample that has an image and a caption, with its image. Count the others."""
    for sample in dataset.samples():
        captions = tuple(text for text in map(normalize_caption, sample.captions) if text)
        if sample.image is None or not captions:
            skipped["missing image" if sample.image is None else "no readable caption"] += 1
            advance(1)
        else:
            skipped["blank caption"] += len(sample.captions) - len(captions)
            yield Sample(sample.id, sample.image, captions), sample.image
