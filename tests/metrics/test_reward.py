"""`CiderReward` against pycocoevalcap's CIDEr on strings of token ids."""

import pickle

import numpy as np
import pytest

from cc12m.errors import UserError
from cc12m.metrics import CiderReward, DocumentFrequencies, Scorer, ScoringWarning
from fixtures.caption_sets import ignore_few_images_warning
from oracles.coco import compute_oracle_cider_with_frequencies


def generate_padded_ids(shape, seed, min_length=1):
    """Return ids from 1 to 6, padded with the end token 0. Full-length rows have no end token."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(min_length, shape[-1] + 1, size=(*shape[:-1], 1))
    return np.where(np.arange(shape[-1]) < lengths, rng.integers(1, 7, size=shape), 0)


REFERENCES = generate_padded_ids((60, 3, 9), seed=0)
IMAGES = np.array([59, 0, 17, 17])
SAMPLES = generate_padded_ids((4, 5, 8), seed=1, min_length=0)


def format_ids(row, keep_end):
    """Join the ids up to the end token. With `keep_end`, self-critical.pytorch does the same."""
    token_ids = list(row)
    if 0 in token_ids:
        end_index = token_ids.index(0)
        token_ids = token_ids[: end_index + 1] if keep_end else token_ids[:end_index]
    return " ".join(map(str, token_ids))


def compute_expected_rewards(keep_end=True, corpus=REFERENCES):
    """Return the oracle's rewards for `SAMPLES`, with the document frequencies of `corpus`."""

    def format_rows(rows):
        return [format_ids(row, keep_end) for row in rows]

    rewards = compute_oracle_cider_with_frequencies(
        list(map(format_rows, corpus)),
        list(map(format_rows, REFERENCES[IMAGES.repeat(5)])),
        format_rows(SAMPLES.reshape(20, -1)),
    )
    return rewards.reshape(4, 5)


@pytest.fixture(scope="module")
def reward():
    return CiderReward(REFERENCES, end=0)


@pytest.mark.parametrize("keep_end", [True, False])
def test_rewards_match_oracle_with_training_set_frequencies(keep_end):
    rewards = CiderReward(REFERENCES, end=0, keep_end=keep_end)(IMAGES, SAMPLES)
    np.testing.assert_allclose(rewards, compute_expected_rewards(keep_end), rtol=1e-12)


def prepend_tokens(prefix, token_ids):
    prefixes = np.broadcast_to(np.array(prefix, int), (*token_ids.shape[:-1], len(prefix)))
    return np.concatenate([prefixes, token_ids], axis=-1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("keep_end", [True, False])
@pytest.mark.parametrize(
    ("reference_prefix", "sample_prefix", "start"),
    [
        pytest.param([0], [0], None, id="GPT-2"),
        pytest.param([], [0], None, id="GPT-2, start token in samples only"),
        pytest.param([0], [], None, id="GPT-2, start token in references only"),
        pytest.param([0], [0], 0, id="GPT-2, explicit start"),
        pytest.param([], [101], 101, id="BERT"),
        pytest.param([9], [0, 9], 9, id="BART"),
    ],
)
def test_start_tokens_do_not_change_rewards(reference_prefix, sample_prefix, start, keep_end):
    references = prepend_tokens(reference_prefix, REFERENCES)
    reward = CiderReward(references, end=0, keep_end=keep_end, start=start)
    actual = reward(IMAGES, prepend_tokens(sample_prefix, SAMPLES))
    np.testing.assert_allclose(actual, compute_expected_rewards(keep_end), rtol=1e-12)


def test_reward_does_not_depend_on_batch(reward):
    assert reward([17], SAMPLES[2:3, 4:]) == reward(IMAGES, SAMPLES)[2, 4]


def test_end_token_and_padding_ids_are_arbitrary():
    def remap_ids(token_ids):
        is_padding = (token_ids == 0).cumsum(-1) > 1
        return np.where(is_padding, -100, 50256 - token_ids)

    rewards = CiderReward(remap_ids(REFERENCES), end=50256)(IMAGES, remap_ids(SAMPLES))
    np.testing.assert_allclose(rewards, compute_expected_rewards(), rtol=1e-12)


@pytest.mark.parametrize(
    "convert",
    [np.ndarray.tolist, np.asfortranarray, lambda token_ids: token_ids.astype(np.uint8)],
    ids=["lists", "strided", "uint8"],
)
def test_array_likes_are_accepted(convert):
    rewards = CiderReward(convert(REFERENCES), end=0)(convert(IMAGES), convert(SAMPLES))
    np.testing.assert_allclose(rewards, compute_expected_rewards(), rtol=1e-12)


def test_flat_samples_and_baselines_give_one_reward_per_row(reward):
    expected, flat_samples = compute_expected_rewards(), SAMPLES.reshape(20, 8)
    np.testing.assert_allclose(reward(IMAGES, flat_samples), expected.ravel(), rtol=1e-12)
    np.testing.assert_allclose(reward(IMAGES.repeat(5), flat_samples), expected.ravel(), rtol=1e-12)
    np.testing.assert_allclose(reward(IMAGES, SAMPLES[:, 2]), expected[:, 2], rtol=1e-12)


def test_tensor_samples_give_float32_tensor_rewards():
    torch = pytest.importorskip("torch")
    references, images, samples = map(torch.tensor, (REFERENCES, IMAGES, SAMPLES))
    rewards = CiderReward(references, end=0)(images, samples)
    torch.testing.assert_close(rewards, torch.tensor(compute_expected_rewards()).float())


def test_tensor_rewards_are_on_the_device_of_the_samples(reward):
    torch = pytest.importorskip("torch")

    class AcceleratorTensor(torch.Tensor):
        """A CPU tensor that reports another device, so that the test needs no GPU."""

        device = torch.device("meta")

    assert reward(IMAGES, torch.tensor(SAMPLES).as_subclass(AcceleratorTensor)).is_meta


@pytest.mark.parametrize("keep_end", [True, False])
@pytest.mark.parametrize("corpus", [None, REFERENCES[:55]], ids=["own", "stored frequencies"])
def test_unpickled_reward_matches_oracle(corpus, keep_end):
    options = {"end": 0, "keep_end": keep_end, "start": 9}
    frequencies = None if corpus is None else DocumentFrequencies.count_ids(corpus, **options)
    reward = CiderReward(prepend_tokens([9], REFERENCES), frequencies=frequencies, **options)
    actual = pickle.loads(pickle.dumps(reward))(IMAGES, prepend_tokens([9], SAMPLES))
    expected = compute_expected_rewards(keep_end, REFERENCES if corpus is None else corpus)
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


@ignore_few_images_warning
def test_ragged_references_are_accepted():
    reward = CiderReward([[[1, 2, 3, 0]], [[4, 0], [5, 6, 7, 8, 0]], np.array([[9, 0]])], end=0)
    # Only the end token occurs in every image, so it has zero weight.
    assert reward([0], [[[1, 2, 3, 0, 5], [0, 1, 2, 3, 0]]])[0] == pytest.approx([1000, 0])


def test_empty_batch_returns_empty_rewards(reward):
    assert reward([], np.zeros((0, 5, 8), int)).shape == (0, 5)


def test_saved_frequencies_from_another_corpus_are_used(tmp_path):
    corpus, path = generate_padded_ids((80, 2, 12), seed=2), tmp_path / "frequencies"
    DocumentFrequencies.count_ids(corpus, end=0).save(path)
    reward = CiderReward(REFERENCES, end=0, frequencies=DocumentFrequencies.load(path))
    expected = compute_expected_rewards(corpus=corpus)
    np.testing.assert_allclose(reward(IMAGES, SAMPLES), expected, rtol=1e-12)


def test_frequencies_with_different_unit_are_rejected():
    frequencies = DocumentFrequencies.count_ids(REFERENCES, end=0)
    with pytest.raises(UserError, match=r"end token 0 kept, but .* end token 0 dropped"):
        CiderReward(REFERENCES, end=0, keep_end=False, frequencies=frequencies)
    with pytest.raises(UserError, match=r"on token ids .* but the captions are words"):
        Scorer([["a"]], frequencies=frequencies).score(["a"], ["CIDEr"])


def test_all_padding_reference_warns_as_blank():
    references = REFERENCES.copy()
    references[4, 2] = 0
    with pytest.warns(ScoringWarning, match=r"no words in references\[4\]\[2\]\."):
        CiderReward(references, end=0)


@pytest.mark.parametrize(
    ("images", "samples", "message"),
    [
        ([0, 1, 2, 60], SAMPLES, "images contains 60, but there are references for 60 images"),
        ([0, 1, 2, -1], SAMPLES, "images contains -1"),
        ([0, 1], SAMPLES, "images has length 2 and samples has length 4"),
        (IMAGES, SAMPLES[0], "images has length 4 and samples has length 5"),
        ([], SAMPLES[0], "images has length 0 and samples has length 5"),
        (IMAGES, SAMPLES[0, 0], r"int64 of shape \[8\]. Pass .* \[B, K, T\] or \[B \* K, T\]"),
        (IMAGES, SAMPLES / 2, "samples is float64"),
        ([0], [[[1, 2], [1]]], "samples is the list"),
    ],
)
def test_invalid_batch_is_rejected(reward, images, samples, message):
    with pytest.raises(UserError, match=message):
        reward(images, samples)


@pytest.mark.parametrize(
    ("references", "message"),
    [
        ([["a dog"], ["a cat"]], r"references\[0\]\[0\] is str.* Pass integers"),
        ([[1, 2, 0], [3, 0]], r"references\[0\]\[0\] is int64 of shape \[\]"),
        ([[[1, 0]], []], r"references\[1\] is empty"),
    ],
)
def test_invalid_references_are_rejected(references, message):
    with pytest.raises(UserError, match=message):
        CiderReward(references, end=0)


def test_end_token_missing_from_references_warns():
    with pytest.warns(UserWarning, match="No reference contains the end token 99"):
        CiderReward([[[index, 1, 0]] for index in range(60)], end=99)
