"""Finds training images that are near-duplicates of evaluation images."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from cc12m.features.array_files import build_npy_header
from cc12m.models.runtime import Runtime
from cc12m.progress import track_progress

SIMILARITY_THRESHOLD = 0.8
"""The minimum cosine similarity of a near-duplicate. We chose it on Flickr8k: see docs/data.md."""
# Rounding two unit vectors changes their dot product by at most `eps`, and rounding the result adds
# less. The rest of this margin covers a matmul that also rounds its partial sums.
_RECHECK_MARGIN_IN_EPS = 4
_BLOCK_SIZE = 2048
_KEPT_INDICES_FILE = "kept.npy"
_FLAGS_FILE = "copies"
"""One byte per processed image: 1 for a near-duplicate, otherwise 0."""


def build_kept_indices(
    output_directory: Path,
    scratch_directory: Path,
    features: NDArray[np.float16],
    evaluation_features: NDArray[np.float16],
    runtime: Runtime,
    label: str,
) -> None:
    """Write the indices of the images that are not near-duplicates of an evaluation image.

    Args:
        output_directory: Receives `kept.npy`.
        scratch_directory: Stores progress. An interrupted call resumes at its last complete block.
        features: `[training images, tokens, width]`.
        evaluation_features: `[evaluation images, tokens, width]`.
        runtime: The device and dtype of the search. Similarities near the threshold are recomputed
            in float32, so the result does not depend on the dtype.
        label: The description of the progress bar.
    """
    with (scratch_directory / _FLAGS_FILE).open("a+b") as flags_file:
        completed = flags_file.tell() // _BLOCK_SIZE * _BLOCK_SIZE
        flags_file.truncate(completed)
        with track_progress(
            label, len(features), completed=completed, quiet_if_fast=True
        ) as advance:
            for flags in _iter_duplicate_flags(features[completed:], evaluation_features, runtime):
                flags_file.write(flags.tobytes())
                advance(len(flags))

        def iter_kept_indices() -> Iterator[NDArray[np.int64]]:
            flags_file.seek(0)
            for start in range(0, len(features), _BLOCK_SIZE):
                is_duplicate = np.frombuffer(flags_file.read(_BLOCK_SIZE), bool)
                yield start + np.flatnonzero(~is_duplicate)

        kept_count = sum(len(block) for block in iter_kept_indices())
        with (output_directory / _KEPT_INDICES_FILE).open("wb") as file:
            file.write(build_npy_header(np.int64, (kept_count,)))
            file.writelines(block.tobytes() for block in iter_kept_indices())


def load_duplicate_indices(directory: Path, image_count: int) -> NDArray[np.int64]:
    """Return the indices below `image_count` that `build_kept_indices` omitted in `directory`."""
    kept_indices = np.load(directory / _KEPT_INDICES_FILE, mmap_mode="r")
    blocks = []
    for start in range(0, image_count, _BLOCK_SIZE):
        end = min(start + _BLOCK_SIZE, image_count)
        first, last = kept_indices.searchsorted([start, end])
        blocks.append(np.delete(np.arange(start, end), kept_indices[first:last] - start))
    return np.concatenate(blocks)


def _iter_duplicate_flags(
    features: NDArray[np.float16], evaluation_features: NDArray[np.float16], runtime: Runtime
) -> Iterator[NDArray[np.bool_]]:
    """Yield, block by block, whether each image is a near-duplicate of an evaluation image.

    The cosine similarity uses all of an image's tokens, so a match needs the same content at the
    same positions, or at horizontally flipped positions. The evaluation set's mean is subtracted
    first. Otherwise images would match because they share a style, such as a plain background.
    """
    device, dtype = runtime.device, runtime.dtype
    block_sums = [_to_float32(block, device).sum(0) for block in _iter_blocks(evaluation_features)]
    mean = _stack_with_flipped(torch.stack(block_sums)).sum(0) / (2 * len(evaluation_features))

    def normalize(images: Tensor) -> Tensor:
        return functional.normalize((images - mean).flatten(1))

    def compute_targets(block: NDArray[np.float16]) -> Tensor:
        return normalize(_stack_with_flipped(_to_float32(block, device)))

    # Filled block by block, because a float32 copy takes 4 GB for Open Images.
    targets = torch.empty(2 * len(evaluation_features), mean.numel(), device=device, dtype=dtype)
    for block, destination in zip(
        _iter_blocks(evaluation_features), targets.split(2 * _BLOCK_SIZE), strict=True
    ):
        destination.copy_(compute_targets(block))

    margin = _RECHECK_MARGIN_IN_EPS * torch.finfo(dtype).eps
    for block in _iter_blocks(features):
        queries = normalize(_to_float32(block, device))
        similarities = queries.to(dtype) @ targets.T
        max_similarities = similarities.amax(1).float()
        is_duplicate = max_similarities >= SIMILARITY_THRESHOLD + margin
        is_uncertain = ~is_duplicate & (max_similarities >= SIMILARITY_THRESHOLD - margin)
        is_candidate = (similarities[is_uncertain].float() >= SIMILARITY_THRESHOLD - margin).any(0)
        candidate_indices = is_candidate.view(-1, 2).any(1).nonzero()[:, 0].cpu().numpy()
        for candidates in _iter_blocks(evaluation_features[candidate_indices]):
            exact_similarities = queries[is_uncertain] @ compute_targets(candidates).T
            is_duplicate[is_uncertain] |= exact_similarities.amax(1) >= SIMILARITY_THRESHOLD
        yield is_duplicate.cpu().numpy()


def _to_float32(features: NDArray[np.float16], device: torch.device) -> Tensor:
    return torch.tensor(features, device=device).float()


def _iter_blocks(features: NDArray[np.float16]) -> Iterator[NDArray[np.float16]]:
    for start in range(0, len(features), _BLOCK_SIZE):
        yield features[start : start + _BLOCK_SIZE]


def _stack_with_flipped(features: Tensor) -> Tensor:
    """Follow each image with its mirror image. The class token stays at index 0."""
    grid_size = math.isqrt(features.shape[1] - 1)
    grid = np.arange(1, features.shape[1]).reshape(grid_size, grid_size)
    flipped = features[:, [0, *grid[:, ::-1].flat]]
    return torch.stack([features, flipped], 1).flatten(0, 1)
