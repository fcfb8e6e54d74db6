"""Compares CLIPScore with an independent implementation, on a tiny random CLIP."""

import random
import string
from pathlib import Path

import numpy as np
import pytest

from cc12m.cache import Cache
from cc12m.data.retrieval_sets import open_retrieval_set
from cc12m.errors import UserError
from cc12m.evaluation.embedding import embed
from cc12m.evaluation.encoders import open_encoder
from cc12m.evaluation.similarity.clip_score import compute_clip_scores
from cc12m.metrics import ScoringWarning
from cc12m.models.pretrained.clip import PretrainedDualEncoder
from fixtures import tiny_clip
from fixtures.sample_files import make_image
from oracles.clip_score import ReferenceClipScorer

# A local directory takes precedence over the model of that name on Hugging Face.
DEFAULT_MODEL = Path("openai/clip-vit-base-patch32")
IMAGE_SIZES = [(32, 32), (48, 32), (20, 40), (64, 48)] * 3
NAMES = [f"{index}.png" for index in range(len(IMAGE_SIZES))]


def make_captions(count, seed):
    rng = random.Random(seed)
    return ["".join(rng.choices(string.ascii_letters, k=rng.randint(1, 8))) for _ in range(count)]


REFERENCES = [make_captions(1 + index % 3, seed=index) for index in range(len(NAMES))]
SYSTEMS = [make_captions(len(NAMES), seed) for seed in (100, 101)]


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny_clip.save_model("clip", DEFAULT_MODEL)
    Path("images").mkdir()
    for seed, (name, size) in enumerate(zip(NAMES, IMAGE_SIZES, strict=True)):
        make_image(seed, size).save(Path("images", name))


def compute_scores(systems=SYSTEMS, names=NAMES, model=None):
    cache = Cache(Path("cache"))
    return compute_clip_scores(Path("images"), names, REFERENCES, systems, model=model, cache=cache)


def compute_expected_scores(captions):
    """Return CLIPScore and RefCLIPScore in points, `[2, images]`."""
    scorer = ReferenceClipScorer(DEFAULT_MODEL)
    paths = [Path("images", name) for name in NAMES]
    return 100 * np.array(list(map(scorer.score_caption, paths, captions, REFERENCES))).T


def assert_scores_match(scores, expected):
    assert list(scores) == ["CLIPScore", "RefCLIPScore"]
    np.testing.assert_allclose([score.per_image for score in scores.values()], expected, atol=1e-3)
    assert [score.value for score in scores.values()] == pytest.approx(expected.mean(1), abs=1e-3)


def test_each_systems_scores_match_the_oracle():
    expected = np.array([compute_expected_scores(captions) for captions in SYSTEMS])
    assert 0.2 < np.mean(expected == 0) < 0.9  # Both positive and negative cosines occur.
    for scores, expected_scores in zip(compute_scores(), expected, strict=True):
        assert_scores_match(scores, expected_scores)


def test_long_captions_are_truncated_and_counted():
    captions = [caption + "z" * 20 for caption in SYSTEMS[0][:5]] + SYSTEMS[0][5:]
    with pytest.warns(ScoringWarning, match="5 of 12 captions of system 2 exceed"):
        _, scores = compute_scores([SYSTEMS[0], captions])
    assert_scores_match(scores, compute_expected_scores(captions))


def test_a_blank_caption_scores_0():
    blank_captions = [" "] * len(NAMES)
    assert compute_expected_scores(blank_captions).any()  # The prefix alone would score.
    (scores,) = compute_scores([blank_captions])
    assert_scores_match(scores, np.zeros((2, len(NAMES))))


def test_images_are_embedded_once_and_shared_with_recall(monkeypatch):
    monkeypatch.setattr("cc12m.models.runtime.cpu_has_bf16", lambda: False)
    image_counts = []
    embed_images = PretrainedDualEncoder.embed_images

    def count_images(model, images):
        image_counts.append(len(images))
        return embed_images(model, images)

    monkeypatch.setattr(PretrainedDualEncoder, "embed_images", count_images)
    compute_scores()
    compute_scores(SYSTEMS[:1])
    Path("images/captions.csv").write_text(
        "image,caption\n" + "".join(f"{name},a dog\n" for name in NAMES)
    )
    dataset = open_retrieval_set(Path("images/captions.csv"))
    embed(open_encoder(str(DEFAULT_MODEL)), dataset, Cache(Path("cache")))
    assert image_counts == [len(NAMES)]


def test_another_encoder_gets_other_metric_names():
    tiny_clip.save_model("clip", Path("laion/other-clip"))
    (scores,) = compute_scores(SYSTEMS[:1], model="laion/other-clip")
    assert list(scores) == ["ImageScore[other-clip]", "RefImageScore[other-clip]"]
    assert "model:laion/other-clip|" in scores["ImageScore[other-clip]"].signature


def test_images_are_located_by_id():
    (scores,) = compute_scores(SYSTEMS[:1], names=[Path(name).stem for name in NAMES])
    assert_scores_match(scores, compute_expected_scores(SYSTEMS[0]))


def test_images_in_the_working_directory_are_not_used():
    for name in NAMES:
        Path("images", name).rename(name)
    with pytest.raises(UserError, match="12 of 12 images are missing"):
        compute_scores()


def test_missing_and_corrupt_images_are_errors():
    Path("images/3.png").write_text("text")
    with pytest.raises(UserError, match=r"3\.png.*1 of 12 images cannot be decoded"):
        compute_scores()
    Path("images/5.png").unlink()
    with pytest.raises(UserError, match=r"1 of 12 images are missing, such as 5\.png"):
        compute_scores()


def test_a_system_needs_one_caption_per_image():
    with pytest.raises(UserError, match="one entry for each"):
        compute_scores([SYSTEMS[0][:-1]])
