"""`cc12m recall`, with saved embeddings, with models, and with each dataset format."""

import io
import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from PIL import Image
from typer.testing import CliRunner

from cc12m.cli import app
from cc12m.data.corpus import open_corpus
from cc12m.data.dataset import Sample
from cc12m.data.datasets.coco import write_coco_captions
from cc12m.data.datasets.narratives import write_narratives
from cc12m.data.formats.shard_writer import write_shards
from cc12m.data.images import load_image
from cc12m.errors import UserError
from cc12m.evaluation import embedding, encoders
from cc12m.evaluation.matching import MatchingModel
from cc12m.evaluation.similarity import cached_encoder
from cc12m.evaluation.trained_model import ModelConfig
from cc12m.features.tokenizer import Vocabulary
from cc12m.metrics.recall import RECALL_METRICS, recall
from cc12m.models.backbone import ImageInput
from cc12m.models.encoders import Dimensions
from cc12m.models.pretrained.clip import PretrainedDualEncoder
from cc12m.models.runtime import Runtime
from cc12m.models.transformer import Architecture
from cc12m.results import Record
from cc12m.results.render import render_markdown
from cc12m.results.report import build_report
from fixtures import tiny_clip
from fixtures.feature_stores import build_test_store
from fixtures.sample_files import encode_image

IMAGE_COUNT = 14
TEXT_COUNT = 2 * IMAGE_COUNT
RNG = np.random.default_rng(0)
IMAGE_OF = np.arange(TEXT_COUNT) // 2
# Saved embeddings. They are small integers, which every dtype represents exactly.
IMAGES = RNG.integers(-20, 20, size=(IMAGE_COUNT, 6)).astype(np.float32)
TEXTS = IMAGES[IMAGE_OF] + RNG.integers(-25, 25, size=(TEXT_COUNT, 6)).astype(np.float32)

FILE_NUMBERS = range(100, 100 + IMAGE_COUNT)
FILE_NAMES = [f"{number}.jpg" for number in FILE_NUMBERS]
COCO_IMAGES = [{"id": index, "file_name": name} for index, name in enumerate(FILE_NAMES)]
CAPTIONS = [[f"{letter} dog ", f"a {letter}{letter} cat"] for letter in "abcdefghijklmn"]
CAPTIONS_BY_FILE_NAME = dict(zip(FILE_NAMES, CAPTIONS, strict=True))
ALL_CAPTIONS = [caption for captions in CAPTIONS for caption in captions]
PHOTOS = [
    encode_image(Image.fromarray(RNG.integers(256, size=(3, 4, 3), dtype="u1")).resize((32, 24)))
    for _ in FILE_NAMES
]


def compute_expected_recalls(images, texts, image_of):
    return pytest.approx([scores.value for scores in recall(images, texts, image_of).values()])


def run_recall_text(*arguments):
    result = CliRunner().invoke(app, ["recall", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def run_recall(*arguments):
    """Run `cc12m recall --json`, and return the parsed output."""
    return json.loads(run_recall_text(*arguments, "--json"))


def get_recalls(result):
    return [result["metrics"][metric]["value"] for metric in RECALL_METRICS]


@pytest.fixture(autouse=True)
def _use_temporary_directory_and_float32(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Runtime, "detect", lambda: Runtime(torch.device("cpu"), torch.float32))


class ClipFixture(NamedTuple):
    """A tiny CLIP model, and transformers' own embeddings of `PHOTOS` and `ALL_CAPTIONS`."""

    directory: Path
    images: np.ndarray
    texts: np.ndarray


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clip")
    model, processor = tiny_clip.save_model("clip", directory)
    images = [Image.open(io.BytesIO(photo)) for photo in PHOTOS]
    inputs = processor(images=images, text=ALL_CAPTIONS, padding=True, return_tensors="pt")
    with torch.no_grad():
        output = model(**inputs)
    return ClipFixture(directory, output.image_embeds.numpy(), output.text_embeds.numpy())


def write_photos(directory):
    Path(directory).mkdir(parents=True)
    for name, photo in zip(FILE_NAMES, PHOTOS, strict=True):
        Path(directory, name).write_bytes(photo)


def write_token_file(path):
    """Write a Flickr token file with `CAPTIONS`, and two extra images for the other splits."""
    lines = [
        f"{name}#{index}\t{caption}"
        for name, captions in CAPTIONS_BY_FILE_NAME.items()
        for index, caption in enumerate(captions)
    ]
    Path(path).write_text("\n".join([*lines, "1.jpg#0\ta fox", "2.jpg#0\ta hen"]))
    for name in "1.jpg", "2.jpg":
        Path(path).with_name(name).write_bytes(PHOTOS[0])


# Each dataset writer stores `PHOTOS` and `CAPTIONS`, and returns the arguments that select them.


def write_flickr8k_dataset():
    write_photos("data/Flicker8k_Dataset")
    write_token_file("data/Flickr8k.token.txt")
    for split, names in {"train": ["1.jpg"], "dev": ["2.jpg"], "test": FILE_NAMES}.items():
        Path(f"data/Flickr_8k.{split}Images.txt").write_text("\n".join(names))
    return ["data"]


def write_flickr30k_dataset():
    write_photos("data/flickr30k-images")
    write_token_file("data/results_20130124.token")
    for split, names in {"train": ["1"], "test": ["2"], "val": FILE_NAMES}.items():
        Path(f"data/{split}.txt").write_text("\n".join(names))
    return ["data", "--split", "val"]


def write_karpathy_dataset():
    write_photos("data/val2014")
    entries = [("1.jpg", "train", ["a fox"])]
    entries += [(name, "test", captions) for name, captions in CAPTIONS_BY_FILE_NAME.items()]
    images = [
        {
            "cocoid": index,
            "filename": name,
            "split": split,
            "sentences": [{"raw": caption} for caption in captions],
        }
        for index, (name, split, captions) in enumerate(entries)
    ]
    Path("data/dataset_coco.json").write_text(json.dumps({"images": images}))
    return ["data/dataset_coco.json"]


def write_karpathy_directory():
    write_karpathy_dataset()
    Path("data/1.jpg").write_bytes(PHOTOS[0])
    return ["data"]


def write_coco_dataset():
    write_photos("photos")
    write_coco_captions(Path("annotations/captions.json"), COCO_IMAGES, CAPTIONS)
    return ["annotations/captions.json", "--images", "photos"]


def write_narratives_dataset():
    write_photos("photos")
    write_narratives(Path("text/val"), zip(FILE_NUMBERS, CAPTIONS, strict=True))
    return ["text/val_captions.jsonl", "--images", "photos"]


def write_sharded_dataset():
    samples = map(Sample, FILE_NUMBERS, PHOTOS, map(tuple, CAPTIONS))
    write_shards(Path("shards"), samples, shard_size=IMAGE_COUNT // 2)
    return ["shards/{00000..00001}.tar"]


def write_sidecar_text_dataset():
    write_photos("data")
    for name, captions in CAPTIONS_BY_FILE_NAME.items():
        Path("data", name).with_suffix(".txt").write_text("\n".join(captions))
    return ["data"]


@pytest.mark.parametrize(
    "write_dataset",
    [
        write_flickr8k_dataset,
        write_flickr30k_dataset,
        write_karpathy_dataset,
        write_karpathy_directory,
        write_coco_dataset,
        write_narratives_dataset,
        write_sharded_dataset,
        write_sidecar_text_dataset,
    ],
)
def test_every_dataset_format_gives_the_same_scores_and_fingerprint(write_dataset, clip):
    dataset = write_dataset()
    np.savez("saved.npz", images=IMAGES, texts=TEXTS)
    model_result = run_recall(clip.directory, *dataset)
    saved_result = run_recall("saved.npz", *dataset)
    assert get_recalls(model_result) == compute_expected_recalls(clip.images, clip.texts, IMAGE_OF)
    assert get_recalls(saved_result) == compute_expected_recalls(IMAGES, TEXTS, IMAGE_OF)
    for directory in "photos", "data":
        shutil.rmtree(directory, ignore_errors=True)
    expected_fingerprint = run_recall("saved.npz", *write_coco_dataset())["data"]["fingerprint"]
    assert model_result["data"]["fingerprint"] == expected_fingerprint


def test_the_record_names_the_author_of_the_flickr30k_split():
    np.savez("saved.npz", images=IMAGES, texts=TEXTS)
    record = Record.load(run_recall("saved.npz", *write_flickr30k_dataset())["record"])
    assert record.title == "Retrieval on Flickr30K (Entities)"
    assert record.provenance.data[0].name == "Flickr30K (Entities)"


def test_the_fingerprint_equals_that_of_a_feature_store(clip):
    dataset = write_sidecar_text_dataset()
    Path("data", FILE_NAMES[0]).write_text("not an image")
    corpus = open_corpus(Path("data"))
    store = build_test_store(Path("store"), corpus, lambda pixels: pixels[..., 0].astype("f2"))
    assert run_recall(clip.directory, *dataset)["data"]["fingerprint"] == store.fingerprint


@pytest.fixture
def clip_result(clip):
    dataset = write_flickr8k_dataset()
    return run_recall(clip.directory, *dataset, "--name", "Tiny/CLIP", "--out", "results")


def test_the_record_path_identifies_the_model_and_the_data(clip_result):
    fingerprint = clip_result["data"]["fingerprint"]
    assert clip_result["record"] == f"results/tiny-clip--flickr8k-test-{fingerprint[:8]}.json"


def test_the_record_has_provenance_and_no_absolute_paths(clip, clip_result):
    assert str(clip.directory.parent) not in Path(clip_result["record"]).read_text()
    provenance = Record.load(clip_result["record"]).provenance
    model = PretrainedDualEncoder(str(clip.directory), Runtime.detect())
    assert provenance.backbone_revision == model.revision
    assert (provenance.data[0].images, provenance.data[0].captions) == (IMAGE_COUNT, TEXT_COUNT)


def test_the_record_has_one_column_per_metric_and_renders_as_a_report(clip_result):
    record = Record.load(clip_result["record"])
    assert [(column.name, column.images) for column in record.columns] == [
        (metric, IMAGE_COUNT) for metric in RECALL_METRICS
    ]
    assert f"{record.rows[0].metrics[RECALL_METRICS[-1]]}" in render_markdown(build_report(record))


def test_the_per_image_scores_average_to_the_record_scores(clip_result):
    record = Record.load(clip_result["record"])
    scores = json.loads(Path("results", record.per_image_scores).read_text())
    assert scores["image_ids"] == list(map(str, FILE_NUMBERS))
    for metric, estimate in record.rows[0].metrics.items():
        assert np.mean(scores["rows"]["Tiny/CLIP"][metric]) == pytest.approx(estimate.value)
        assert estimate.low <= estimate.value <= estimate.high


def test_corrupt_and_uncaptioned_images_are_skipped_and_counted(clip):
    dataset = write_sidecar_text_dataset()
    Path("data", FILE_NAMES[0]).write_bytes(PHOTOS[0][:-200])
    Path("data", FILE_NAMES[1]).with_suffix(".txt").write_text("\n")
    result = run_recall(clip.directory, *dataset)
    expected = compute_expected_recalls(clip.images[2:], clip.texts[4:], IMAGE_OF[:-4])
    assert get_recalls(result) == expected
    assert result["data"]["skipped"] == {"damaged image": 1, "no readable caption": 1}


def test_truncated_texts_are_counted(clip):
    dataset = write_sidecar_text_dataset()
    Path("data", FILE_NAMES[1]).with_suffix(".txt").write_text("dog " * 30)
    assert run_recall(clip.directory, *dataset)["data"]["truncated_captions"] == 1


def test_the_report_mentions_missing_images(clip):
    dataset = write_coco_dataset()
    Path("photos", FILE_NAMES[5]).unlink()
    assert "whole set (missing image: 1)" in run_recall_text(clip.directory, *dataset)


# Images are decoded twice: `embedding` validates them, and `encoders` prepares the model's input.
@pytest.mark.parametrize("module", [cached_encoder, encoders])
def test_an_unexpected_decoding_exception_names_the_sample(clip, monkeypatch, module):
    def load_or_fail(content, min_size):
        if content == PHOTOS[5]:
            raise TypeError("decoder bug")
        return load_image(content, min_size)

    monkeypatch.setattr(module, "load_image", load_or_fail)
    with pytest.raises(UserError, match=r"sample 5 of .*captions\.json \(TypeError: decoder bug\)"):
        run_recall(clip.directory, *write_coco_dataset(), "--cache", "cache")


def test_a_run_resumes_and_a_changed_image_or_model_is_embedded_again(clip, monkeypatch):
    monkeypatch.setattr(embedding, "IMAGES_PER_CHUNK", 5)
    batch_sizes = []
    embed_images = PretrainedDualEncoder.embed_images

    def interrupt_second_call(self, images):
        batch_sizes.append(len(images))
        if len(batch_sizes) == 2:
            raise InterruptedError
        return embed_images(self, images)

    monkeypatch.setattr(PretrainedDualEncoder, "embed_images", interrupt_second_call)
    arguments = shutil.copytree(clip.directory, "model"), *write_coco_dataset(), "--cache", "cache"
    with pytest.raises(InterruptedError):
        run_recall(*arguments)
    first_result = run_recall(*arguments)
    assert batch_sizes == [5, 5, 5, 4]

    with monkeypatch.context() as patch:  # A fully cached run must not load the weights.
        patch.delattr(PretrainedDualEncoder, "_model")
        assert run_recall(*arguments) == first_result

    Path("photos", FILE_NAMES[-1]).write_bytes(PHOTOS[0])
    assert "tie with it: 1" in run_recall(*arguments)["caveat"]
    assert batch_sizes[4:] == [3]

    Path("model/model.safetensors").touch()
    run_recall(*arguments)
    assert batch_sizes[5:] == [5, 5, 3]


def test_a_cc12m_model_directory_is_scored():
    torch.manual_seed(0)
    backbone_config = transformers.Dinov2Config(
        hidden_size=32, num_hidden_layers=1, num_attention_heads=2, image_size=28
    )
    transformers.Dinov2Model(backbone_config).save_pretrained("model/backbone")
    Path("model/backbone/preprocessor_config.json").write_text("{}")
    vocabulary = Vocabulary.train(["a dog"], 257)
    config = ModelConfig(
        objective="matching",
        scale="demo",
        image_input=ImageInput("replaced by model/backbone", side=28, grid=2),
        backbone_revision="",
        architecture=Architecture(32, 2, 1, 1, feed_forward=32, dropout=0),
        dimensions=Dimensions(5, 32, len(vocabulary), max_tokens=16),
    )
    MatchingModel.create_untrained(config, vocabulary, Runtime.detect()).save(Path("model"))
    model = MatchingModel.load("model")
    images = model.embed_images(PHOTOS)
    texts = model.embed_texts([caption.strip() for caption in ALL_CAPTIONS])
    result = run_recall("model", *write_coco_dataset())
    assert get_recalls(result) == compute_expected_recalls(images, texts, IMAGE_OF)
    assert Record.load(result["record"]).provenance.backbone_revision == model.fingerprint


@pytest.mark.parametrize(
    "arguments",
    [
        "images.npy --texts texts.npy --texts-per-image 2",
        "repeated.npy --texts texts.npy --texts-per-image 2",
        "images.npy --texts shuffled.npy --image-of image_of.npy",
        "other_names.npz --texts-per-image 2",
        "shuffled.safetensors",
    ],
)
def test_every_embedding_format_gives_the_same_scores(arguments):
    order = np.random.default_rng(0).permutation(TEXT_COUNT)
    np.save("images.npy", IMAGES.astype(np.float16))
    np.save("repeated.npy", IMAGES[IMAGE_OF])
    np.save("texts.npy", np.asfortranarray(TEXTS))
    np.save("shuffled.npy", TEXTS[order])
    np.save("image_of.npy", IMAGE_OF[order])
    pickled_captions = np.array(CAPTIONS, object)
    np.savez_compressed(
        "other_names.npz", Image_Features=IMAGES, text_embeds=TEXTS, captions=pickled_captions
    )
    tensors = {
        "images": torch.tensor(IMAGES).bfloat16(),
        "texts": torch.tensor(TEXTS[order]).half(),
        "image_of": torch.tensor(IMAGE_OF[order]),
    }
    safetensors.torch.save_file(tensors, "shuffled.safetensors")
    actual = get_recalls(run_recall(*arguments.split()))
    assert actual == compute_expected_recalls(IMAGES, TEXTS, IMAGE_OF)


def test_chance_level_recall_warns_about_the_pairing():
    identity = np.eye(IMAGE_COUNT)
    np.savez("correct.npz", images=identity, texts=identity[IMAGE_OF])
    np.savez("incorrect.npz", images=identity, texts=np.tile(identity, (2, 1)))
    assert "chance" not in run_recall_text("correct.npz", "--texts-per-image", 2)
    assert "no better than chance" in run_recall_text("incorrect.npz", "--texts-per-image", 2)


def test_too_many_pairs_are_rejected():
    np.save("large.npy", np.ones((400_000, 1), np.int8))
    with pytest.raises(UserError, match="exceeds the limit"):
        run_recall("large.npy", "--texts", "large.npy", "--texts-per-image", 1)


def test_image_ids_select_a_subset_in_any_order_without_image_files():
    # Image 0 has only its first caption. The last image is omitted, and the others are reversed.
    write_coco_captions(Path("captions.json"), COCO_IMAGES, [CAPTIONS[0][:1], *CAPTIONS[1:]])
    reversed_texts = TEXTS.reshape(IMAGE_COUNT, 2, -1)[-2::-1].reshape(-1, 6)[:-1]
    np.savez("saved.npz", images=IMAGES[-2::-1], texts=reversed_texts, image_ids=FILE_NAMES[-2::-1])
    result = run_recall("saved.npz", "captions.json")
    text_indices = [0, *range(2, TEXT_COUNT - 2)]
    expected = compute_expected_recalls(IMAGES[:-1], TEXTS[text_indices], IMAGE_OF[text_indices])
    assert get_recalls(result) == expected
    assert result["data"]["skipped"] == {"not embedded": 1}


def test_saved_embeddings_are_scored_without_torch():
    np.savez("saved.npz", images=IMAGES, texts=TEXTS)
    script = "import sys; sys.modules['torch'] = None; from cc12m.cli import main; main()"
    command = [sys.executable, "-c", script, "recall", "saved.npz", *write_coco_dataset()]
    assert "Image to text" in subprocess.check_output(command, text=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("saved.npz", "Add --texts-per-image 2"),
        ("saved.npz --texts-per-image 3", "14 images with 3 texts each do not match 28"),
        ("texts.npy --texts texts.npy --texts-per-image 2", "28 images with 2 texts each"),
        ("saved.npz --image-of one_based.npy", "one_based.npy: .* from 0 to 13"),
        ("saved.npz --image-of one_based.npy --texts-per-image 2", "not both"),
        ("saved.npz annotations/captions.json --image-of uneven.npy", "has 2 captions .* and 3"),
        ("saved.npz --texts one_based.npy", r"one_based.npy: .* shape \[28\]"),
        ("saved.npz texts.npy", "with --texts"),
        ("texts.npy", "with --texts"),
        ("texts.npy annotations/captions.json --texts texts.npy", "captions has 14 images"),
        ("duplicate_ids.npz annotations/captions.json", "several rows"),
        ("unknown_ids.npz annotations/captions.json", "unknown_ids.npz: There are no references"),
        ("nan.npz --texts-per-image 2", "text embedding in row 0 is not finite"),
        ("objects.npy --texts texts.npy", "contains Python objects"),
        ("pickle.npy --texts texts.npy", "cannot be read"),
        ("truncated.npz", "truncated.npz: cannot be read"),
        ("truncated.safetensors", "truncated.safetensors: cannot be read"),
        ("saved.pt", "pickles are not loaded"),
        ("annotations/captions.json", "not one of .npy"),
        ("missing.npz", "no such file"),
        ("saved.npz --split test", "require a dataset"),
        ("saved.npz annotations/captions.json --split test", "no splits"),
        ("saved.npz data/dataset_coco.json --split dev", "Choose test or train"),
        ("saved.npz shards --images photos", "not a file of captions"),
        ("saved.npz --texts-per-image 2 --out texts.npy", "cannot write here"),
        ("photos", "needs a dataset"),
        ("photos annotations/captions.json", "14 of 14 images are missing"),
        ("photos annotations/captions.json --images photos", "config.json .* is missing"),
    ],
)
def test_invalid_input_gets_a_specific_error_and_writes_no_record(arguments, message):
    write_coco_dataset()
    write_karpathy_dataset()
    write_sharded_dataset()
    np.savez("saved.npz", images=IMAGES, texts=TEXTS)
    np.savez("nan.npz", images=IMAGES, texts=TEXTS * np.nan)
    np.savez("duplicate_ids.npz", images=IMAGES, texts=TEXTS, image_ids=[1, *range(1, IMAGE_COUNT)])
    np.savez("unknown_ids.npz", images=IMAGES, texts=TEXTS, image_ids=np.arange(IMAGE_COUNT) + 500)
    np.save("texts.npy", TEXTS)
    np.save("one_based.npy", IMAGE_OF + 1)
    np.save("uneven.npy", [0, *IMAGE_OF[:-1]])
    np.save("objects.npy", {"images": IMAGES})
    Path("pickle.npy").write_bytes(pickle.dumps(IMAGES))
    for name in "truncated.npz", "truncated.safetensors":
        Path(name).write_bytes(Path("saved.npz").read_bytes()[:-30])
    with pytest.raises(UserError, match=message):
        run_recall(*arguments.split())
    assert not list(Path().glob("out/**/*.json"))
