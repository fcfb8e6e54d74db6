"""Compares `PretrainedDualEncoder` with transformers' forward pass, for CLIP and SigLIP."""

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

from cc12m.errors import UserError
from cc12m.models.pretrained.clip import PretrainedDualEncoder
from cc12m.models.runtime import Runtime
from fixtures import tiny_clip

FLOAT32_CPU = Runtime(torch.device("cpu"), torch.float32)


def make_noise_image(height, width):
    rng = np.random.default_rng(width)
    return Image.fromarray(rng.integers(256, size=(height, width, 3), dtype=np.uint8))


@pytest.fixture(params=["clip", "siglip", "siglip2"])
def saved_model(request, tmp_path):
    """A model and its processor, saved in `tmp_path`."""
    return tiny_clip.save_model(request.param, tmp_path)


@pytest.fixture
def encoder(saved_model, tmp_path):
    return PretrainedDualEncoder(str(tmp_path), FLOAT32_CPU)


# Only the text of 40 characters exceeds the context length.
TEXTS = ["a dog " + "ab" * (i % 5) for i in range(33)] + ["z" * 40, ""]


@pytest.mark.parametrize(
    "is_packed", [False, True] if torch.backends.mkl.is_available() else [False]
)
def test_embeddings_and_logits_match_transformers(saved_model, encoder, monkeypatch, is_packed):
    monkeypatch.setattr("cc12m.models.pretrained.clip.is_packing_faster", lambda _: is_packed)
    model, processor = saved_model
    images = [make_noise_image(20, 10 + 3 * i) for i in range(11)]
    inputs = processor(
        images=images,
        text=TEXTS,
        padding="max_length",
        max_length=tiny_clip.CONTEXT_LENGTH,
        truncation=True,
        return_tensors="pt",
    )
    with torch.no_grad():
        expected = model(**inputs)

    image_embeddings, text_embeddings = encoder.embed_images(images), encoder.embed_texts(TEXTS)
    np.testing.assert_allclose(image_embeddings, expected.image_embeds, atol=1e-5)
    np.testing.assert_allclose(text_embeddings, expected.text_embeds, atol=1e-5)
    logits = encoder.logit_scale * text_embeddings @ image_embeddings.T + encoder.logit_bias
    np.testing.assert_allclose(logits, expected.logits_per_text, atol=1e-4)


def test_texts_over_the_context_length_are_counted(encoder):
    assert encoder.count_truncated(TEXTS) == 1
    assert encoder.count_truncated([]) == 0


def test_empty_inputs_give_empty_embeddings(encoder):
    embedding_dim = encoder.embed_texts(["a dog"]).shape[1]
    assert encoder.embed_images([]).shape == encoder.embed_texts([]).shape == (0, embedding_dim)


def test_image_height_and_mode_do_not_change_a_solid_colour_embedding(tmp_path):
    tiny_clip.save_model("siglip", tmp_path)
    red_images = [Image.new("RGB", (40, height), "red") for height in (40, 3, 1)]
    grey_images = [Image.new("L", (9, 9), 70), Image.new("RGB", (9, 9), (70, 70, 70))]
    encoder = PretrainedDualEncoder(str(tmp_path), FLOAT32_CPU)
    embeddings = encoder.embed_images(red_images + grey_images)
    np.testing.assert_allclose(embeddings, embeddings[[0, 0, 0, 3, 3]], atol=1e-5)


def remove_one_weight(directory):
    weights = safetensors.torch.load((directory / "model.safetensors").read_bytes())
    del weights["text_projection.weight"]
    safetensors.torch.save_file(weights, directory / "model.safetensors")


def corrupt_weights(directory):
    (directory / "model.safetensors").write_text("corrupt")


def change_model_type(directory):
    (directory / "config.json").write_text('{"model_type": "vit"}')


def remove_tokenizer(directory):
    for path in directory.glob("tokenizer*"):
        path.unlink()


@pytest.mark.parametrize(
    ("modify_files", "message"),
    [
        (remove_one_weight, "lacks weights, such as text_projection.weight"),
        (corrupt_weights, "load the weights"),
        (change_model_type, "type vit"),
        (remove_tokenizer, "no tokenizer"),
    ],
)
def test_invalid_model_directory_is_rejected(modify_files, message, tmp_path):
    tiny_clip.save_model("clip", tmp_path)
    modify_files(tmp_path)
    with pytest.raises(UserError, match=message):
        PretrainedDualEncoder(str(tmp_path), FLOAT32_CPU).embed_texts(["a dog"])
