import json
from collections import Counter

import pytest
from pycocotools.coco import COCO

from cc12m.data.datasets.coco import CocoDataset, NocapsDataset
from cc12m.errors import DataError
from fixtures.sample_files import make_jpeg, write_coco


def write_placeholder_images(directory, oracle):
    content = make_jpeg(0)
    for image in oracle.dataset["images"]:
        (directory / image["file_name"]).write_bytes(content)


@pytest.fixture
def coco_files(tmp_path):
    """The annotations path, image directory and JSON content of a three-image dataset."""
    paths = tmp_path / "captions.json", tmp_path / "images"
    return *paths, write_coco(*paths, range(3), ["in-domain", "Near Domain", "out-of-domain"])


@pytest.mark.parametrize(
    "name", ["coco/captions_val2017.json", "nocaps/nocaps_val_4500_captions.json"]
)
def test_real_captions_match_pycocotools(real_data, tmp_path, name):
    oracle = COCO(real_data / name)
    write_placeholder_images(tmp_path, oracle)
    assert {sample.id: sample.captions for sample in CocoDataset(real_data / name, tmp_path)} == {
        image: tuple(annotation["caption"] for annotation in annotations)
        for image, annotations in oracle.imgToAnns.items()
    }


def test_real_nocaps_domains_have_their_published_sizes(real_data, tmp_path):
    write_placeholder_images(tmp_path, COCO(real_data / "nocaps/nocaps_val_4500_captions.json"))
    domains = NocapsDataset(real_data / "nocaps/nocaps_val_4500_captions.json", tmp_path).domains
    assert Counter(domains.values()) == {"in-domain": 417, "near-domain": 2670, "out-domain": 1413}


def test_changed_id_types_bom_and_line_endings_give_the_same_samples(coco_files):
    path, image_directory, content = coco_files
    expected = list(NocapsDataset(path, image_directory))
    content["annotations"][0]["image_id"] = "0"
    content["annotations"][2]["image_id"] = 1.0
    path.write_text(json.dumps(content, indent=1), encoding="utf-8-sig", newline="\r\n")
    dataset = NocapsDataset(path, image_directory)
    assert list(dataset) == expected
    assert dataset.domains == {0: "in-domain", 1: "near-domain", 2: "out-domain"}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda content: content["annotations"][3].update(caption=None),
            r"annotations\[3\].caption: .*string",
        ),
        (
            lambda content: content["annotations"][1].update(image_id=9),
            r"annotations\[1\]: no image has the id 9",
        ),
        (
            lambda content: content["images"][2].update(id="1"),
            r"images\[2\]: the id '1' is used twice",
        ),
        (lambda content: content["images"][2].update(id=None), r"images\[2\].id: an id should be"),
        (lambda content: content["images"][1].pop("domain"), r"images\[1\].domain: field required"),
        (lambda content: content["annotations"].clear(), "annotations: there are no captions"),
        (lambda content: content.pop("annotations"), "annotations: field required.*nocaps.org"),
    ],
)
def test_malformed_entry_is_reported_with_its_location(coco_files, edit, message):
    path, image_directory, content = coco_files
    edit(content)
    path.write_text(json.dumps(content))
    with pytest.raises(DataError, match=rf"captions\.json, {message}"):
        NocapsDataset(path, image_directory)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"images": [\n{"id"', "line 2, column 6: not valid JSON"),
        (b"[]", "top level"),
        (b'{\n"caf\xe9"', "near .*caf.*: not UTF-8"),
        (b"[" * 100_000, "nested over 100 levels"),
    ],
    ids=["truncated", "list", "latin-1", "deep"],
)
def test_malformed_file_is_reported(coco_files, content, message):
    coco_files[0].write_bytes(content)
    with pytest.raises(DataError, match=message):
        CocoDataset(*coco_files[:2])


def test_one_missing_image_is_yielded_as_none_and_changes_the_fingerprint(coco_files):
    path, image_directory, _ = coco_files
    original_fingerprint = CocoDataset(path, image_directory).fingerprint
    (image_directory / "1.jpg").unlink()
    dataset = CocoDataset(path, image_directory)
    assert [sample.image for sample in dataset] == [make_jpeg(0), None, make_jpeg(2)]
    assert dataset.fingerprint != original_fingerprint


def test_missing_image_directory_is_an_error(coco_files, tmp_path):
    path, _, _ = coco_files
    with pytest.raises(DataError, match=r"elsewhere: 3 of 3 images are missing, such as 0\.jpg"):
        CocoDataset(path, tmp_path / "elsewhere")


def test_directory_of_corrupt_images_is_an_error(coco_files):
    path, image_directory, _ = coco_files
    for file in image_directory.iterdir():
        file.write_bytes(b"")
    with pytest.raises(DataError, match="none of the sampled images can be read"):
        CocoDataset(path, image_directory)
