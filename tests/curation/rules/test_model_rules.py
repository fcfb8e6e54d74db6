"""The rules that use models. Tests of accuracy load the real models, and the others tiny ones."""

import json

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers

from cc12m.curation.pipeline import curate
from cc12m.curation.preset import Preset
from cc12m.data.images import CorruptImageError
from cc12m.errors import UserError
from cc12m.models.pretrained.clip import PretrainedDualEncoder
from fixtures import tiny_clip
from fixtures.alt_text import read_kept, read_outcomes
from fixtures.sample_files import make_jpeg, write_tar

IMAGE_MODEL_RULES = ["unsafe_image", "agreement"]
ORIGINAL_SIZE = {"original_width": 640, "original_height": 480}
DOG_PAIR = (make_jpeg(0), "A dog on a beach")


@pytest.fixture
def curate_pairs(tmp_path):
    """Curates `(image, caption)` pairs to `tmp_path / "out"`. `config` is TOML text."""

    def curate_pairs(pairs, config="", preset_name="cc12m", skip=("person_names",), metadata=None):
        members = {}
        for index, (image, caption) in enumerate(pairs):
            record = json.dumps(ORIGINAL_SIZE | (metadata or {}) | {"caption": caption})
            members |= {f"{index}.jpg": image, f"{index}.json": record, f"{index}.txt": caption}
        (tmp_path / "config.toml").write_text(config)
        preset = Preset.load(preset_name, tmp_path / "config.toml").without(skip)
        return curate(write_tar(tmp_path / "in/0.tar", members), tmp_path / "out", preset)

    return curate_pairs


@pytest.fixture
def tiny_clip_config(tmp_path):
    """A TOML line that selects a tiny, randomly initialised CLIP."""
    tiny_clip.save_model("clip", tmp_path / "clip")
    return f"models.image_text = '{tmp_path / 'clip'}'\n"


@pytest.fixture
def offline(monkeypatch):
    def raise_connection_error(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", raise_connection_error)


def test_no_output_file_contains_a_masked_name(curate_pairs, tmp_path, capsys):
    caption = "Barack Obama gives a speech in a hall"
    metadata = {"exif": caption, "alt": caption}
    pairs = [
        (make_jpeg(0), caption),
        (make_jpeg(1), "Barack Obama"),
    ]  # `length` rejects the second.
    curate_pairs(pairs, skip=IMAGE_MODEL_RULES, metadata=metadata)
    assert read_kept(tmp_path / "out")[0]["caption"] == "<PERSON> gives a speech in a hall"
    output_bytes = b"".join(
        path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()
    )
    assert b"gives a speech" in output_bytes
    assert b"Obama" not in output_bytes
    assert "No rule masked names" not in capsys.readouterr().err


def test_cc3m_rejects_captions_that_are_too_short_after_rewriting(curate_pairs, tmp_path):
    captions = [
        "Harrison Ford and Calista Flockhart attend the film premiere in Venice on May 5, 2003.",
        "A tram in Lisbon",
    ]
    pairs = [(make_jpeg(0), caption) for caption in captions]
    curate_pairs(pairs, preset_name="cc3m", skip=IMAGE_MODEL_RULES)
    assert [outcome for _, outcome in read_outcomes(tmp_path / "out")] == [
        ("kept", "people attend the film premiere."),
        ("rejected", "rewritten_length"),
    ]


@pytest.mark.parametrize(
    ("preset_name", "rule"),
    [
        ("cc12m", "person_names"),
        ("cc3m", "hypernyms"),
        ("cc12m", "unsafe_image"),
        ("cc12m", "agreement"),
    ],
)
def test_missing_default_model_stops_the_run(curate_pairs, offline, tmp_path, preset_name, rule):
    skip = {"person_names", "hypernyms", *IMAGE_MODEL_RULES} - {rule}
    with pytest.raises(UserError, match=f"Could not download .*add --skip {rule}"):
        curate_pairs([DOG_PAIR], preset_name=preset_name, skip=skip)
    assert not (tmp_path / "out").exists()


def test_a_model_that_no_pair_reaches_is_not_loaded(curate_pairs, offline):
    funnel = curate_pairs([(make_jpeg(0), "dog")], skip=())
    assert (funnel.rejected, funnel.models) == (1, {})


@pytest.mark.parametrize("key", ["models.image_text", "unsafe_image.classifier"])
def test_missing_user_specified_model_stops_the_run(curate_pairs, offline, key):
    with pytest.raises(UserError, match="my/model"):
        curate_pairs([DOG_PAIR], f"{key} = 'my/model'")


@pytest.mark.parametrize(
    ("rule", "word", "rank", "expected_kept"),
    [
        ("agreement", "dog", 10, 1),
        ("agreement", "dog", 11, 0),
        ("unsafe_image", "hentai", 10, 0),
        ("unsafe_image", "hentai", 11, 1),
    ],
)
def test_label_matches_up_to_rank_10(
    curate_pairs, tiny_clip_config, monkeypatch, rule, word, rank, expected_kept
):
    """The mocked embeddings put `word` at `rank` among 20 reference labels."""

    def embed_texts(_, texts):
        if len(texts) == 20:
            return -np.arange(1.0, 21)[:, None]
        return np.array([[0.5 - rank if text == f"a photo of {word}." else -99] for text in texts])

    def embed_images(_, images):
        return np.ones((len(images), 1))

    monkeypatch.setattr(PretrainedDualEncoder, "embed_texts", embed_texts)
    monkeypatch.setattr(PretrainedDualEncoder, "embed_images", embed_images)
    config = tiny_clip_config + "models.labels = 20"
    skip = {"person_names", *IMAGE_MODEL_RULES} - {rule}
    funnel = curate_pairs([(make_jpeg(0), "Some dogs on a beach")], config, skip=skip)
    assert funnel.kept == expected_kept


@pytest.mark.parametrize(("top", "expected_texts"), [(21, []), (1, ["a photo of walrus."])])
def test_a_new_word_is_embedded_only_if_no_reference_label_matches(
    curate_pairs, tiny_clip_config, monkeypatch, top, expected_texts
):
    """Of the caption's nouns, "time" is a reference label and ranks last, and "walrus" first."""
    new_texts = []

    def embed_texts(_, texts):
        if len(texts) == 1:
            new_texts.extend(texts)
        scores = {"a photo of walrus.": 1.0, "a photo of time.": -1.0}
        return np.array([[scores.get(text, 0.0)] for text in texts])

    monkeypatch.setattr(PretrainedDualEncoder, "embed_texts", embed_texts)
    monkeypatch.setattr(PretrainedDualEncoder, "embed_images", lambda *_: np.ones((1, 1)))
    config = tiny_clip_config + f"models.labels = 20\nagreement.top = {top}"
    pairs = [(make_jpeg(0), "A walrus at the time")]
    funnel = curate_pairs(pairs, config, skip=("person_names", "unsafe_image"))
    assert (funnel.kept, new_texts) == (1, expected_texts)


def test_each_remaining_image_is_embedded_once(curate_pairs, tiny_clip_config, monkeypatch):
    embedded_images, embed_images = [], PretrainedDualEncoder.embed_images

    def record_and_embed(encoder, images):
        embedded_images.extend(images)
        return embed_images(encoder, images)

    monkeypatch.setattr(PretrainedDualEncoder, "embed_images", record_and_embed)
    config = tiny_clip_config + "unsafe_image.top = 1\nunsafe_image.labels = ['time']"
    pairs = [DOG_PAIR, (make_jpeg(1), "dog"), (make_jpeg(2), "A cat on a mat")]
    funnel = curate_pairs(pairs, config)
    assert len(embedded_images) == 2
    assert [stage.reached for stage in funnel.stages if stage.rule in IMAGE_MODEL_RULES] == [2, 2]


@pytest.mark.parametrize("error_type", [TypeError, CorruptImageError])
def test_error_while_decoding_for_a_model_names_the_sample(
    curate_pairs, tiny_clip_config, monkeypatch, error_type
):
    def raise_error(*_):
        raise error_type("decoder failure")

    monkeypatch.setattr("cc12m.curation.rules.batch.load_image", raise_error)
    pairs = [(make_jpeg(1), "dog"), DOG_PAIR]  # `length` rejects sample 0 before the model rules.
    with pytest.raises(UserError, match=r"0\.tar, sample 1.*decoder failure"):
        curate_pairs(pairs, tiny_clip_config + "models.labels = 20")


def save_constant_classifier(directory, unsafe_logit):
    """Save a ViT whose logits are `[0, unsafe_logit]`, and return a TOML line that selects it."""
    config = transformers.ViTConfig(
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        image_size=16,
        id2label={0: "normal", 1: "NSFW"},
    )
    model = transformers.ViTForImageClassification(config)
    model.classifier.weight.data.zero_()
    model.classifier.bias.data = torch.tensor([0.0, unsafe_logit])
    model.save_pretrained(directory)
    transformers.ViTImageProcessorPil(size=16).save_pretrained(directory)
    return f"unsafe_image.classifier = '{directory}'\n"


@pytest.mark.parametrize(("unsafe_logit", "expected_kept"), [(-0.01, 1), (0.01, 0)])
def test_classifier_rejects_above_max_probability(
    curate_pairs, tmp_path, unsafe_logit, expected_kept
):
    config = save_constant_classifier(tmp_path / "vit", unsafe_logit)
    funnel = curate_pairs([DOG_PAIR], config, skip=("person_names", "agreement"))
    assert funnel.kept == expected_kept


def test_classifier_without_an_unsafe_label_is_an_error(curate_pairs, tmp_path):
    config = save_constant_classifier(tmp_path / "vit", unsafe_logit=0.0)
    config += "unsafe_image.classifier_labels = ['lewd']"
    with pytest.raises(UserError, match="normal, nsfw"):
        curate_pairs([DOG_PAIR], config, skip=("person_names", "agreement"))


def test_siglip_matches_a_dog_photo_with_dogs_but_not_pizza(curate_pairs, real_data, tmp_path):
    image = (real_data / "flickr8k/Flicker8k_Dataset/1001773457_577c3a7d70.jpg").read_bytes()
    config = "models.labels = 30\nagreement.top = 1\nunsafe_image.top = 1"
    curate_pairs([(image, "The dogs are playing"), (image, "A pizza in an oven")], config)
    assert read_outcomes(tmp_path / "out") == [
        (0, ("kept", "The dogs are playing")),
        (1, ("rejected", "agreement")),
    ]
