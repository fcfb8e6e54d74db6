"""Counting, saving and loading CIDEr's document frequencies."""

import pickle
import warnings

import numpy as np
import pytest
import safetensors.numpy

from cc12m.errors import DataError, UserError
from cc12m.metrics import DocumentFrequencies, Scorer
from fixtures.caption_sets import (
    generate_random_captions,
    ignore_few_images_warning,
    read_evaluation_set,
)
from oracles.coco import compute_oracle_cider_from_tokens, compute_oracle_cider_with_frequencies

REFERENCES, PREDICTIONS = generate_random_captions(60, seed=0, vocabulary_size=6)


def compute_cider(references, predictions, frequencies=None, tokenized=False):
    scorer = Scorer(references, frequencies=frequencies, tokenized=tokenized)
    return scorer.score(predictions, ["CIDEr"])["CIDEr"]


def compute_cider_in_shards(references, predictions, shard_size, frequencies=None):
    shards = [slice(start, start + shard_size) for start in range(0, len(references), shard_size)]
    return np.concatenate(
        [
            compute_cider(references[shard], predictions[shard], frequencies).per_image
            for shard in shards
        ]
    )


@pytest.fixture
def saved_path(tmp_path):
    path = tmp_path / "frequencies.safetensors"
    DocumentFrequencies.count([["a b c d", "b a"], ["a b e"]] * 25).save(path)
    return path


def update_file(path, tensors=None, metadata=None):
    """Overwrite some tensors or metadata entries in a safetensors file."""
    with safetensors.safe_open(path, "numpy") as file:
        new_metadata = file.metadata() | (metadata or {})
    new_tensors = safetensors.numpy.load(path.read_bytes()) | (tensors or {})
    path.write_bytes(safetensors.numpy.save(new_tensors, new_metadata))


@pytest.mark.parametrize("shard_size", [1, 7])
def test_sharded_scores_equal_unsharded_scores_without_warning(shard_size):
    with warnings.catch_warnings(action="error"):
        frequencies = DocumentFrequencies.count(REFERENCES)
        actual = compute_cider_in_shards(REFERENCES, PREDICTIONS, shard_size, frequencies)
    expected = compute_oracle_cider_from_tokens(REFERENCES, PREDICTIONS)
    np.testing.assert_allclose(actual, expected, rtol=1e-12)
    assert np.array_equal(actual, compute_cider(REFERENCES, PREDICTIONS).per_image)


@ignore_few_images_warning
def test_real_shards_average_to_corpus_score_only_with_stored_frequencies(real_data):
    references, predictions = read_evaluation_set(real_data, "Flickr30K")
    expected = compute_cider(references, predictions).value
    frequencies = DocumentFrequencies.count(references)
    for shard_size in (2, 10, 50, 250):
        biased = compute_cider_in_shards(references, predictions, shard_size).mean()
        print(
            f"\nFlickr30K in shards of {shard_size}: {biased:.1f} against {expected:.1f}", end=" "
        )
        assert abs(biased - expected) > 1
        actual = compute_cider_in_shards(references, predictions, shard_size, frequencies).mean()
        assert actual == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("vocabulary_size", [3, 6, 9])
def test_frequencies_from_another_corpus_match_oracle(vocabulary_size):
    references, predictions = generate_random_captions(40, seed=1, vocabulary_size=vocabulary_size)
    scores = compute_cider(references, predictions, DocumentFrequencies.count(REFERENCES))
    expected = compute_oracle_cider_with_frequencies(REFERENCES, references, predictions)
    np.testing.assert_allclose(scores.per_image, expected, rtol=1e-12)


def test_document_frequencies_in_the_thousands_match_oracle():
    references = [["a b"]] * 4500 + [["a c"]] * 500
    predictions = ["a b c"] * 5000
    actual = compute_cider(references, predictions).per_image
    expected = compute_oracle_cider_from_tokens(references, predictions)
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


def test_save_and_load_round_trip(tmp_path):
    references = [*REFERENCES, ["é \ud800 \0 3\xa01/2"]]
    predictions = [*PREDICTIONS, "é \ud800 3"]
    path = tmp_path / "new" / "frequencies"
    original = DocumentFrequencies.count(references, tokenized=True)
    original.save(str(path))
    loaded = DocumentFrequencies.load(str(path))

    scores = compute_cider(references, predictions, loaded, tokenized=True)
    expected = compute_oracle_cider_from_tokens(references, predictions)
    np.testing.assert_allclose(scores.per_image, expected, rtol=1e-12)
    assert loaded.image_count == 61
    assert f"|df:{original.fingerprint}|" in scores.signature
    assert list(path.parent.iterdir()) == [path]


def test_fingerprint_does_not_depend_on_order():
    reversed_references = [captions[::-1] for captions in REFERENCES[::-1]]
    expected = DocumentFrequencies.count(REFERENCES).fingerprint
    assert DocumentFrequencies.count(reversed_references).fingerprint == expected


def test_fingerprint_depends_on_counts():
    additions = [[], [["x y"]], [["y x"]], [["x z"]], [["x y"], ["x y"]]]
    fingerprints = {
        DocumentFrequencies.count(REFERENCES + addition).fingerprint for addition in additions
    }
    assert len(fingerprints) == len(additions)


def test_count_rejects_single_image():
    with pytest.raises(UserError, match="a single image"):
        DocumentFrequencies.count([["a dog"]])


def test_scorer_rejects_path_as_frequencies(saved_path):
    with pytest.raises(UserError, match=r"frequencies is the PosixPath .*Frequencies\.load"):
        compute_cider(REFERENCES, PREDICTIONS, saved_path)


def test_constructor_rejects_references():
    with pytest.raises(UserError, match=r"DocumentFrequencies\.count"):
        DocumentFrequencies(REFERENCES, "words")


def test_load_rejects_every_truncation(saved_path):
    content = saved_path.read_bytes()
    for size in range(len(content)):
        saved_path.write_bytes(content[:size])
        with pytest.raises(DataError, match=r"truncated.* Count the frequencies again"):
            DocumentFrequencies.load(saved_path)


@pytest.mark.parametrize("bit_mask", [0x01, 0x04, 0x80])
def test_load_rejects_flipped_bit_at_every_offset(saved_path, bit_mask):
    content = saved_path.read_bytes()
    for offset in range(len(content)):
        corrupted = bytearray(content)
        corrupted[offset] ^= bit_mask
        saved_path.write_bytes(corrupted)
        with pytest.raises(DataError):
            DocumentFrequencies.load(saved_path)


@pytest.mark.parametrize("name", ["words", "begins.2", "rests.3", "counts.1", "counts.4"])
def test_load_rejects_inconsistent_tensor_lengths(saved_path, name):
    tensor = safetensors.numpy.load(saved_path.read_bytes())[name]
    update_file(saved_path, tensors={name: tensor[:-2]})
    with pytest.raises(DataError, match=r"corrupt\b"):
        DocumentFrequencies.load(saved_path)


@pytest.mark.parametrize(
    "content",
    [
        pickle.dumps({"ref_len": 2, "document_frequency": {("a",): 1}}),
        safetensors.numpy.save({"weight": np.ones(3)}),
        b"{}",
    ],
    ids=["pickle", "weights", "json"],
)
def test_load_rejects_other_file_formats(saved_path, content):
    saved_path.write_bytes(content)
    with pytest.raises(DataError, match=f"{saved_path.name}: .*not a file of document frequencies"):
        DocumentFrequencies.load(saved_path)


def test_load_rejects_unknown_format_version(saved_path):
    update_file(saved_path, metadata={"format_version": "2"})
    with pytest.raises(DataError, match="expected format version 1, got 2"):
        DocumentFrequencies.load(saved_path)


def test_load_reports_missing_file(tmp_path):
    with pytest.raises(DataError, match="absent: no such file"):
        DocumentFrequencies.load(tmp_path / "absent")


def test_save_reports_unwritable_path(saved_path):
    with pytest.raises(DataError, match="is a directory"):
        DocumentFrequencies.load(saved_path).save(saved_path.parent)
