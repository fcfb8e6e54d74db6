"""Compares `ImageToTextModel` with a greedy loop over one image, without a key-value cache."""

import pytest
import torch

from cc12m.errors import UserError
from cc12m.models.pretrained.image_to_text import GenerationSettings, ImageToTextModel
from cc12m.models.runtime import Runtime
from fixtures import tiny_captioners, tiny_clip
from fixtures.sample_files import make_image

FLOAT32_CPU = Runtime(torch.device("cpu"), torch.float32)
MAX_TOKENS = 6
# Split images of these sizes have different numbers of tiles, so their prompts need padding.
IMAGES = [make_image(seed, (40, 10 + 6 * seed)) for seed in range(6)]


@torch.no_grad()
def decode_greedily(model, tokenizer, token_ids, pixel_values):
    """Return the text that follows `token_ids`, and whether it reached `MAX_TOKENS`."""
    input_name = "decoder_input_ids" if model.config.is_encoder_decoder else "input_ids"
    generated = []
    while len(generated) < MAX_TOKENS and tiny_captioners.END not in generated:
        inputs = {input_name: torch.tensor([token_ids + generated]), "pixel_values": pixel_values}
        generated.append(int(model(**inputs).logits[0, -1].argmax()))
    text = tokenizer.decode(generated, skip_special_tokens=True)
    return text, tiny_captioners.END not in generated


def generate_captions(directory, images=IMAGES, runtime=FLOAT32_CPU, **settings):
    settings = GenerationSettings(max_tokens=MAX_TOKENS, **settings)
    return ImageToTextModel(str(directory), settings, runtime).generate_captions(images)


@pytest.mark.parametrize("model_type", ["blip", "git", "vit-gpt2"])
def test_a_captioner_matches_the_greedy_loop(model_type, tmp_path):
    model, processor = tiny_captioners.save_model(model_type, tmp_path)
    expected = []
    for image in IMAGES:
        pixels = processor.image_processor(image, return_tensors="pt").pixel_values
        expected.append(
            decode_greedily(model, processor.tokenizer, [tiny_captioners.START], pixels)
        )
    assert len(set(expected)) > 1
    assert generate_captions(tmp_path) == expected


@pytest.mark.parametrize("split_images", [False, True])
def test_a_chat_model_matches_the_greedy_loop(split_images, tmp_path):
    model, processor = tiny_captioners.save_model("smolvlm", tmp_path)
    expected = []
    for image in IMAGES:
        text = "<s>user <image>a dog assistant"
        inputs = processor(image, text, do_image_splitting=split_images, return_tensors="pt")
        token_ids = inputs.input_ids[0].tolist()
        expected.append(decode_greedily(model, processor.tokenizer, token_ids, inputs.pixel_values))
    assert {is_truncated for _, is_truncated in expected} == {False, True}
    assert generate_captions(tmp_path, prompt="a dog", split_images=split_images) == expected


def test_beam_search_matches_transformers(tmp_path):
    model, processor = tiny_captioners.save_model("blip", tmp_path)
    inputs = processor(IMAGES, return_tensors="pt")
    sequences = model.generate(**inputs, num_beams=3, max_new_tokens=MAX_TOKENS)
    expected = processor.batch_decode(sequences, skip_special_tokens=True)
    assert [text for text, _ in generate_captions(tmp_path, beam_size=3)] == expected
    assert [text for text, _ in generate_captions(tmp_path)] != expected


@pytest.mark.parametrize("model_type", ["smolvlm", "blip"])
def test_bfloat16_and_images_of_height_1_and_3_are_supported(model_type, tmp_path):
    tiny_captioners.save_model(model_type, tmp_path)
    row = make_image(0, (20, 1))
    images = [row, row.resize((20, 3))]
    runtime = Runtime(torch.device("cpu"), torch.bfloat16)
    first, second = generate_captions(tmp_path, images, runtime)
    assert first == second


def test_a_prompt_and_image_splitting_require_a_chat_model(tmp_path):
    tiny_captioners.save_model("blip", tmp_path)
    with pytest.raises(UserError, match="takes no prompt"):
        generate_captions(tmp_path, prompt="a dog")
    with pytest.raises(UserError, match="does not split images"):
        generate_captions(tmp_path, split_images=True)


def test_a_prompt_with_an_image_token_is_rejected(tmp_path):
    tiny_captioners.save_model("smolvlm", tmp_path)
    with pytest.raises(UserError, match="Check --prompt"):
        generate_captions(tmp_path, prompt="<image> a dog")


def test_a_dual_encoder_is_rejected(tmp_path):
    tiny_clip.save_model("clip", tmp_path)
    with pytest.raises(UserError, match="Specify a captioner"):
        generate_captions(tmp_path)
