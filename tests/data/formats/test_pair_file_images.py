"""Tests of `PairFile` and `open_pairs` on Parquet files, shards and image directories."""

import json
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cc12m.data.pairs import PairFile, open_pairs
from cc12m.errors import DataError
from fixtures.sample_files import make_jpeg, make_shard_members, write_tar

URL = "https://example.org/a.jpg"


def read_columns(location, *names, images=False):
    batches = (batch for file in open_pairs(location) for batch in file.batches(images=images))
    return [tuple(row[name] for name in names) for batch in batches for row in batch.to_pylist()]


def write_files(directory, members):
    for name, content in members.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory


def make_log_row(key, error=None):
    sizes = {"width": 256, "height": 256, "original_width": 900, "original_height": 600}
    return {
        **{"caption": f"caption {key}", "url": URL, "key": key, "error_message": error},
        "status": "failed_to_download" if error else "success",
        **(dict.fromkeys(sizes) if error else sizes),
    }


@pytest.mark.parametrize("output_format", ["tar", "directory"])
def test_img2dataset_output_has_original_sizes_and_reports_failed_downloads(
    tmp_path, output_format
):
    log = [make_log_row("0"), make_log_row("1", "HTTP Error 404"), make_log_row("2")]
    members = {"0.jpg": make_jpeg(0), "0.txt": "caption 0", "0.json": json.dumps(log[0])}
    if output_format == "tar":
        write_tar(tmp_path / "00000.tar", members)
    else:
        write_files(tmp_path / "00000", members)
    pq.write_table(pa.Table.from_pylist(log), tmp_path / "00000.parquet")
    (tmp_path / "00000_stats.json").write_text("{}")
    for location in (tmp_path, tmp_path / "*"):
        assert read_columns(location, "place", "problem", "caption", "url", "width", "height") == [
            ("sample 0", None, "caption 0", URL, 900, 600),
            ("sample 1", "not downloaded (HTTP Error 404)", "caption 1", URL, None, None),
            ("sample 2", "no image", "caption 2", URL, 900, 600),
        ]
    image, metadata = read_columns(tmp_path, "image", "metadata", images=True)[0]
    assert (image, json.loads(metadata)) == (make_jpeg(0), log[0])


def test_shard_whose_downloads_all_failed_is_read(tmp_path):
    write_tar(tmp_path / "00000.tar", {})
    pq.write_table(
        pa.Table.from_pylist([make_log_row("0", "timed out")]), tmp_path / "00000.parquet"
    )
    assert read_columns(tmp_path, "problem") == [("not downloaded (timed out)",)]


def test_img2dataset_parquet_with_images_is_read(tmp_path):
    rows = [
        make_log_row("0") | {"jpg": make_jpeg(0)},
        make_log_row("1", "timed out") | {"jpg": None},
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "00000.parquet")
    assert read_columns(tmp_path, "place", "problem", "width", "image", images=True) == [
        ("row 1", None, 900, make_jpeg(0)),
        ("row 2", "not downloaded (timed out)", None, None),
    ]


def test_hugging_face_parquet_loads_images_only_on_request(tmp_path):
    rows = [
        {"image": {"bytes": make_jpeg(0), "path": "a.jpg"}, "sentences": ["a", "b"], "label": 3},
        {"image": None, "sentences": None, "label": 4},
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "train.parquet")
    file = PairFile(tmp_path / "train.parquet")
    assert file.has_images
    assert file.schema().names == ["place", "problem", "caption", "label"]
    assert read_columns(file.path, "caption", "image", "label", "problem", images=True) == [
        ("a", make_jpeg(0), 3, None),
        ("b", make_jpeg(0), 3, None),
        ("", None, 4, "no image"),
    ]


@pytest.mark.parametrize("data_type", [pa.large_string(), pa.dictionary(pa.int8(), pa.string())])
def test_parquet_with_other_string_types_is_read(tmp_path, data_type):
    table = pa.table(
        {"URL": pa.array([URL, None], data_type), "TEXT": pa.array([" a", None], data_type)}
    )
    pq.write_table(table, tmp_path / "a.parquet")
    assert read_columns(tmp_path, "url", "caption") == [(URL, "a"), (None, "")]


def test_corrupt_parquet_is_reported(tmp_path):
    pq.write_table(pa.table({"caption": ["a"]}), path := tmp_path / "a.parquet")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(DataError, match=r"a\.parquet: cannot be read as Parquet"):
        PairFile(path)


def test_image_directory_gives_a_row_for_every_sample(tmp_path):
    members = {
        "a.JPG": make_jpeg(0),
        "a.TXT": "\ufeffa dog\r\n",
        "a.b.png": make_jpeg(1),
        "a.b.txt": "",
    }
    members |= {"c.jpg": make_jpeg(2), "d.txt": "lost", "e.jpg": make_jpeg(3), "e.txt": b"\xff"}
    members |= {
        "._a.JPG": b"x",
        "more/f.jpg": make_jpeg(4),
        "more/f.txt": "below",
        "more/f.png": b"x",
    }
    write_files(tmp_path, members)
    assert read_columns(tmp_path, "place", "caption", "problem", "image", images=True) == [
        ("sample a", "a dog", None, make_jpeg(0)),
        ("sample a.b", "", None, make_jpeg(1)),
        ("sample c", "", "no caption", make_jpeg(2)),
        ("sample d", "lost", "no image", None),
        ("sample e", "", "the caption is not UTF-8 text", make_jpeg(3)),
        ("sample more/f", "below", None, make_jpeg(4)),
    ]
    assert read_columns(tmp_path, "image_path")[0] == (str(tmp_path / "a.JPG"),)


@pytest.mark.parametrize("name", ["filepath", "file_name", "Photo", "picture", "image_file"])
def test_image_paths_are_relative_to_the_table(tmp_path, name):
    table = f"{name},title\nin/a.jpg,a dog\nin/b.jpg,a cat\n{tmp_path}/in/a.jpg,again\n"
    write_files(tmp_path, {"in/a.jpg": make_jpeg(0), "pairs.csv": table})
    assert read_columns(tmp_path, "image_path", "image", "problem", images=True) == [
        (str(tmp_path / "in/a.jpg"), make_jpeg(0), None),
        (str(tmp_path / "in/b.jpg"), None, "no image"),
        (str(tmp_path / "in/a.jpg"), make_jpeg(0), None),
    ]


def test_table_whose_image_files_are_missing_has_no_images(tmp_path):
    write_files(tmp_path, {"pairs.csv": "image,caption\na.jpg,a dog\n"})
    assert not PairFile(tmp_path / "pairs.csv").has_images
    assert read_columns(tmp_path, "image_path", "problem", images=True) == [("a.jpg", None)]


def test_directory_named_after_a_year_is_not_a_shard(tmp_path):
    names = [
        f"{directory}/a.{extension}"
        for directory in ("2019", "pets")
        for extension in ("jpg", "txt")
    ]
    write_files(tmp_path, dict.fromkeys(names, "x"))
    (tmp_path / "pets/loop").symlink_to(tmp_path)
    assert read_columns(tmp_path, "key") == [("2019/a",), ("pets/a",)]


def test_tar_with_its_captions_last_is_read(tmp_path):
    members = dict(sorted(make_shard_members(range(40)).items(), key=lambda member: member[0][-3:]))
    rows = read_columns(write_tar(tmp_path / "a.tar", members), "caption", "image", images=True)
    assert rows == [(f"a picture of thing {seed % 7}", make_jpeg(seed)) for seed in range(40)]


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda tar: tar[:3000], "byte 3,000: the shard is truncated"),
        (lambda tar: tar.replace(b"000000030.jpg", b"garbage!!!!!!"), "byte .* is corrupt"),
    ],
)
def test_corrupt_shard_is_reported(tmp_path, corrupt, message):
    shard = write_tar(tmp_path / "0.tar", make_shard_members(range(40)))
    shard.write_bytes(corrupt(shard.read_bytes()))
    with pytest.raises(DataError, match=rf"0\.tar, {message}"):
        read_columns(tmp_path, "caption")


@pytest.fixture
def tsv_directory(tmp_path):
    return write_files(tmp_path, {f"{n}.tsv": f"{URL}\tcaption {n}\n" for n in range(3)})


@pytest.mark.parametrize("patterns", [["."], ["*.tsv"], ["{0..2}.tsv", "1.tsv"]])
def test_directories_globs_and_ranges_open_each_file_once(tsv_directory, patterns):
    locations = [tsv_directory / pattern for pattern in patterns]
    assert read_columns(locations, "caption") == [(f"caption {n}",) for n in range(3)]


@pytest.mark.parametrize(
    ("pattern", "message"), [("{0..3}.tsv", r"3\.tsv: no such file"), ("{0.tsv", "no such file")]
)
def test_incomplete_or_malformed_range_is_reported(tsv_directory, pattern, message):
    with pytest.raises(DataError, match=message):
        open_pairs(tsv_directory / pattern)


def test_curated_output_gives_only_the_kept_pairs(tmp_path):
    pq.write_table(pa.table({"caption": ["kept"]}), tmp_path / "kept.parquet")
    write_files(tmp_path, {"rejected.csv": "caption\nrejected\n"})
    assert read_columns(tmp_path, "caption") == [("kept",)]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({}, "found no captions"),
        ({"a.jpg": "x"}, "found no captions"),
        ({"a.jpg": "x", "a.json": '{"caption": null}'}, "sample a: no caption"),
        ({"a.jpg": "x", "a.json": '{"caption": "a",}'}, "sample a: the .json file is malformed"),
        ({"a.csv": "caption\na\n", "a.jsonl": '{"caption": "a"}'}, "tables in several formats"),
    ],
)
def test_directory_without_a_corpus_is_rejected(tmp_path, members, message):
    with pytest.raises(DataError, match=message):
        open_pairs(write_files(tmp_path, members))


def test_real_shard_has_the_sizes_before_resizing(real_data):
    path = real_data / "cc12m/cc12m-train-0000.tar"
    with tarfile.open(path) as tar:
        entries = [json.load(tar.extractfile(m)) for m in tar if m.name.endswith(".json")]
    expected = {
        (entry["url"], entry["caption"], entry["original_width"], entry["original_height"])
        for entry in entries
    }
    assert set(read_columns(path, "url", "caption", "width", "height")) == expected
