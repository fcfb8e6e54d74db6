"""Matching predictions to references by image id."""

import math

import numpy as np
import pytest

from cc12m.errors import UserError
from cc12m.metrics.align import AlignedCaptions, ImageIdMatcher, align

REFERENCES = {3: ["three"], 1: ["one", "uno"], 2: ["two"]}


def match_id(reference_ids, prediction_id, file_names=None):
    references = dict.fromkeys(reference_ids, ("a",))
    (image_id,) = align(references, [(prediction_id, "a")], subset=True, file_names=file_names).ids
    return image_id


def test_result_uses_reference_ids_and_order():
    aligned = align(REFERENCES, [("1", "a"), (2, "b"), (np.int64(3), "c")])
    assert aligned == AlignedCaptions(
        [3, 1, 2], [["three"], ["one", "uno"], ["two"]], ["c", "a", "b"]
    )
    assert {type(image_id) for image_id in aligned.ids} == {int}


def test_missing_predictions_require_subset():
    with pytest.raises(UserError, match=r"no prediction for 2 images: 3, 2\..* or add --subset to"):
        align(REFERENCES, [(1, "a")], subset_hint="add --subset")
    expected = AlignedCaptions([1], [["one", "uno"]], ["a"])
    assert align(REFERENCES, [(1, "a")], subset=True) == expected


@pytest.mark.parametrize(
    ("reference_id", "prediction_id"),
    [
        (391895, "391895"),
        ("391895", 391895),
        (391895, "000000391895.jpg"),
        (391895, "val2014/COCO_val2014_000000391895.jpg"),
        ("COCO_val2014_000000391895.jpg", 391895),
        (1007129816, "1007129816.jpg"),
        ("1007129816.jpg", 1007129816),
        ("1000268201_693b08cb0e.jpg", "1000268201_693b08cb0e"),
        ("dog.jpg", "C:\\photos\\dog.jpg"),
        (0, "000.JPEG"),
        ("Y7fmOlUlwoNg.wav", "Y7fmOlUlwoNg"),
        ("video7.mp4", "frames/video7.AVI"),
        (391895, "features/391895.npy"),
        ("dog.jpg", "dog.jpg.npz"),
        ("dog.jpg", "dog.jpg#0"),
    ],
)
def test_id_matches_across_formats(reference_id, prediction_id):
    assert match_id([5, reference_id, "cat.jpg"], prediction_id) == reference_id


@pytest.mark.parametrize("suffix", ["_pred", ".tfrecord", "_leftImg8bit.png", "#0", "-0.jpg"])
def test_suffix_shared_by_all_ids_on_one_side_is_ignored(suffix):
    plain_ids = ["10", "20", "cat_0"]
    suffixed_ids = [image_id + suffix for image_id in plain_ids]
    assert ImageIdMatcher(plain_ids).match(suffixed_ids[::-1]) == plain_ids[::-1]
    assert ImageIdMatcher(suffixed_ids).match(plain_ids[::-1]) == suffixed_ids[::-1]


@pytest.mark.parametrize(
    ("reference_ids", "prediction_ids"),
    [
        (["1_left", "2_left"], ["1_right", "2_right"]),
        (["1", "2"], ["1_left", "2_right"]),
        (["1", "2"], ["10", "20"]),
    ],
)
def test_different_or_unseparated_suffixes_do_not_match(reference_ids, prediction_ids):
    with pytest.raises(UserError, match="no references for 2 images"):
        ImageIdMatcher(reference_ids).match(prediction_ids)


def test_exact_id_takes_precedence():
    assert match_id([1, "1"], "1") == "1"
    assert match_id([1, "1"], 1) == 1
    assert match_id(["a/1.jpg", "b/1.jpg"], "b/1.jpg") == "b/1.jpg"


def test_known_file_name_takes_precedence_over_number_in_name():
    file_names = {42: "7.jpg", 7: "0013ea2087020901.jpg"}
    assert match_id([42, 7], "7.jpg", file_names) == 42
    assert match_id([42, 7], "0013ea2087020901", file_names) == 7
    assert match_id([42, 7], "7", file_names) == 7
    with pytest.raises(UserError, match=r"no references for image '42\.jpg'"):
        match_id([42, 7], "42.jpg", file_names)


def test_ambiguous_id_is_rejected():
    with pytest.raises(UserError, match=r"id 1 is ambiguous: it matches 'a/1\.jpg', 'b/1\.jpg'"):
        match_id(["a/1.jpg", "b/1.jpg"], 1)


@pytest.mark.parametrize("prediction_id", ["dog_1.jpg", "1.5", "1.left", None, [1], "١"])
def test_number_inside_another_id_does_not_match(prediction_id):
    with pytest.raises(UserError, match="no references for image"):
        match_id([1, "cat"], prediction_id)


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        ([], "no predictions"),
        ([(1, "a"), (2, "b"), (3, "c"), ("2", "d")], "more than one prediction for image 2. Keep"),
        ([(1, "a"), (9, "b")], "no references for image 9. The references have 3 images: 3, 1, 2"),
        ([(i, "a") for i in range(4, 12)], "for 8 images: 4, 5, 6, 7, 8 and 3 more"),
        ([(1, "a"), (2, None)], "prediction for image 2 is None"),
        ([(1, math.nan)], "prediction for image 1 is the float nan"),
        ([(3, ["a"])], r"prediction for image 3 is the list \['a'\]"),
    ],
)
def test_invalid_predictions_error_lists_image_ids(predictions, message):
    with pytest.raises(UserError, match=message):
        align(REFERENCES, predictions, subset=True)
