"""Bottom-up regions, and detector and tagger outputs compared with transformers' own."""

import base64

import numpy as np
import pytest
import torch
import transformers

from cc12m.data.dataset import Sample
from cc12m.data.sharded_dataset import ShardedDataset
from cc12m.errors import DataError
from cc12m.features.regions_and_tags import build_bottom_up_regions, load_regions_and_tags
from cc12m.models.pretrained.detector_and_tagger import Detector, Tagger
from cc12m.models.runtime import Runtime
from fixtures import tiny_vision
from fixtures.feature_stores import build_grey_level_store, build_test_store, make_grey_png
from fixtures.sample_files import make_image, make_shard_members, write_tar

RUNTIME = Runtime(torch.device("cpu"), torch.float32)
BOXES = [[0, 0, 10, 10], [50, 25, 200, 100], [0, 0, 100, 50]]


def convert_tsv(directory, *lines):
    """Convert TSV `lines` for a store of images 7 and 8, keeping two regions per image."""

    def encode(pixels):
        return np.zeros((len(pixels), 2, 3), np.float16)

    dataset = ShardedDataset(write_tar(directory / "0.tar", make_shard_members([7, 8])))
    store = build_test_store(directory, dataset, encode)
    (directory / "regions.tsv").write_text("".join(lines))
    build_bottom_up_regions(directory, directory / "regions.tsv", store, region_count=2)
    return load_regions_and_tags(directory)


def format_tsv_line(image_id, boxes, features, base64_format="{}"):
    """Return the bottom-up TSV line of a 200 x 100 image."""
    encoded_arrays = [
        base64_format.format(base64.b64encode(np.array(array, np.float32).tobytes()).decode())
        for array in (boxes, features)
    ]
    return "\t".join(map(str, [image_id, 200, 100, len(boxes), *encoded_arrays])) + "\r\n"


@pytest.mark.parametrize("base64_format", ["{}", "b'{}'"])
def test_the_largest_boxes_are_kept_in_store_order(tmp_path, base64_format):
    arrays = convert_tsv(
        tmp_path,
        format_tsv_line(8, BOXES[:1], [[9, 9]], base64_format),
        format_tsv_line(5, BOXES, [[0, 0]] * 3, base64_format),
        format_tsv_line(7, BOXES, [[1, 1], [2, 2], [3, 3]], base64_format),
    )
    assert arrays["regions"].tolist() == [[[2, 2], [3, 3]], [[9, 9], [0, 0]]]
    assert arrays["boxes"][0].tolist() == [[0.25, 0.25, 1, 1], [0, 0, 0.5, 0.5]]


@pytest.mark.parametrize(
    ("second_line", "message"),
    [
        ("", "1 of 2 images have no line, such as 8"),
        (format_tsv_line(8, BOXES, [[1, 1]] * 3)[:-9], "line 2: cannot read"),
        (format_tsv_line(8, BOXES, [[1, 1, 1]] * 3), "line 2: .*expected feature width 2, got 3"),
        (format_tsv_line(8, BOXES, [[1, np.nan]] * 3), "line 2: .* not finite"),
        ("8\t200\t100\n", "line 2: cannot read"),
    ],
)
def test_a_missing_or_malformed_line_is_reported(tmp_path, second_line, message):
    with pytest.raises(DataError, match=message):
        convert_tsv(tmp_path, format_tsv_line(7, BOXES, [[1, 1]] * 3), second_line)


def convert_keyed_tsv(directory, file_names, tsv_keys):
    """Return the line number that each image's regions come from. The ids are 0, 1 and so on."""
    samples = [Sample(index, make_grey_png(index), ("x",)) for index in range(len(file_names))]
    store = build_grey_level_store(directory, samples)
    lines = [format_tsv_line(key, BOXES[:1], [[n]]) for n, key in enumerate(tsv_keys, start=1)]
    tsv_path = directory / "regions.tsv"
    tsv_path.write_text("".join(lines))
    build_bottom_up_regions(directory, tsv_path, store, 1, dict(enumerate(file_names)))
    return load_regions_and_tags(directory)["regions"].ravel().tolist()


OPEN_IMAGES_NAMES = ["0013ea2087020901.jpg", "00b7b2a9b2b4e3a1.jpg"]


@pytest.mark.parametrize(
    ("file_names", "tsv_keys", "expected_lines"),
    [
        (OPEN_IMAGES_NAMES, [1, 0], [2, 1]),
        (OPEN_IMAGES_NAMES, ["00b7b2a9b2b4e3a1", "0013ea2087020901"], [2, 1]),
        (OPEN_IMAGES_NAMES, OPEN_IMAGES_NAMES, [1, 2]),
        (["a.b.jpg", "a.c.jpg"], ["a.c", "a.b"], [2, 1]),
        (["1.jpg", "2.jpg"], [1, 2], [1, 2]),
        (["1.jpg", "2.jpg"], [1, 0], [2, 1]),
        (["1.jpg", "0.jpg"], ["0.jpg", "1.jpg"], [2, 1]),
    ],
)
def test_lines_may_be_keyed_by_id_file_stem_or_file_name(
    tmp_path, file_names, tsv_keys, expected_lines
):
    assert convert_keyed_tsv(tmp_path, file_names, tsv_keys) == expected_lines


@pytest.mark.parametrize(
    ("file_names", "tsv_keys", "message"),
    [
        (["1.jpg", "0.jpg"], [0, 1], r"matches both .* such as 1\.jpg"),
        (["cat.jpg", "dog.jpg"], ["cat"], "1 of 2 images have no line, such as dog"),
    ],
)
def test_ambiguous_or_incomplete_file_stems_are_reported(tmp_path, file_names, tsv_keys, message):
    with pytest.raises(DataError, match=message):
        convert_keyed_tsv(tmp_path, file_names, tsv_keys)


def make_inputs(image_size):
    """Return two images as uint8 pixels, and as the normalised tensor that transformers takes."""
    pixels = np.stack([make_image(seed, (image_size, image_size)) for seed in range(2)])
    return pixels, (torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255 - 0.45) / 0.2


@pytest.mark.parametrize("save_detector", [tiny_vision.save_detr, tiny_vision.save_yolos])
def test_regions_are_the_most_confident_detections(save_detector, tmp_path):
    detector = Detector(save_detector(tmp_path), RUNTIME)
    pixels, pixel_values = make_inputs(detector.image_size)
    with torch.no_grad():
        output = transformers.AutoModelForObjectDetection.from_pretrained(tmp_path)(pixel_values)
    processor = transformers.DetrImageProcessorPil()
    actual = detector(pixels)
    for index, detections in enumerate(
        processor.post_process_object_detection(output, threshold=0)
    ):
        top_queries = detections["scores"].topk(16).indices
        expected_boxes = detections["boxes"][top_queries].clamp(0, 1)
        np.testing.assert_allclose(actual["boxes"][index], expected_boxes, atol=2e-3)
        expected_regions = output.last_hidden_state[index, -20:][top_queries]
        np.testing.assert_allclose(actual["regions"][index], expected_regions, atol=1e-2)


def test_tags_are_the_top_16_classes(tmp_path):
    tagger = Tagger(tiny_vision.save_tagger(tmp_path), RUNTIME)
    pixels, pixel_values = make_inputs(32)
    logits = transformers.ViTForImageClassification.from_pretrained(tmp_path)(pixel_values).logits
    assert tagger(pixels)["tags"].tolist() == logits.argsort(descending=True)[:, :16].tolist()
    assert tagger.class_names[:2] == ["thing 0", "thing 1"]
