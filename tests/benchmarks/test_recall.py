"""Benchmarks all six recall metrics on synthetic embeddings.

Each text embedding is its image's embedding plus noise, scaled to give a realistic recall.
"""

import json
from functools import cache, partial
from itertools import product

import numpy as np
import pytest

from baselines import ranking
from baselines.timing import OURS, run_benchmark, run_cc12m, run_python
from cc12m.metrics.recall import recall

WIDTH = 512
TEXTS_PER_IMAGE = 5
SMALL_IMAGE_COUNT = 1000
LARGE_IMAGE_COUNT = 5000
CASES = list(product([SMALL_IMAGE_COUNT, LARGE_IMAGE_COUNT], [OURS, "torch.topk", "bare NumPy"]))


def generate_embeddings(image_count):
    rng = np.random.default_rng(0)
    text_count = TEXTS_PER_IMAGE * image_count
    image_of = np.arange(text_count) // TEXTS_PER_IMAGE
    images = rng.standard_normal((image_count, WIDTH), np.float32)
    texts = images[image_of] + 6 * rng.standard_normal((text_count, WIDTH), np.float32)
    return {"images": images, "texts": texts, "image_of": image_of}


def compute_recalls(images, texts, image_of):
    return [scores.value for scores in recall(images, texts, image_of).values()]


@cache
def get_expected_recalls(image_count):
    """Return our recalls, with a tolerance for the baselines' tie-breaking and rounding."""
    return pytest.approx(compute_recalls(**generate_embeddings(image_count)), abs=0.05)


def describe_size(image_count):
    return f"{image_count:,} x {TEXTS_PER_IMAGE * image_count:,} synthetic embeddings"


@pytest.mark.parametrize(("image_count", "implementation"), CASES)
def test_command(benchmark, tmp_path, image_count, implementation):
    path = tmp_path / "embeddings.npz"
    np.savez(path, **generate_embeddings(image_count))

    def run_ours():
        metrics = json.loads(run_cc12m("recall", path, "--out", tmp_path, "--json"))["metrics"]
        return [estimate["value"] for estimate in metrics.values()]

    def run_baseline():
        return list(map(float, run_python(ranking.__file__, implementation, path).split()))

    function = run_ours if implementation == OURS else run_baseline
    group = f"`cc12m recall`, {describe_size(image_count)}"
    rounds = 3 if image_count == SMALL_IMAGE_COUNT else 2
    actual = run_benchmark(benchmark, group, implementation, function, rounds)
    assert actual == get_expected_recalls(image_count)


# The one-hot baseline takes almost a minute at the large size, so it runs only at the small one.
@pytest.mark.parametrize(
    ("image_count", "implementation"), [*CASES, (SMALL_IMAGE_COUNT, "CLIP_benchmark's way")]
)
def test_function(benchmark, image_count, implementation):
    compute = compute_recalls if implementation == OURS else ranking.BASELINES[implementation]
    function = partial(compute, **generate_embeddings(image_count))
    group = f"`recall`, {describe_size(image_count)}"
    rounds = 7 if image_count == SMALL_IMAGE_COUNT else 2
    actual = run_benchmark(benchmark, group, implementation, function, rounds)
    assert actual == get_expected_recalls(image_count)
