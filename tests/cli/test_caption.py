"""`cc12m caption`, with a demo model that was copied to another directory."""

import json
import shutil

import pytest
from PIL import ExifTags, Image

from cc12m.errors import DataError
from cc12m.evaluation.captioning import CaptionModel
from cc12m.models.runtime import Runtime

ROW = "nocaps/large-corpus-fine-tuned"


@pytest.fixture
def model_directory(demo_output_directory, tmp_path):
    return shutil.copytree(demo_output_directory / ROW / "seed-0", tmp_path / "model")


@pytest.fixture
def expected_captions(demo_directory, demo_output_directory):
    """The caption that the table stored for each evaluation photo, by path."""
    (photo_directory,) = demo_directory.glob("cache/demo/*/nocaps/val")
    images = json.loads((demo_output_directory / "nocaps/references.json").read_text())["images"]
    paths = {image["id"]: photo_directory / image["file_name"] for image in images}
    predictions = json.loads((demo_output_directory / ROW / "predictions.json").read_text())
    return {paths[prediction["image_id"]]: prediction["caption"] for prediction in predictions}


def test_photos_get_their_stored_captions_and_unreadable_files_get_an_error(
    run_cli, model_directory, expected_captions, tmp_path
):
    photos = list(expected_captions)[::10]
    (tmp_path / "notes.jpg").write_text("text")
    paths = [*photos[:5], "notes.jpg", "missing.png", *photos[5:]]
    result = run_cli(tmp_path, "caption", model_directory, *paths)
    assert result.returncode == 1
    assert result.stderr.splitlines() == [
        "error: notes.jpg: not an image.",
        "error: missing.png: no such file or directory.",
    ]
    rows = [line.split("\t") for line in result.stdout.splitlines()]
    assert [path for path, _ in rows] == list(map(str, photos))
    mismatch_count = sum(
        caption != expected_captions[photo]
        for (_, caption), photo in zip(rows, photos, strict=True)
    )
    # In bf16, rounding depends on the batch, which can change the order of nearly tied beams.
    assert mismatch_count <= (0 if Runtime.detect().precision == "float32" else 9)


def test_the_caption_does_not_depend_on_the_image_encoding(
    model_directory, expected_captions, tmp_path
):
    original_path = next(iter(expected_captions))
    photo = Image.open(original_path)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # Rotate 90 degrees clockwise for display.
    photo.convert("CMYK").save(tmp_path / "cmyk.tif")
    photo.convert("RGBA").save(tmp_path / "alpha.png")
    photo.rotate(90).save(tmp_path / "rotated.png", exif=exif)
    photo.convert("L").save(tmp_path / "grey.png")
    photo.convert("L").convert("RGB").save(tmp_path / "grey-as-rgb.png")
    canvas = Image.new("RGBA", (200, 150))
    canvas.paste(photo, (30, 20))
    canvas.save(tmp_path / "transparent.png")
    photo.convert("L").resize((16320, 12240), Image.Resampling.NEAREST).save(tmp_path / "200mp.jpg")

    model = CaptionModel.load(model_directory)
    results = model.caption_files([original_path, *tmp_path.glob("*.*")])
    captions = {result.path.stem: result.caption for result in results}
    for name in ("cmyk", "alpha", "rotated", "transparent"):
        assert captions[name] == captions[original_path.stem], name
    assert captions["grey"] == captions["grey-as-rgb"]
    assert captions["200mp"]


def test_a_single_string_is_one_path(model_directory, expected_captions):
    path = next(iter(expected_captions))
    (result,) = CaptionModel.load(model_directory).caption_files(str(path))
    assert result.path == path


def test_a_dual_encoder_is_rejected(demo_output_directory):
    with pytest.raises(DataError, match="trained for matching"):
        CaptionModel.load(demo_output_directory / "flickr30k/no-pre-training")


def test_the_error_for_a_table_directory_suggests_one_of_its_models(tmp_path):
    (tmp_path / "row/seed-0").mkdir(parents=True)
    with pytest.raises(DataError, match=r"no model found.*such as .*row/seed-0"):
        CaptionModel.load(tmp_path)
