"""Regions and tags, from a table run through to an exported model."""

import base64
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from cc12m.errors import DataError, UserError
from cc12m.evaluation.captioning import CaptionModel
from cc12m.experiments.tables import TABLES
from fixtures import tiny_vision
from fixtures.paper_datasets import count_stages

pytestmark = pytest.mark.filterwarnings("ignore:CIDEr weighs")


def override_image_input(scale, **overrides):
    return scale.model_copy(update={"image_input": replace(scale.image_input, **overrides)})


def write_bottom_up_files(directory, dataset_names):
    """Write a TSV for each dataset, with 20 regions of width 24 for image ids 0 to 49."""
    rng = np.random.default_rng(0)

    def encode_random_array(*shape):
        return base64.b64encode(rng.random(shape, np.float32).tobytes()).decode()

    text = "".join(
        f"{image_id}\t1\t1\t20\t{encode_random_array(20, 4)}\t{encode_random_array(20, 24)}\n"
        for image_id in range(50)
    )
    for name in dataset_names:
        (directory / f"{name}.tsv").write_text(text)


def test_exported_model_with_detector_and_tagger_reproduces_the_tables_captions(
    run_table, scale, data_directory, cache_directory, output_directory, tmp_path
):
    run_table()
    detector = tiny_vision.save_detr(tmp_path / "detr")
    tagger = tiny_vision.save_tagger(tmp_path / "vit")
    row = run_table(scale=override_image_input(scale, detector=detector, tagger=tagger)).rows[-1]
    # The second run reuses the backbone features, and trains all 7 models again.
    stage_counts = count_stages(cache_directory)
    assert (stage_counts["features"], stage_counts["models"]) == (4, 14)

    model_directory = shutil.copytree(output_directory / row.runs[0].model, tmp_path / "copy")
    expected = json.loads((output_directory / row.predictions).read_text())
    for directory in (detector, tagger, cache_directory, output_directory):
        shutil.rmtree(directory)
    model = CaptionModel.load(model_directory)
    assert model.config.dimensions.image_tokens == 1 + 16 + 16
    assert model.vocabulary.decode([model.network.tag_token_ids[3].tolist()]) == ["thing 3"]
    image_paths = (data_directory / f"nocaps/val/{entry['image_id']}.jpg" for entry in expected)
    captions = [result.caption for result in model.caption_files(image_paths)]
    assert captions == [entry["caption"] for entry in expected]


@pytest.mark.usefixtures("full_data_directory")
def test_dual_encoder_trains_with_regions_and_tags(run_table, scale, tmp_path):
    detector = tiny_vision.save_yolos(tmp_path / "yolos")
    tagger = tiny_vision.save_tagger(tmp_path / "vit")
    scale = override_image_input(scale, detector=detector, tagger=tagger)
    record = run_table(TABLES["flickr30k"], scale=scale)
    assert set(record.provenance.other_revisions) == {detector, tagger}
    assert record.rows[0].metrics["R@10"].value == 100  # The test split has only six images.


def test_tagger_without_a_classification_head_is_rejected_before_any_stage(
    run_table, scale, cache_directory
):
    with pytest.raises(UserError, match=r"lacks weights.*AutoModelForImageClassification"):
        run_table(scale=override_image_input(scale, tagger=scale.image_input.backbone))
    assert count_stages(cache_directory) == {}


def test_missing_bottom_up_file_is_reported_before_any_stage(
    run_table, scale, cache_directory, tmp_path
):
    write_bottom_up_files(tmp_path, ["nocaps", "coco", "cc3m"])
    with pytest.raises(DataError, match=r"cc12m\.tsv: no such file"):
        run_table(scale=override_image_input(scale, bottom_up=str(tmp_path)))
    assert count_stages(cache_directory) == {}


def test_model_trains_on_bottom_up_regions_but_cannot_caption_new_images(
    run_table, scale, output_directory, tmp_path
):
    write_bottom_up_files(tmp_path, ["nocaps", "coco", "cc3m", "cc12m"])
    record = run_table(scale=override_image_input(scale, bottom_up=str(tmp_path)))
    model = CaptionModel.load(output_directory / record.rows[0].runs[0].model)
    assert model.config.dimensions.region_width == 24
    with pytest.raises(UserError, match="bottom-up TSV"):
        list(model.caption_files([tmp_path / "photo.jpg"]))
