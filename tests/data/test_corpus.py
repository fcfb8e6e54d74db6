"""Tests that a corpus gives the same pairs in every supported format."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cc12m.cache import Cache
from cc12m.data.column_names import ColumnNames
from cc12m.data.corpus import open_corpus
from cc12m.data.datasets.flickr import Flickr30k
from cc12m.data.datasets.narratives import open_narratives
from cc12m.data.pairs import open_pairs
from cc12m.data.retrieval_sets import open_retrieval_set
from cc12m.errors import DataError
from fixtures.sample_files import (
    make_jpeg,
    write_karpathy,
    write_narratives,
    write_photos,
    write_tar,
)

CAPTIONS = {1: "A dog, asleep", 2: 'The "big" café', 3: "A red bus"}
EXPECTED = {make_jpeg(seed): (text,) for seed, text in CAPTIONS.items()}


def get_captions_by_image(dataset):
    return {sample.image: sample.captions for sample in dataset}


@pytest.fixture
def corpus_directory(tmp_path):
    write_photos(tmp_path / "mine/photos", {f"img{seed}.jpg": seed for seed in CAPTIONS})
    return tmp_path / "mine"


def write_embedded_parquet(path, seed, caption):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"image": [make_jpeg(seed)], "caption": [caption]}), path)


def quote_cell(text):
    return '"' + text.replace('"', '""') + '"'


@pytest.mark.parametrize(
    "spelling",
    [
        "photos/img{}.jpg",
        "./photos/img{}.jpg",
        "img{}.jpg",
        "IMG{}.JPG",
        "img{}",
        r"photos\img{}.jpg",
        r"C:\Users\me\photos\img{}.jpg",
        "/another/machine/photos/img{}.jpg",
    ],
)
def test_every_path_spelling_resolves_to_the_image(corpus_directory, spelling):
    rows = [f"{spelling.format(seed)},{quote_cell(text)}" for seed, text in CAPTIONS.items()]
    (corpus_directory / "captions.csv").write_text(
        "\n".join(["image,caption", *rows]), encoding="utf-8"
    )
    (corpus_directory / "README.txt").write_text("Holiday photos")
    assert (
        get_captions_by_image(open_corpus(corpus_directory))
        == get_captions_by_image(open_corpus(corpus_directory / "captions.csv"))
        == EXPECTED
    )


@pytest.mark.parametrize("header", ["Foto,Beschreibung", "pic,caption", "image,what is in it"])
def test_unrecognized_header_is_not_read_as_a_row(corpus_directory, header):
    rows = [f"img{seed}.jpg,{quote_cell(text)}" for seed, text in CAPTIONS.items()]
    (corpus_directory / "captions.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
    assert get_captions_by_image(open_corpus(corpus_directory)) == EXPECTED


def test_json_lines_parquet_and_open_clip_tables_are_read(corpus_directory):
    rows = [{"file_name": f"photos/img{seed}.jpg", "text": text} for seed, text in CAPTIONS.items()]
    (corpus_directory / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    pq.write_table(pa.Table.from_pylist(rows), corpus_directory / "pairs.parquet")
    lines = [f"{row['file_name']}\t{row['text']}" for row in rows]
    (corpus_directory / "train.tsv").write_text(
        "\n".join(["filepath\ttitle", *lines]), encoding="utf-8"
    )
    for name in ("metadata.jsonl", "pairs.parquet", "train.tsv"):
        assert get_captions_by_image(open_corpus(corpus_directory / name)) == EXPECTED
    with pytest.raises(DataError, match="tables in several formats"):
        open_corpus(corpus_directory)


def test_parquet_files_with_embedded_images_are_read(tmp_path):
    rows = [
        {"image": {"bytes": make_jpeg(s), "path": None}, "caption": c} for s, c in CAPTIONS.items()
    ]
    pq.write_table(pa.Table.from_pylist(rows[:2]), tmp_path / "train-00000-of-00002.parquet")
    pq.write_table(pa.Table.from_pylist(rows[2:]), tmp_path / "train-00001-of-00002.parquet")
    assert (
        get_captions_by_image(open_corpus(tmp_path))
        == get_captions_by_image(open_corpus(tmp_path / "*.parquet"))
        == EXPECTED
    )


@pytest.mark.parametrize(
    "name",
    [
        "part={}/0.parquet",
        "default/train/{}.parquet",
        "{0}{0}a/x.PARQUET",
        "t.parquet/part-{}.parquet",
    ],
)
def test_parquet_files_in_subdirectories_are_all_read(tmp_path, name):
    for seed, text in CAPTIONS.items():
        write_embedded_parquet(tmp_path / name.format(seed), seed, text)
    assert get_captions_by_image(open_corpus(tmp_path)) == EXPECTED
    assert len({sample.id for sample in open_corpus(tmp_path)}) == 3
    assert len(open_pairs(tmp_path)) == 3


@pytest.mark.parametrize("name", ["{}/0.parquet", "split={}/0.parquet", "data/{}-0.parquet"])
def test_several_splits_are_rejected(tmp_path, name):
    for seed, split in enumerate(["train", "valid"]):
        write_embedded_parquet(tmp_path / name.format(split), seed, "A thing")
    for open_path in (open_corpus, open_pairs):
        with pytest.raises(DataError, match="several splits"):
            open_path(tmp_path)


def test_rejected_pairs_of_curated_output_are_never_read(tmp_path):
    for seed, name in enumerate(["kept", "rejected"]):
        write_embedded_parquet(tmp_path / f"curated/{name}.parquet", seed, "A thing")
    assert get_captions_by_image(open_corpus(tmp_path / "curated")) == {make_jpeg(0): ("A thing",)}
    for open_path in (open_corpus, open_pairs):
        with pytest.raises(DataError):
            open_path(tmp_path)


def test_hugging_face_image_cell_may_contain_only_a_path(corpus_directory):
    paths = {1: str(corpus_directory / "photos/img1.jpg"), 2: "photos/img2.jpg", 3: "img3.jpg"}
    images = [
        {"bytes": make_jpeg(3) if s == 3 else None, "path": path} for s, path in paths.items()
    ]
    pq.write_table(
        pa.table({"image": images, "text": [*CAPTIONS.values()]}), corpus_directory / "t.parquet"
    )
    assert (
        get_captions_by_image(open_corpus(corpus_directory / "t.parquet"))
        == get_captions_by_image(open_corpus(corpus_directory))
        == EXPECTED
    )
    assert (
        get_captions_by_image(open_retrieval_set(corpus_directory / "t.parquet").samples())
        == EXPECTED
    )


def test_hugging_face_imagefolder_is_read_from_its_root(corpus_directory):
    rows = [{"file_name": f"img{seed}.jpg", "text": text} for seed, text in CAPTIONS.items()]
    (corpus_directory / "photos/metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert get_captions_by_image(open_corpus(corpus_directory)) == EXPECTED
    assert [file.path for file in open_pairs(corpus_directory)] == [
        corpus_directory / "photos/metadata.jsonl"
    ]
    shutil.copytree(corpus_directory / "photos", corpus_directory / "test")
    with pytest.raises(DataError, match="several splits"):
        open_corpus(corpus_directory)


@pytest.mark.parametrize("captions", ["beside", "above"])
def test_nested_metadata_table_does_not_replace_the_captions(corpus_directory, captions):
    rows = "".join(f"img{seed}.jpg,Some title\n" for seed in CAPTIONS)
    (corpus_directory / "photos/metadata.csv").write_text(f"file_name,title\n{rows}")
    if captions == "above":
        (corpus_directory / "captions.json").write_text(
            json.dumps({f"img{s}": c for s, c in CAPTIONS.items()})
        )
    else:
        for seed, text in CAPTIONS.items():
            (corpus_directory / f"photos/img{seed}.txt").write_text(text, encoding="utf-8")
        assert [file.path for file in open_pairs(corpus_directory)] == [corpus_directory]
    assert get_captions_by_image(open_corpus(corpus_directory)) == EXPECTED


def test_top_level_parquet_files_take_precedence_over_nested_ones(tmp_path):
    write_embedded_parquet(tmp_path / "train-0.parquet", 1, "New")
    write_embedded_parquet(tmp_path / "old/train-0.parquet", 2, "Old")
    assert get_captions_by_image(open_corpus(tmp_path)) == {make_jpeg(1): ("New",)}
    assert len(open_pairs(tmp_path)) == 1


def test_other_binary_column_is_not_read_as_the_image(corpus_directory):
    rows = [
        {"file_name": f"img{s}.jpg", "md5": b"1", "caption_1": c, "caption_2": ""}
        for s, c in CAPTIONS.items()
    ]
    pq.write_table(pa.Table.from_pylist(rows), table := corpus_directory / "t.parquet")
    assert (
        get_captions_by_image(open_corpus(table))
        == get_captions_by_image(open_retrieval_set(table).samples())
        == EXPECTED
    )


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("image_id,file_name", "{0}.jpg,a{0}"),
        ("image_id,file_name", "{0},a{0}.xml"),
        ("image_id,photo", "{0},Ann{0}"),
    ],
)
def test_unrelated_column_is_not_read_as_file_names(tmp_path, header, row):
    write_photos(tmp_path, {f"{seed}.jpg": seed for seed in CAPTIONS})
    rows = [f"{row.format(seed)},{quote_cell(text)}" for seed, text in CAPTIONS.items()]
    (tmp_path / "c.csv").write_text("\n".join([f"{header},caption", *rows]), encoding="utf-8")
    assert get_captions_by_image(open_corpus(tmp_path)) == EXPECTED


def test_sidecar_files_are_read_and_may_be_missing(corpus_directory):
    for seed, text in CAPTIONS.items():
        (corpus_directory / f"photos/img{seed}.txt").write_text(f"{text}\n\n", encoding="utf-8-sig")
    write_photos(corpus_directory, {"lonely.jpg": 9})
    assert get_captions_by_image(open_corpus(corpus_directory)) == EXPECTED | {make_jpeg(9): ()}


def test_shards_are_opened_by_directory_file_or_range(tmp_path):
    for seed, text in CAPTIONS.items():
        write_tar(tmp_path / f"{seed:05d}.tar", {"0.jpg": make_jpeg(seed), "0.txt": text})
    assert get_captions_by_image(open_corpus(tmp_path)) == EXPECTED
    assert get_captions_by_image(open_corpus(tmp_path / "{00001..00003}.tar")) == EXPECTED
    assert len(get_captions_by_image(open_corpus(tmp_path / "00001.tar"))) == 1


def test_name_never_resolves_to_an_image_in_another_directory(tmp_path):
    write_photos(tmp_path, {"cats/1.jpg": 1, "dogs/1.jpg": 2, "dogs/2.jpg": 3})
    table = tmp_path / "t.csv"
    table.write_text("image,caption\nCATS/1.jpg,a cat\ndogs/1.jpg,a dog\ncats/2.jpg,a kitten\n")
    assert get_captions_by_image(open_corpus(table)) == {
        make_jpeg(1): ("a cat",),
        make_jpeg(2): ("a dog",),
        None: ("a kitten",),
    }
    table.write_text("image,caption\n1.jpg,a pet\n")
    with pytest.raises(DataError, match=r"could be .*cats/1.jpg or .*dogs/1.jpg"):
        open_corpus(table)


def test_two_spellings_of_one_path_are_one_image(corpus_directory):
    (corpus_directory / "t.csv").write_text(
        "image,caption\nphotos/img1.jpg,one\nphotos/IMG1.jpg,two\n"
    )
    assert [sample.captions for sample in open_corpus(corpus_directory)] == [("one", "two")]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("ID,Picture,Description", "{},{}.jpg,{}"),
        ("image_id,file_name,caption", "{},{}.jpg,{}"),
        ("image_id,image_path,caption", "{},{},{}"),
        ("url,photo,caption", "https://example.org/{}.jpg,{}.jpg,{}"),
    ],
)
def test_file_name_column_takes_precedence_over_the_id(tmp_path, header, row):
    write_photos(tmp_path, {f"{seed}.jpg": seed for seed in CAPTIONS})
    rows = [row.format(4 - seed, seed, quote_cell(text)) for seed, text in CAPTIONS.items()]
    (tmp_path / "captions.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
    assert get_captions_by_image(open_corpus(tmp_path)) == EXPECTED


def test_empty_file_name_in_the_first_row_does_not_disable_the_column(tmp_path):
    write_photos(tmp_path, {"1.jpg": 1, "3.jpg": 3})
    (tmp_path / "c.csv").write_text("image_id,path,caption\n9,,none\n1,3.jpg,three\n3,1.jpg,one")
    assert get_captions_by_image(open_corpus(tmp_path)) == {
        None: ("none",),
        make_jpeg(3): ("three",),
        make_jpeg(1): ("one",),
    }


def test_column_of_directory_names_is_not_read_as_file_names(tmp_path):
    write_photos(tmp_path / "val", {"1.jpg": 1, "3.jpg": 3})
    (tmp_path / "c.csv").write_text("image_id,filepath,caption\n1,val,one\n3,val,three")
    assert get_captions_by_image(open_corpus(tmp_path)) == {
        make_jpeg(3): ("three",),
        make_jpeg(1): ("one",),
    }


def test_id_with_two_file_names_is_rejected(corpus_directory):
    (corpus_directory / "captions.csv").write_text(
        "name,photo,caption\nAnn,img1.jpg,A\nAnn,img2.jpg,B"
    )
    with pytest.raises(
        DataError, match=r"line 3: the id 'Ann' has two files, .* 'name' with --id-column"
    ):
        open_corpus(corpus_directory)


@pytest.mark.parametrize(("stored", "listed"), [("e\u0301", "\xe9"), ("\xe9", "e\u0301")])
def test_nfc_and_nfd_file_names_match(tmp_path, stored, listed):
    write_photos(tmp_path / f"{stored}t{stored}", {f"caf{stored}.jpg": 1})
    table = f"image,caption\n{listed}t{listed}/caf{listed}.jpg,A bar"
    (tmp_path / "captions.csv").write_text(table, encoding="utf-8")
    assert get_captions_by_image(open_corpus(str(tmp_path))) == {make_jpeg(1): ("A bar",)}


def test_retrieval_set_locates_images_by_file_name_instead_of_id(tmp_path):
    write_photos(tmp_path, {"1.jpg": 1, "3.jpg": 3})
    (tmp_path / "c.csv").write_text("image_id,file_name,caption\n1,3.jpg,three\n3,1.jpg,one")
    actual = get_captions_by_image(open_retrieval_set(tmp_path / "c.csv").samples())
    assert actual == {make_jpeg(3): ("three",), make_jpeg(1): ("one",)}


def test_spreadsheet_is_rejected_with_a_hint(corpus_directory):
    (corpus_directory / "captions.xlsx").write_bytes(b"PK\x03\x04\xf1")
    for path in (corpus_directory, corpus_directory / "captions.xlsx"):
        with pytest.raises(DataError, match=r"captions\.xlsx.*Save it as CSV"):
            open_corpus(path)


def test_edited_caption_changes_the_fingerprint(corpus_directory):
    (corpus_directory / "t.csv").write_text("image,caption\nimg1.jpg,one\n")
    before = open_corpus(corpus_directory).fingerprint
    (corpus_directory / "t.csv").write_text("image,caption\nimg1.jpg,two\n")
    assert open_corpus(corpus_directory).fingerprint != before


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("url,caption\nhttps://example.com/a.jpg,a dog\n", "Download them with img2dataset"),
        ("image,caption\nx.jpg,a\ny.jpg,b\nimg1.jpg,c\n", "2 of 3 images are missing, such as x"),
        (None, "found no captions"),
    ],
)
def test_invalid_corpus_is_reported(corpus_directory, table, message):
    if table:
        (corpus_directory / "t.csv").write_text(table)
    with pytest.raises(DataError, match=message):
        open_corpus(corpus_directory)


def test_narratives_are_grouped_by_image_and_resolve_coco_file_names(tmp_path):
    write_photos(tmp_path / "val2017", {"000000000139.jpg": 1, "000000001390.jpg": 2})
    write_narratives(tmp_path / "coco_val_localized_narratives.jsonl", [139, 1390, 139], words=0)
    actual = open_narratives(tmp_path / "coco_val", tmp_path / "val2017", Cache(tmp_path / "cache"))
    texts = [f"In this image we can see thing {number}" for number in range(3)]
    assert get_captions_by_image(actual) == {
        make_jpeg(1): (texts[0], texts[2]),
        make_jpeg(2): (texts[1],),
    }


def test_flickr30k_is_the_same_from_karpathy_and_kaggle_files(tmp_path):
    splits = {"train": [1, 2], "val": [3], "test": [4, 5]}
    for copy in ("karpathy", "kaggle"):
        write_photos(tmp_path / copy / "flickr30k_images", {f"{s}.jpg": s for s in range(1, 6)})
    write_karpathy(tmp_path / "karpathy/dataset_flickr30k.json", splits)
    rows = [f"{s}.jpg| 0| A picture of thing {s}.\n{s}.jpg| 1| Thing {s}\n" for s in range(1, 6)]
    header = "image_name| comment_number| comment\n"
    (tmp_path / "kaggle/results.csv").write_text(header + "".join(rows))
    with pytest.raises(DataError, match="the split files are missing"):
        Flickr30k(tmp_path / "kaggle")
    for name, seeds in splits.items():
        (tmp_path / f"kaggle/{name}.txt").write_text("".join(f"{seed}\n" for seed in seeds))
    for split, seeds in zip(["train", "dev", "test"], splits.values(), strict=True):
        expected = {make_jpeg(s): (f"A picture of thing {s}.", f"Thing {s}") for s in seeds}
        for copy in ("karpathy", "kaggle"):
            assert get_captions_by_image(Flickr30k(tmp_path / copy).open_split(split)) == expected


def test_missing_image_is_not_replaced_by_one_with_the_same_stem(tmp_path):
    write_photos(tmp_path, {"dogs/1.png": 1, "2.jpg": 2, "3.JPG": 3})
    (tmp_path / "c.csv").write_text("image,caption\n1.jpg,one\n2.jpg,two\n3.jpg,three\n")
    expected = [None, make_jpeg(2), make_jpeg(3)]
    assert [sample.image for sample in open_corpus(tmp_path)] == expected
    assert next(open_pairs(tmp_path)[0].batches(images=True))["image"].to_pylist() == expected


@pytest.mark.parametrize("open_path", [open_corpus, open_pairs])
def test_sidecar_files_beside_a_table_of_captions_are_ambiguous(tmp_path, open_path):
    write_photos(tmp_path, {"1.jpg": 1})
    (tmp_path / "1.txt").write_text("a dog")
    (tmp_path / "labels.csv").write_text("image,label\n1.jpg,7\n")
    open_path(tmp_path)
    (tmp_path / "captions.csv").write_text("image,caption\n1.jpg,a cat\n")
    with pytest.raises(DataError, match=r"either captions\.csv or files such as 1\.txt"):
        open_path(tmp_path)


def test_tables_in_a_directory_are_joined_unless_they_share_an_image(corpus_directory):
    for seed, text in CAPTIONS.items():
        table = f"image,caption\nimg{seed}.jpg,{quote_cell(text)}"
        (corpus_directory / f"part{seed}.csv").write_text(table, encoding="utf-8")
    assert get_captions_by_image(open_corpus(corpus_directory)) == EXPECTED
    shutil.copy(corpus_directory / "part1.csv", corpus_directory / "old.csv")
    with pytest.raises(DataError, match=r"both old\.csv and part1\.csv"):
        open_corpus(corpus_directory)


def test_glob_excludes_validation_shards(tmp_path):
    for seed, split in enumerate(["train", "validation"]):
        write_tar(tmp_path / f"cc3m-{split}-0000.tar", {"0.jpg": make_jpeg(seed), "0.txt": split})
    assert [sample.captions for sample in open_corpus(tmp_path / "*.tar")] == [("train",)]
    assert [file.path.name for file in open_pairs(tmp_path / "*.tar")] == ["cc3m-train-0000.tar"]


def test_line_break_in_a_caption_from_img2dataset_does_not_split_it(tmp_path):
    members = {"0.jpg": make_jpeg(0), "0.txt": "a\nb", "0.json": json.dumps({"caption": "a\nb"})}
    assert [s.captions for s in open_corpus(write_tar(tmp_path / "0.tar", members))] == [("a\nb",)]


def test_column_option_is_an_error_for_shards(tmp_path):
    shard = write_tar(tmp_path / "0.tar", {"0.jpg": make_jpeg(0), "0.txt": "a dog"})
    for open_path in (open_corpus, open_pairs):
        with pytest.raises(DataError, match=r"no columns\. Omit --caption-column"):
            open_path(shard, ColumnNames(caption_column="key"))


def test_table_may_list_images_in_directories_named_after_years(tmp_path):
    write_photos(tmp_path, {"2019/1.jpg": 1})
    (tmp_path / "c.csv").write_text("image,caption\n2019/1.jpg,a dog\n")
    assert get_captions_by_image(open_corpus(tmp_path)) == {make_jpeg(1): ("a dog",)}
