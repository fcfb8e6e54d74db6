"""Retrieval recall against a sort-based reference, and on degenerate embeddings."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cc12m.errors import UserError
from cc12m.metrics.bootstrap import resample
from cc12m.metrics.recall import RECALL_METRICS, recall


def compute_recall_values(images, texts, image_of):
    return [scores.value for scores in recall(images, texts, image_of).values()]


def compute_recall_by_sorting(similarities, image_of):
    """Sort each query's candidates by similarity, with the correct ones last on ties."""
    is_pair = image_of[:, None] == np.arange(similarities.shape[1])
    values = []
    for scores, is_correct in (similarities, is_pair), (similarities.T, is_pair.T):
        ranked = np.take_along_axis(is_correct, np.lexsort((is_correct, -scores)), axis=1)
        values += [100 * ranked[:, :k].any(axis=1).mean() for k in (1, 5, 10)]
    return values


def compute_similarities(images, texts):
    """Return the cosine similarities, `[texts, images]`."""
    images, texts = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (images, texts))
    return texts @ images.T


def generate_pairing(rng, image_count, text_count):
    """Return a random image index for each text, such that every image has a text."""
    extra_indices = rng.integers(image_count, size=text_count - image_count)
    return rng.permutation(np.concatenate([np.arange(image_count), extra_indices]))


@pytest.mark.parametrize("offset", [0, 12], ids=["zero mean", "similarities near 1"])
def test_multiple_tiles_match_sorting(offset):
    rng = np.random.default_rng(0)
    image_of = generate_pairing(rng, 1100, 2100)
    images = rng.normal(size=(1100, 96))
    texts = images[image_of] + 3 * rng.normal(size=(2100, 96))
    images, texts = images + offset, (texts + offset) * rng.uniform(0.1, 10, size=(2100, 1))
    expected = compute_recall_by_sorting(compute_similarities(images, texts), image_of)
    assert 10 < expected[0] < expected[1] < expected[2] < 95
    assert compute_recall_values(images, texts, image_of) == pytest.approx(expected)
    assert tuple(recall(images, texts, image_of)) == RECALL_METRICS


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(1, 40), st.integers(0, 60), st.integers(1, 30), st.integers(2, 700))
def test_duplicate_embeddings_tie_at_any_row_and_norm(
    image_count, extra_text_count, unique_count, dimension
):
    rng = np.random.default_rng([image_count, extra_text_count, unique_count, dimension])
    image_of = generate_pairing(rng, image_count, image_count + extra_text_count)
    unique_images = rng.normal(size=(unique_count, dimension))
    image_indices = rng.integers(unique_count, size=image_count)
    unique_texts = unique_images + rng.normal(size=unique_images.shape)
    text_indices = image_indices[image_of]
    similarities = compute_similarities(unique_images, unique_texts)
    expected = compute_recall_by_sorting(
        similarities[np.ix_(text_indices, image_indices)], image_of
    )
    images, texts = (
        (rows * rng.uniform(0.5, 50, size=(len(rows), 1))).astype(np.float32)
        for rows in (unique_images[image_indices], unique_texts[text_indices])
    )
    assert compute_recall_values(images, texts, image_of) == pytest.approx(expected)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int8])
def test_constant_embeddings_score_zero(dtype):
    images, texts = np.full((37, 771), 100, dtype), np.full((185, 771), 3, dtype)
    assert compute_recall_values(images, texts, np.arange(185) // 5) == [0] * 6


def test_texts_of_same_image_do_not_compete():
    images, texts = np.eye(20), np.eye(20).repeat(15, axis=0)
    assert compute_recall_values(images, texts, np.arange(300) // 15) == [100] * 6


def test_text_to_image_averages_over_texts_and_resamples_images():
    texts = [[1, 0], [1, 0], [1, 0], [1, 0.5]]
    scores = recall(np.eye(2), texts, [0, 0, 0, 1])
    assert scores["R@1"].value == 75
    assert scores["R@1"].per_image.tolist() == [100, 0]
    assert set(resample(scores)["R@1"].replicates) == {0, 75, 100}


def test_similarity_matrix_is_not_materialized():
    rng = np.random.default_rng(0)
    images, texts = rng.normal(size=(5000, 8)), rng.normal(size=(10_000, 8))
    tracemalloc.start()
    recall(images, texts, np.arange(10_000) // 2)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    float32_matrix_bytes = 4 * 5000 * 10_000
    assert peak_bytes < float32_matrix_bytes / 10


@pytest.mark.parametrize(
    ("images", "image_of", "message"),
    [
        ([[1, 0], [0, 0]], [0, 1], "image embedding in row 1 is zero"),
        ([[1, np.nan], [0, 1]], [0, 1], "row 0 is not finite"),
        ([[1, 0], [np.inf, 1]], [0, 1], "row 1 is not finite"),
        (np.ones((2, 3)), [0, 1], "3 dimensions and the text embeddings have 2"),
        (np.ones((2, 4, 2)), [0, 1], r"shape \[2, 4, 2\]"),
        (np.ones((0, 2)), [0, 1], r"shape \[0, 2\]"),
        (np.eye(2), [0], "each of the 2 texts"),
        (np.eye(2), [0.0, 1.5], "one integer"),
        (np.eye(2), [1, 2], "from 0 to 1"),
        (np.eye(2), [0, -1], "paired with image -1"),
        (np.eye(2), [0, 0], "such as row 1"),
    ],
)
def test_invalid_input_is_rejected(images, image_of, message):
    with pytest.raises(UserError, match=message):
        recall(images, np.eye(2), image_of)
