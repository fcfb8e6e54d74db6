"""Each limit that docs/data.md states, at its boundary, through each reader."""

import io
import json
import subprocess
import sys
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from cc12m.cocoeval import PTBTokenizer, Rouge
from cc12m.config import Settings, apply_overrides
from cc12m.data import chunking, dataset
from cc12m.data.corpus import open_corpus
from cc12m.data.dataset import normalize_caption
from cc12m.data.datasets.coco import CocoDataset
from cc12m.data.formats.caption_files import read_predictions, read_references
from cc12m.data.image_paths import iter_image_files
from cc12m.data.images import CorruptImageError, load_image, load_pixels, open_image
from cc12m.data.pairs import open_pairs
from cc12m.errors import DataError, UserError
from cc12m.metrics import Scorer, tokenize
from cc12m.results import Record
from cc12m_leaderboard.discovery import discover_results
from fixtures.sample_files import encode_image, make_image, make_jpeg, write_coco, write_tar
from limit_trials import (
    SET_MEMORY_LIMIT_CODE,
    create_nested_directories,
    make_image_with_declared_size,
)

LONGEST_CAPTION = "é " * 49_999 + "ab"
TOO_LONG = "over 100,000 characters long"
TOO_DEEP = "nested over 100 levels deep"


def read_rows(path, **options):
    batches = (batch for file in open_pairs(path) for batch in file.batches(**options))
    return [row for batch in batches for row in batch.to_pylist()]


def write_pairs(directory, file_format, caption):
    """Write two pairs in `file_format`: one with a short caption, and one with `caption`."""
    texts, path = {"1": "a dog", "2": caption}, directory / f"pairs.{file_format}"
    records = [{"image": f"{key}.jpg", "caption": text} for key, text in texts.items()]
    members = {f"{key}.jpg": make_jpeg(0) for key in texts}
    for name, content in members.items():
        (directory / name).write_bytes(content)
    if file_format == "tar":
        write_tar(path, members | {f"{key}.txt": text for key, text in texts.items()})
    elif file_format == "parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    else:
        line = {"jsonl": json.dumps, "csv": '{image},"{caption}"'.format_map}
        lines = map(line.get(file_format, "{image}\t{caption}".format_map), records)
        path.write_text("\n".join(lines), encoding="utf-8")
    return path


@pytest.mark.parametrize("file_format", ["tsv", "csv", "jsonl", "parquet", "tar"])
def test_a_caption_in_a_file(tmp_path, file_format):
    path = write_pairs(tmp_path, file_format, LONGEST_CAPTION)
    assert list(read_references(path)[0].captions.values()) == [["a dog"], [LONGEST_CAPTION]]
    assert [row["caption"] for row in read_rows(path)] == ["a dog", LONGEST_CAPTION]
    assert [normalize_caption(s.captions[0]) for s in open_corpus(path)] == [
        "a dog",
        LONGEST_CAPTION,
    ]

    path = write_pairs(tmp_path, file_format, LONGEST_CAPTION + "c")
    with pytest.raises(DataError, match=f"the caption of image '.*2.*' is {TOO_LONG}"):
        read_references(path)
    assert [row["problem"] for row in read_rows(path)] == [None, f"the caption is {TOO_LONG}"]
    if file_format == "tar":  # Training reads it as blank, and counts it as skipped.
        assert [normalize_caption(s.captions[0]) for s in open_corpus(path)] == ["a dog", ""]


def test_a_caption_in_parquet_that_holds_its_images(tmp_path):
    table = pa.table(
        {"image": [make_jpeg(0)] * 2, "caption": [LONGEST_CAPTION, LONGEST_CAPTION + "c"]}
    )
    pq.write_table(table, tmp_path / "a.parquet")
    captions = [normalize_caption(*sample.captions) for sample in open_corpus(tmp_path)]
    assert captions == [LONGEST_CAPTION, ""]


def test_a_caption_in_a_datasets_annotations(tmp_path):
    path = tmp_path / "captions.json"
    content = write_coco(path, tmp_path / "images", range(2))
    content["annotations"][1]["caption"], content["annotations"][2]["caption"] = (
        LONGEST_CAPTION,
        LONGEST_CAPTION + "c",
    )
    path.write_text(json.dumps(content))
    with pytest.raises(DataError, match=rf"annotations\[2\]: the caption is {TOO_LONG}"):
        CocoDataset(path, tmp_path / "images")


@pytest.mark.parametrize(
    "call",
    [
        lambda text: tokenize([text]),
        lambda text: Scorer([[text]]).score(["a dog"], ["ROUGE_L"]),
        lambda text: Scorer([["a dog"]]).score([text], ["Bleu_4"]),
        lambda text: PTBTokenizer().tokenize({1: [{"caption": text}]}),
        lambda text: Rouge().compute_score({1: [text]}, {1: [text]}),
    ],
)
def test_a_caption_given_in_python(call):
    assert call(LONGEST_CAPTION)
    with pytest.raises(UserError, match=TOO_LONG):
        call(LONGEST_CAPTION + "c")


@pytest.mark.parametrize("read", [lambda path: read_predictions(path).pairs, read_rows])
def test_a_line(tmp_path, read):
    path, line = tmp_path / "a.jsonl", '{"id": 1, "caption": "a dog"}'.ljust(16 << 20)
    path.write_text(f"{line}\n")
    assert len(read(path)) == 1
    path.write_text(f"{line} \n")
    with pytest.raises(DataError, match="a line is over 16 MB long"):
        read(path)


def make_nested_json(levels):
    """Return a JSON record that is nested `levels` deep."""
    return '{"id": 1, "caption": "a", "x": ' + "[" * (levels - 1) + "0" + "]" * (levels - 1) + "}"


@pytest.mark.parametrize("levels", [101, 100_000])
def test_nested_json(tmp_path, levels):
    for name in ("a.json", "a.jsonl"):
        (tmp_path / name).write_text(make_nested_json(100))
        assert read_predictions(tmp_path / name).pairs == [(1, "a")]
        (tmp_path / name).write_text(make_nested_json(levels))
        for read in (read_predictions, Record.load, lambda path: discover_results([path])):
            with pytest.raises(DataError, match=TOO_DEEP):
                read(tmp_path / name)
    (tmp_path / "a.jsonl").write_text(f"{make_nested_json(100)}\n\n{make_nested_json(levels)}")
    assert [row["problem"] for row in read_rows(tmp_path / "a.jsonl")] == [None, TOO_DEEP]
    members = {
        "a.jpg": make_jpeg(0),
        "a.json": make_nested_json(100),
        "b.jpg": make_jpeg(1),
        "b.json": make_nested_json(levels),
    }
    shard = write_tar(tmp_path / "a.tar", members)
    assert [sample.captions for sample in open_corpus(shard)] == [("a",), ()]
    assert [row["problem"] for row in read_rows(shard)] == [
        None,
        "the .json file is malformed or empty",
    ]


@pytest.mark.parametrize(
    "text",
    [
        lambda levels: "x = " + "[" * (levels - 1) + "0" + "]" * (levels - 1),
        lambda levels: "x = " + "{x = " * (levels - 1) + "0" + "}" * (levels - 1),
        lambda levels: ".".join("x" * levels) + " = 0",
    ],
    ids=["lists", "tables", "dots"],
)
@pytest.mark.parametrize("levels", [101, 100_000])
def test_nested_toml(tmp_path, text, levels):
    class Anything(Settings):
        x: object = None

    (path := tmp_path / "a.toml").write_text(text(100))
    assert apply_overrides(Anything(), path).x
    path.write_text(text(levels))
    with pytest.raises(DataError, match=TOO_DEEP):
        apply_overrides(Anything(), path)


def test_nested_directories(tmp_path):
    bottom = create_nested_directories(tmp_path, 100)
    (bottom / "a.jpg").write_bytes(make_jpeg(0))
    (bottom / "a.txt").write_text("a dog")
    (bottom / "stats.json").write_text('{"corpora": [], "long_tail": []}')
    readers = [
        lambda: list(iter_image_files(tmp_path)),
        lambda: list(open_corpus(tmp_path)),
        lambda: [row for row in read_rows(tmp_path) if not row["problem"]],
        lambda: discover_results([tmp_path]).statistics,
    ]
    assert [len(read()) for read in readers] == [1] * 4
    create_nested_directories(bottom, 1)
    for read in readers:
        with pytest.raises(DataError, match=f"{tmp_path.name}/a: its directories are {TOO_DEEP}"):
            read()


@pytest.mark.parametrize(
    ("image_format", "allowed_size", "rejected_size", "message"),
    [
        ("JPEG", (25_000, 20_000), (25_000, 20_001), "over 500,000,000 pixels"),
        ("PNG", (13_377, 13_377), (13_378, 13_378), "over 178,956,970 pixels"),
        ("PNG", (65_535, 1), (1, 65_536), "a side has over 65,535 pixels"),
    ],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_image_size_is_checked_from_the_header(image_format, allowed_size, rejected_size, message):
    assert (
        open_image(make_image_with_declared_size(image_format, *allowed_size)).size == allowed_size
    )
    with pytest.raises(CorruptImageError, match=message):
        load_pixels(make_image_with_declared_size(image_format, *rejected_size), 16)


@pytest.mark.parametrize("mode", ["RGBA", "P"])
def test_a_large_image_is_downscaled_without_changing_its_content(mode):
    small = make_image(0, (64, 64))
    large = small.convert(mode, dither=Image.Dither.NONE, palette=Image.Palette.ADAPTIVE)
    content = encode_image(large.resize((6000, 6000), Image.Resampling.NEAREST), "TGA", rle=True)
    image = load_image(content, min_size=32)
    assert 32 <= image.width <= 128
    assert np.abs(np.asarray(image.resize((64, 64)), float) - np.asarray(small)).mean() < 4


def test_a_very_narrow_image_is_reduced_so_that_a_processor_cannot_upscale_it():
    assert load_image(encode_image(Image.new("RGB", (1, 5000)), "GIF"), min_size=448).size == (
        1,
        20,
    )


@pytest.mark.parametrize("file_format", ["tsv", "tar"])
def test_an_image_file_past_the_limit_is_not_read(tmp_path, monkeypatch, file_format):
    path = write_pairs(tmp_path, file_format, "a cat")
    for limit, content in ((len(make_jpeg(0)), make_jpeg(0)), (len(make_jpeg(0)) - 1, b"")):
        monkeypatch.setattr(dataset, "MAX_IMAGE_BYTES", limit)
        assert [row["image"] for row in read_rows(path, images=True)] == [content] * 2
    with pytest.raises(CorruptImageError, match="over 1 GB"):
        open_image(b"")


@pytest.mark.parametrize("file_format", ["tsv", "tar"])
def test_large_images_are_read_in_smaller_batches(tmp_path, monkeypatch, file_format):
    monkeypatch.setattr(chunking, "MAX_CHUNK_BYTES", len(make_jpeg(0)))
    (file,) = open_pairs(write_pairs(tmp_path, file_format, "a cat"))
    batches = file.batches(images=True)
    assert [batch["caption"].to_pylist() for batch in batches] == [["a dog"], ["a cat"]]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_files_far_past_the_limits_are_never_held_in_memory(tmp_path):
    """Each is a sparse file of 4 GB, and the process is limited to 1 GB."""
    write_pairs(tmp_path, "tsv", "a cat")
    for name in ("line.jsonl", "2.jpg"):
        with (tmp_path / name).open("ab") as file:
            file.truncate(4 << 30)
    with (tmp_path / "a.tar").open("wb") as file:
        for name, size in (("a.jpg", 4 << 30), ("a.txt", 4 << 30)):
            member = tarfile.TarInfo(name)
            member.size = size
            file.write(member.tobuf())
            file.seek(size, io.SEEK_CUR)
        file.write(bytes(1024))
    script = f"""{SET_MEMORY_LIMIT_CODE.format(1 << 30)}
from pathlib import Path
from cc12m.data.formats.caption_files import read_predictions
from cc12m.data.corpus import open_corpus
from cc12m.data.dataset import normalize_caption
print([bool(sample.image) for sample in open_corpus("pairs.tsv")])
print([(sample.image, normalize_caption(*sample.captions)) for sample in open_corpus("a.tar")])
read_predictions(Path("line.jsonl"))
"""
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.stdout == "[True, False]\n[(b'', '')]\n"
    assert "line.jsonl: a line is over 16 MB long" in result.stderr
