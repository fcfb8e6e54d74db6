"""How `cc12m recall` pairs saved embeddings with a dataset, and what it records."""

import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from cc12m.cli import app
from cc12m.errors import UserError
from cc12m.results import Record

RNG = np.random.default_rng(0)
IMAGE_COUNT = 12
# Image `i` and its two captions all have the embedding `EMBEDDINGS[i]`, so correct recall is 100.
EMBEDDINGS = np.eye(IMAGE_COUNT)
GROUPED_CAPTION_IDS = np.arange(IMAGE_COUNT).repeat(2)
SHUFFLED_CAPTION_IDS = RNG.permutation(GROUPED_CAPTION_IDS)
IDS_BY_IMAGE_ORDER = {
    "listed": RNG.permutation(IMAGE_COUNT),
    "first-caption": np.array(list(dict.fromkeys(SHUFFLED_CAPTION_IDS))),
    "id": np.arange(IMAGE_COUNT),
}


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_recall_text(arguments):
    result = CliRunner().invoke(app, ["recall", *arguments.split()], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def run_recall(arguments):
    return json.loads(run_recall_text(f"{arguments} --json"))


def compute_recall_at_1(arguments):
    return run_recall(arguments)["metrics"]["R@1"]["value"]


def write_coco_file(listed_ids, caption_ids):
    content = {
        "images": [{"id": int(key), "file_name": f"{key}.jpg"} for key in listed_ids],
        "annotations": [
            {"id": index, "image_id": int(key), "caption": f"caption {index}"}
            for index, key in enumerate(caption_ids)
        ],
    }
    Path("coco.json").write_text(json.dumps(content))


def save_embeddings(image_rows, text_rows, **arrays):
    np.savez("saved.npz", images=EMBEDDINGS[image_rows], texts=EMBEDDINGS[text_rows], **arrays)


@pytest.mark.parametrize("text_order", ["file", "grouped"])
@pytest.mark.parametrize("image_order", IDS_BY_IMAGE_ORDER)
def test_the_row_order_for_a_shuffled_coco_file_must_be_stated(image_order, text_order):
    write_coco_file(IDS_BY_IMAGE_ORDER["listed"], SHUFFLED_CAPTION_IDS)
    image_ids = IDS_BY_IMAGE_ORDER[image_order]
    text_ids = SHUFFLED_CAPTION_IDS if text_order == "file" else image_ids.repeat(2)
    save_embeddings(image_ids, text_ids)
    with pytest.raises(UserError, match="Add --image-order"):
        run_recall(f"saved.npz coco.json --text-order {text_order}")
    with pytest.raises(UserError, match="Add --text-order file"):
        run_recall(f"saved.npz coco.json --image-order {image_order}")
    options = f"--image-order {image_order} --text-order {text_order}"
    assert compute_recall_at_1(f"saved.npz coco.json {options}") == 100


def test_file_order_applies_to_the_subset_in_image_ids():
    write_coco_file(IDS_BY_IMAGE_ORDER["listed"], SHUFFLED_CAPTION_IDS)
    image_ids = [7, 2, 9, 4]
    text_ids = SHUFFLED_CAPTION_IDS[np.isin(SHUFFLED_CAPTION_IDS, image_ids)]
    save_embeddings(image_ids, text_ids, image_ids=image_ids)
    assert compute_recall_at_1("saved.npz coco.json --text-order file") == 100


def test_texts_that_do_not_follow_reordered_image_rows_are_detected():
    write_coco_file(range(IMAGE_COUNT), GROUPED_CAPTION_IDS)
    image_ids = IDS_BY_IMAGE_ORDER["listed"]
    save_embeddings(image_ids, image_ids.repeat(2), image_ids=image_ids)
    assert compute_recall_at_1("saved.npz coco.json") == 100
    save_embeddings(image_ids, GROUPED_CAPTION_IDS, image_ids=image_ids)
    with pytest.raises(UserError, match="Add --text-order file"):
        run_recall("saved.npz coco.json")
    assert compute_recall_at_1("saved.npz coco.json --text-order file") == 100


@pytest.mark.parametrize(
    "options", ["--texts-per-image 2", "--image-of grouped.npy", "coco.json --text-order grouped"]
)
def test_options_must_agree_with_the_stored_pairing(options):
    write_coco_file(range(IMAGE_COUNT), GROUPED_CAPTION_IDS)
    np.save("grouped.npy", GROUPED_CAPTION_IDS)
    save_embeddings(range(IMAGE_COUNT), SHUFFLED_CAPTION_IDS, image_of=SHUFFLED_CAPTION_IDS)
    with pytest.raises(UserError, match="image_of contradicts"):
        run_recall(f"saved.npz {options}")
    save_embeddings(range(IMAGE_COUNT), GROUPED_CAPTION_IDS, image_of=GROUPED_CAPTION_IDS)
    assert compute_recall_at_1(f"saved.npz {options}") == 100


def test_the_record_of_different_embeddings_is_archived():
    write_coco_file(range(IMAGE_COUNT), GROUPED_CAPTION_IDS)
    save_embeddings(range(IMAGE_COUNT), GROUPED_CAPTION_IDS)
    run_recall("saved.npz coco.json --out results")
    first_record = Record.load(run_recall("saved.npz coco.json --out results")["record"])
    assert not Path("results/.earlier").exists()
    # Scaled embeddings have the same scores.
    np.savez("saved.npz", images=2 * EMBEDDINGS, texts=EMBEDDINGS[GROUPED_CAPTION_IDS])
    run_recall("saved.npz coco.json --out results")
    (archived_path,) = Path("results").glob(".earlier/*/*.json")
    assert Record.load(archived_path) == first_record


def test_named_columns_are_read_and_recorded():
    lines = [f"{key},a caption,text {index}" for index, key in enumerate(GROUPED_CAPTION_IDS)]
    Path("table.csv").write_text("\n".join(["clip,caption,rewritten", *lines]))
    save_embeddings(range(IMAGE_COUNT), GROUPED_CAPTION_IDS)
    arguments = "saved.npz table.csv --id-column clip --caption-column rewritten"
    provenance = Record.load(run_recall(arguments)["record"]).provenance
    assert provenance.settings["columns"] == {"id": "clip", "caption": "rewritten"}
    assert provenance.command == f"cc12m recall {arguments} --out DIR"
    assert "id 'clip', caption 'rewritten'" in run_recall_text(arguments)
