"""CLIPScore and RefCLIPScore (Hessel et al., EMNLP 2021), as in github.com/jmhessel/clipscore.

    CLIPScore    = 2.5 * max(cos(image, caption), 0)
    RefCLIPScore = harmonic_mean(CLIPScore, max(cos(caption, reference) for each reference, 0))

Every text has the prefix "A photo depicts ". A corpus score is the mean over images.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from cc12m.cache import Cache
from cc12m.data.dataset import read_sample_file
from cc12m.data.image_paths import ImagePathResolver
from cc12m.errors import DataError, UserError
from cc12m.evaluation.encoders import open_encoder
from cc12m.evaluation.similarity.cached_encoder import IMAGES_PER_CHUNK, CachedEncoder, NamedImage
from cc12m.evaluation.similarity.embedded_dataset import Array, ModelOrigin
from cc12m.features.prefetch import iter_batches
from cc12m.metrics.messages import emit_scoring_warning
from cc12m.metrics.scores import POINTS_SCALE, Scores
from cc12m.models.runtime import Runtime
from cc12m.progress import track_progress

# The authors' model, prefix and weight.
DEFAULT_MODEL = "openai/clip-vit-base-patch32"
_TEXT_PREFIX = "A photo depicts "
_WEIGHT = 2.5

_METRIC_VERSION = 1  # Increment it with any change that can affect a score.


def compute_clip_scores(
    image_directory: Path,
    image_names: Sequence[str],
    references: Sequence[Sequence[str]],
    systems: Sequence[Sequence[str]],
    *,
    model: str | None = None,
    cache: Cache | None = None,
) -> list[dict[str, Scores]]:
    """Score each system's captions against the images, and against the references too.

    The images and the references are embedded once for all systems. A blank caption scores 0.

    Args:
        image_directory: Contains the images, possibly in subdirectories.
        image_names: The file name or the id of each image.
        references: The reference captions of each image.
        systems: For each system, one caption per image.
        model: Any name that `open_encoder` accepts. The default is `DEFAULT_MODEL`.
        cache: Stores the embeddings. The default is the user's cache.

    Returns:
        For each system, "CLIPScore" and "RefCLIPScore" in points. Scores from another model are
        not comparable, so they are named "ImageScore[MODEL]" and "RefImageScore[MODEL]".

    Raises:
        UserError: The lengths differ, an image is missing or corrupt, or the model is unusable.

    Warns:
        ScoringWarning: The model truncated some captions.
    """
    if not image_names or any(len(texts) != len(image_names) for texts in (references, *systems)):
        raise UserError("`references` and each system need one entry for each of `image_names`.")
    image_paths = _locate_images(image_directory, image_names)
    # bf16 would make the scores depend on the hardware.
    encoder = open_encoder(model or DEFAULT_MODEL, replace(Runtime.detect(), dtype=torch.float32))
    cached_encoder = CachedEncoder(encoder, cache)
    images = _embed_images(cached_encoder, image_paths)
    reference_texts = [text for texts in references for text in texts]
    reference_embeddings = _embed_captions(cached_encoder, reference_texts, "references")
    image_of_reference = np.repeat(np.arange(len(images)), [len(texts) for texts in references])

    results = []
    for number, captions in enumerate(systems, start=1):
        description = f"captions of system {number}" if len(systems) > 1 else "captions"
        embeddings = _embed_captions(cached_encoder, captions, description)
        image_scores = _WEIGHT * np.maximum(np.vecdot(embeddings, images, dtype=np.float64), 0)
        reference_scores = np.zeros(len(images))
        cosines = np.vecdot(embeddings[image_of_reference], reference_embeddings)
        np.maximum.at(reference_scores, image_of_reference, cosines)
        combined_scores = _compute_harmonic_mean(image_scores, reference_scores)
        results.append(_build_scores(encoder.origin, image_scores, combined_scores))
    return results


def _locate_images(directory: Path, names: Sequence[str]) -> list[Path]:
    if not directory.is_dir():
        raise DataError(directory, "no such directory", "Pass the image directory with --images")
    resolver = ImagePathResolver(directory, names, directory.resolve())
    paths = [resolver.resolve(name) for name in names]
    if missing := [name for name, path in zip(names, paths, strict=True) if path is None]:
        problem = f"{len(missing):,} of {len(names):,} images are missing, such as {missing[0]}"
        raise DataError(directory, problem, "Put them in this directory")
    return [path for path in paths if path]


def _embed_images(encoder: CachedEncoder, paths: Sequence[Path]) -> Array:
    embeddings = []
    with track_progress("Embedding images", len(paths)) as advance:
        for chunk in iter_batches(paths, IMAGES_PER_CHUNK):
            images = [NamedImage(str(path), read_sample_file(path)) for path in chunk]
            embeddings += encoder.embed_image_chunk(images)
            advance(len(chunk))
    if corrupt := [path for path, row in zip(paths, embeddings, strict=True) if row is None]:
        problem = f"{len(corrupt):,} of {len(paths):,} images cannot be decoded, such as this one"
        raise DataError(corrupt[0], problem, "Download them again")
    return np.array(embeddings)


def _embed_captions(encoder: CachedEncoder, captions: Sequence[str], description: str) -> Array:
    """Embed `captions` with the prefix. A blank caption gets a zero vector."""
    embeddings, truncated_count = encoder.embed_texts([_TEXT_PREFIX + text for text in captions])
    if truncated_count:
        emit_scoring_warning(
            f"{truncated_count:,} of {len(captions):,} {description} exceed the text encoder's "
            "context length, so it truncated them."
        )
    embeddings[[not text.strip() for text in captions]] = 0
    return embeddings


def _compute_harmonic_mean(first: Array, second: Array) -> Array:
    total = first + second
    means: Array = np.zeros_like(total)
    np.divide(2 * first * second, total, out=means, where=total > 0)
    return means


def _build_scores(
    origin: ModelOrigin, image_scores: Array, combined_scores: Array
) -> dict[str, Scores]:
    name = "CLIPScore"
    if origin.name != DEFAULT_MODEL:
        name = f"ImageScore[{Path(origin.name).resolve().name}]"
    settings = (
        f"model:{origin.name}|revision:{origin.revision[:8]}|w:{_WEIGHT}|scale:{POINTS_SCALE:g}"
        f"|version:{_METRIC_VERSION}"
    )
    return {
        metric: Scores.from_per_image(POINTS_SCALE * values, f"{metric}|{settings}")
        for metric, values in {name: image_scores, f"Ref{name}": combined_scores}.items()
    }
