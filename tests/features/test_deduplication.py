"""Near-duplicate detection. docs/data.md reports the results on real photos."""

import io
import itertools

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from cc12m.data.datasets.flickr import Flickr8k
from cc12m.data.images import load_pixels
from cc12m.experiments.scales import FLICKR8K
from cc12m.features import deduplication
from cc12m.features.deduplication import (
    SIMILARITY_THRESHOLD,
    build_kept_indices,
    load_duplicate_indices,
)
from cc12m.models.backbone import Backbone
from cc12m.models.runtime import Runtime
from fixtures.sample_files import encode_image

RUNTIME = Runtime(torch.device("cpu"), torch.float32)
ORIGINAL_COUNT = 20
UNRELATED_COUNT = 40
EDITS = {
    "recompressed": lambda image: encode_image(image, quality=40),
    "resized": lambda image: encode_image(image.resize((128, 128))),
    "padded": lambda image: encode_image(
        ImageOps.pad(image.resize((256, 170)), (256, 256), color="white")
    ),
    "cropped": lambda image: encode_image(ImageOps.crop(image, image.width // 20)),
    "grey": lambda image: encode_image(image.convert("L")),
    "mirrored": lambda image: encode_image(ImageOps.mirror(image)),
}


def test_all_edited_copies_of_real_photos_are_found_and_no_unrelated_photo(real_data, tmp_path):
    # In float32: one mirrored copy is so close to the threshold that bf16 rounding could decide it.
    backbone = Backbone(FLICKR8K.image_input, RUNTIME)

    def compute_features(contents):
        pixels = [load_pixels(content, backbone.image_size) for content in contents]
        return backbone(np.stack(pixels))

    def count_duplicates(name, contents):
        directory = tmp_path / name
        directory.mkdir()
        features = compute_features(contents)
        build_kept_indices(directory, directory, features, original_features, RUNTIME, name)
        duplicate_count = len(load_duplicate_indices(directory, len(features)))
        print(f"{name}: {duplicate_count} of {len(features)}")
        return duplicate_count

    samples = Flickr8k(real_data / "flickr8k").iter_samples("train")
    photos = [sample.image for sample in itertools.islice(samples, 0, None, 100)]
    assert len(photos) == ORIGINAL_COUNT + UNRELATED_COUNT
    originals = photos[:ORIGINAL_COUNT]
    original_features = compute_features(originals)
    assert count_duplicates("unrelated", photos[ORIGINAL_COUNT:]) == 0
    counts = {
        name: count_duplicates(name, [edit(Image.open(io.BytesIO(photo))) for photo in originals])
        for name, edit in EDITS.items()
    }
    assert counts == dict.fromkeys(EDITS, ORIGINAL_COUNT)


def compute_max_similarities(features, evaluation_features):
    """Return each image's highest cosine similarity in float64, for features with a 2 x 2 grid."""
    targets = np.concatenate([evaluation_features, evaluation_features[:, [0, 2, 1, 4, 3]]])
    mean = targets.mean(0, np.float64)
    queries, targets = ((array - mean).reshape(len(array), -1) for array in (features, targets))
    norms = np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(targets, axis=1))
    return (queries @ targets.T / norms).max(1)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_similarities_near_the_threshold_are_classified_as_in_float64(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(deduplication, "_BLOCK_SIZE", 64)
    rng = np.random.default_rng(0)
    evaluation_features = rng.normal(1, 1, (100, 5, 8)).astype(np.float16)
    # This noise gives each copy a similarity of about 0.8 to its original.
    features = evaluation_features.repeat(10, axis=0) + rng.normal(0, 0.75, (1000, 5, 8))
    features[::2] = features[::2, [0, 2, 1, 4, 3]]
    features = features.astype(np.float16)
    differences = compute_max_similarities(features, evaluation_features) - SIMILARITY_THRESHOLD
    assert (abs(differences) < torch.finfo(torch.bfloat16).eps / 4).sum() > 10

    runtime = Runtime(torch.device("cpu"), dtype)
    build_kept_indices(tmp_path, tmp_path, features, evaluation_features, runtime, "")
    assert np.load(tmp_path / "kept.npy").tolist() == np.flatnonzero(differences < 0).tolist()


def test_deduplication_resumes_at_the_last_complete_block(tmp_path, monkeypatch):
    monkeypatch.setattr(deduplication, "_BLOCK_SIZE", 4)
    features = np.random.default_rng(0).normal(size=(30, 5, 32)).astype(np.float16)
    evaluation_features = features[[1, 5, 9, 10, 17, 29]]
    # Flags 2 and 4 are false positives. Flag 2 is in a complete block, so it is not recomputed.
    (tmp_path / "copies").write_bytes(bytes([0, 1, 1, 0, 1, 1]))
    build_kept_indices(tmp_path, tmp_path, features, evaluation_features, RUNTIME, "")
    expected = [1, 2, 5, 9, 10, 17, 29]
    assert set(range(30)) - set(np.load(tmp_path / "kept.npy")) == set(expected)
    assert load_duplicate_indices(tmp_path, 30).tolist() == expected
