import csv
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cc12m.data.formats.caption_files import read_predictions, read_references
from cc12m.data.pairs import PairFile
from cc12m.errors import DataError
from fixtures.sample_files import make_jpeg, write_tar

ROWS = [("1.jpg", 'A "big" dog, running'), ("1.jpg", "A dog; a ball"), ("2.jpg", "Café 2")]
GROUPED = {"1.jpg": [ROWS[0][1], ROWS[1][1]], "2.jpg": [ROWS[2][1]]}
RECORDS = [{"image_id": image, "caption": caption} for image, caption in ROWS]


def format_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def format_lines(template, rows=ROWS):
    return "".join(template.format(*row, n=n) + "\n" for n, row in enumerate(rows))


@pytest.fixture
def write_file(tmp_path):
    def write_file(name, content):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write_file


FILES_BY_NAME = {
    "results.json": RECORDS,
    "coco.json": {"annotations": RECORDS},
    "pandas.json": {name: dict(enumerate(r[name] for r in RECORDS)) for name in RECORDS[0]},
    "columns.json": {name: [r[name] for r in RECORDS] for name in RECORDS[0]},
    "split.json": {"columns": ["image_id", "caption"], "index": [0, 1, 2], "data": ROWS},
    "table.json": {"schema": {"fields": []}, "data": RECORDS},
    "index.json": dict(enumerate(RECORDS)),
    "lines.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "list.jsonl": json.dumps(RECORDS, indent=1),
    "lines.json": "\n".join(map(json.dumps, RECORDS)),
    "narratives.jsonl": "\n".join(
        json.dumps({"dataset_id": "x", **r, "traces": []}) for r in RECORDS
    ),
    "plain.csv": format_csv([("image", "caption"), *ROWS]),
    "excel.csv": "\ufeffMy captions;\r\n;\r\n"
    + format_csv([("Image ID", "Caption"), *ROWS], delimiter=";"),
    "pandas.csv": format_csv(
        [("", "Text", "file_name"), *((n, c, i) for n, (i, c) in enumerate(ROWS))]
    ),
    "caption-first.csv": format_csv([("caption1", "image"), *(row[::-1] for row in ROWS)]),
    "german.csv": format_csv([("Bilddatei", "Beschreibung"), *ROWS]),
    "half-known.csv": format_csv(
        [("Foto", "Quelle", "caption"), *((i, "My own", c) for i, c in ROWS)]
    ),
    "headerless.csv": format_csv(ROWS),
    "typed.csv": format_lines("{},{}"),
    "quoted.tsv": format_csv([("id", "caption"), *ROWS], delimiter="\t"),
    "padded.tsv": format_csv([(*row, "") for row in ROWS], delimiter="\t"),
    "all-quoted.tsv": format_csv(ROWS, delimiter="\t", quoting=csv.QUOTE_ALL),
    "flickr.token": format_lines("{}#{n}\t{}"),
    "trailing.token": format_lines("{}#{n}\t{}\t"),
    "reversed.token": format_lines("{1}\t{0}#{n}"),
    "titled.txt": "Captions, final\n\n" + format_lines("{}#{n}\t{}"),
    "kaggle.csv": "image_name| comment_number| comment\n"
    + format_lines("{}| {n}| {}").replace("2| C", "2   C"),
}


@pytest.mark.parametrize("name", FILES_BY_NAME)
def test_every_format_gives_the_same_captions(write_file, name):
    path = write_file(name, FILES_BY_NAME[name])
    assert read_predictions(path).pairs == ROWS
    assert [references.captions for references in read_references(path)] == [GROUPED]


@pytest.mark.parametrize(
    "content",
    [
        GROUPED,
        {image: [{"caption": text} for text in texts] for image, texts in GROUPED.items()},
        [{"image": image, "captions": texts} for image, texts in GROUPED.items()],
        format_csv(
            [("image", "captions"), *((image, str(texts)) for image, texts in GROUPED.items())]
        ),
        format_csv([("image", "captions"), *((i, str(np.array(t))) for i, t in GROUPED.items())]),
        format_csv([("image", "captions"), *((i, str(tuple(t))) for i, t in GROUPED.items())]),
        format_csv(
            [("image", "caption_1", "caption_2"), ("1.jpg", *GROUPED["1.jpg"]), (*ROWS[2], "")]
        ),
        format_csv([("image", "caption", "caption"), ("1.jpg", *GROUPED["1.jpg"]), (*ROWS[2], "")]),
    ],
)
def test_references_may_be_grouped_by_image(write_file, content):
    assert read_references(write_file("references", content))[0].captions == GROUPED


def test_parquet_is_read_without_its_image_column(tmp_path):
    records = [{"image": {"bytes": b""}, "id": image, "caption": text} for image, text in ROWS]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "t.parquet")
    assert read_predictions(tmp_path / "t.parquet").pairs == ROWS


def test_directory_of_text_files_is_read(tmp_path):
    (tmp_path / "a.txt").write_text("A dog\n\nA pup\n")
    assert read_references(tmp_path)[0].captions == {"a": ["A dog", "A pup"]}


def test_shard_is_read(tmp_path):
    shard = write_tar(tmp_path / "0.tar", {"007.jpg": make_jpeg(0), "007.txt": "A cat"})
    assert read_references(shard)[0].captions == {"0.tar/007": ["A cat"]}


def test_rows_may_end_with_a_separator(write_file):
    assert read_predictions(write_file("p.tsv", "1\tA dog\t\n2\tA cat\t\n")).pairs == [
        ("1", "A dog"),
        ("2", "A cat"),
    ]


def test_final_comma_is_a_separator_unless_it_is_quoted(write_file):
    path = write_file("p.csv", 'image,caption\n1.jpg,A dog,\n2.jpg,"A cat,"\n3.jpg,,\n')
    expected = ["A dog", "A cat,", ""]
    assert [caption for _, caption in read_predictions(path).pairs] == expected
    assert [c for batch in PairFile(path).batches() for c in batch["caption"].tolist()] == expected


def test_generic_id_field_does_not_override_the_json_key(write_file):
    content = {"1": {"id": 2, "caption": "one"}, "2": {"id": 1, "caption": "two"}}
    assert read_references(write_file("r.json", content))[0].captions == {
        "1": ["one"],
        "2": ["two"],
    }


def test_quotation_in_parentheses_is_not_a_tuple(write_file):
    assert read_predictions(write_file("p.tsv", '1\t("Hello")\n')).pairs == [("1", '("Hello")')]


def test_directory_of_a_table_is_read_as_that_table(write_file):
    directory = write_file("captions.csv", FILES_BY_NAME["plain.csv"]).parent
    assert read_references(directory)[0].captions == GROUPED


def test_final_comma_is_not_part_of_a_list(write_file):
    path = write_file("r.csv", "image,captions\n1,['a']\n2,['b'],\n3,['c']\n")
    assert read_references(path)[0].captions == {"1": ["a"], "2": ["b"], "3": ["c"]}


@pytest.mark.parametrize("separator", "\t;|,")
@pytest.mark.parametrize("image", ["7", "IMG 7.jpg", "https://example.org/7"])
def test_comma_in_every_caption_is_not_the_separator(write_file, separator, image):
    path = write_file("p.txt", f"My run\n{image}{separator}Sunset, by the sea\n")
    assert read_predictions(path).pairs == [(image, "Sunset, by the sea")]


def test_spellings_of_one_id_are_merged(write_file):
    path = write_file("r.csv", "id,caption\n12.0,a\n12,b\nx.jpg,c\nx.JPG,d\nX.jpg,e\n")
    assert read_references(path)[0].captions == {
        "12": ["a", "b"],
        "x.jpg": ["c", "d"],
        "X.jpg": ["e"],
    }


def test_glob_joins_the_parts_of_a_narratives_file(write_file, tmp_path):
    for number, record in enumerate(RECORDS):
        write_file(f"narratives-0000{number}-of-00003.jsonl", record)
    assert read_references(tmp_path / "narratives-*.jsonl")[0].captions == GROUPED


def test_first_row_with_an_unusual_id_is_not_a_title(write_file):
    path = write_file("p.tsv", "first\tA dog.\n1\tb\n2\tc\n")
    assert read_predictions(path).pairs[0] == ("first", "A dog.")


@pytest.mark.parametrize(
    "ids",
    [("beach", "park", "zoo"), ("1,001", "1,002", "1,003"), ("my photo.jpg", "a b.jpg", "c d.jpg")],
)
def test_id_may_be_any_text_and_a_caption_may_be_a_file_name(write_file, ids):
    rows = list(zip(ids, ["A dog", "IMG_7.jpg", "A cat"], strict=True))
    assert read_predictions(write_file("p.tsv", format_lines("{}\t{}", rows))).pairs == rows


def test_ambiguous_reference_fields_are_rejected(write_file):
    with pytest.raises(DataError, match="either 'caption' or 'captions'"):
        read_references(write_file("r.json", [{"id": 1, "caption": "guess", "captions": ["true"]}]))


@pytest.mark.parametrize(
    "header", ["caption,prediction", "caption,Pred Caption", "text,answer", "gt_captions,caption"]
)
def test_one_table_can_contain_predictions_and_references(write_file, header):
    path = write_file("both.csv", f"id,{header}\n1,true,guess\n")
    assert read_predictions(path).pairs == [("1", "guess")]
    assert read_references(path)[0].captions == {"1": ["true"]}


@pytest.mark.parametrize("template", ["{0}\thttp://a.example/{n}", "http://a.example/{n}\t{0}"])
@pytest.mark.parametrize("header", [False, True])
def test_conceptual_captions_quotes_are_literal_in_either_column_order(
    write_file, template, header
):
    texts = ['" an open quote', "a dog , running .", 'a closing one "', '" both "']
    content = format_lines(template, zip(texts))
    if header:
        content = template.replace("http://a.example/{n}", "url").format("caption") + "\n" + content
    by_row, by_url = read_references(write_file("cc.tsv", content))
    assert by_row.captions == {n: [text] for n, text in enumerate(texts)}
    assert by_url.captions["http://a.example/2"] == [texts[2]]


def test_karpathy_file_gives_a_reference_set_for_each_split(write_file):
    def make_entry(number, split):
        sentences = [{"raw": f"caption {number}", "tokens": []}]
        return {
            "filename": f"{number}.jpg",
            "imgid": 0,
            "cocoid": number,
            "split": split,
            "sentences": sentences,
        }

    path = write_file(
        "k.json",
        {"images": [make_entry(1, "train"), make_entry(2, "restval"), make_entry(3, "test")]},
    )
    test, train = read_references(path)
    assert (test.captions, test.file_names) == ({3: ["caption 3"]}, {3: "3.jpg"})
    assert list(train.captions) == [1, 2]


def test_real_files_have_their_known_sizes(real_data):
    sizes = {
        "cc3m/Validation_GCC-1.1.0-Validation.tsv": (15_840, 15_840),
        "cc3m/cc3m_1000.tsv": (1000, 1000),
        "cc12m/c12m_10samples.tsv": (9, 9),
        "coco/captions_val2017.json": (5000, 25_014),
        "flickr30k/test.token": (1000, 5000),
        "nocaps/nocaps_val_4500_captions.json": (4500, 45_000),
    }
    for name, expected in sizes.items():
        captions = read_references(real_data / name)[0].captions
        assert (len(captions), sum(map(len, captions.values()))) == expected, name


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(
        st.text('ab ,;|"\n', min_size=1).map(lambda text: f"x{text}x"), min_size=1, max_size=4
    ),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_csv_writer_output_round_trips(tmp_path_factory, captions, delimiter, quoting):
    rows = [(str(number), text) for number, text in enumerate(captions)]
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(
        format_csv([("id", "caption"), *rows], delimiter=delimiter, quoting=quoting).encode()
    )
    assert read_predictions(path).pairs == rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.json", [{"image_id": 7, "caption": None}], r"\[0\]: the caption of image 7 is null"),
        ("p.json", '[{"image_id": 7, "caption": NaN}]', "the caption of image 7 is nan"),
        ("p.json", {"7": ["a", "b"]}, r"the caption of image '7' is \['a', 'b'\]"),
        ("p.json", '{"7": "a", "8": "b", "7": "c"}', "'7': this id is given twice"),
        ("p.json", [{"caption": "a"}], "no image id among caption. .* --id-column"),
        ("p.json", [{"image_id": None, "caption": "a"}], "the id is None"),
        ("p.json", [], "there are no captions"),
        ("p.json", {"images": [], "annotations": []}, "test sets are not public"),
        ("p.json", "", "the file is empty"),
        ("p.jsonl", '{"id": 1, "caption": "a"}\n{"id": 2', "line 2: not valid JSON"),
        ("p.csv", 'id,caption\n1,"open\n2,b\n', "line 2: a quote is not closed"),
        ("p.csv", "id,caption\n1,a\nstray\n", "line 3: cannot read 'stray'"),
        ("p.csv", "1,a,0.5\n2,b,0.7\n", "no caption column among column_1, column_2"),
        ("p.csv", "id,caption\n1,a,0.5\n2,b,0.7\n", "line 2: cannot read '1,a,0.5' as 2 columns"),
        ("p.csv", "0,7,a dog\n1,9,a cat\n", "no image id among column_1"),
        (
            "p.csv",
            "Nr,Beschreibung\n1,a\n2,b\n",
            "line 1: 'Nr, Beschreibung' may be a header or a row",
        ),
        ("p.json", "[" + "1" * 5000 + "]", "4300 digits"),
        ("p.tsv", "1\ta\n2\tb\n3\tc\td\n", "line 3: cannot read"),
        ("p.csv", "id,caption,ours\n1,a dog,a big dog\n", "either 'caption' or 'ours'"),
        ("p.csv", "id,caption_1,caption_2\n1,a,b\n", "either 'caption_1' or 'caption_2'"),
        ("p.tsv", "\tA dog.\n1\tb\n2\tc\n", "line 1: the id is ''"),
        ("p.csv", "\n", "the file is empty"),
        ("p.txt", "a dog\na cat\n", "nor rows of an image and a caption"),
        ("p.parquet", "junk", "cannot be read as Parquet"),
    ],
)
def test_malformed_file_is_reported_with_its_location(write_file, name, content, message):
    with pytest.raises(DataError, match=message):
        read_predictions(write_file(name, content))


def test_row_names_from_r_are_not_ids(write_file):
    path = write_file("p.txt", '"id" "caption"\n"1" 42 "犬"\n"2" 7 "猫"\n')
    assert read_predictions(path).pairs == [("42", "犬"), ("7", "猫")]


def test_nfc_and_nfd_spellings_of_an_id_are_merged(write_file):
    path = write_file("r.csv", "id,caption\ncaf\xe9.jpg,a\ncafe\u0301.jpg,b\n")
    assert read_references(path)[0].captions == {"caf\xe9.jpg": ["a", "b"]}


def test_byte_order_marks_of_concatenated_json_lines_are_ignored(write_file):
    path = write_file("p.jsonl", "".join(f"\ufeff{json.dumps(r)}\n" for r in RECORDS))
    assert read_predictions(path).pairs == ROWS


def test_remote_images_of_a_page_are_identified_by_url(write_file):
    path = write_file("a.html", '<img src="//a.example/1" alt="A dog"><img src=2.jpg alt="A cat">')
    expected = {"https://a.example/1": ["A dog"], "2.jpg": ["A cat"]}
    assert read_references(path)[0].captions == expected


def test_a_csv_in_excels_legacy_encoding_says_how_to_save_it(tmp_path):
    path = tmp_path / "captions.csv"
    path.write_bytes("image,caption\na.jpg,A dog\nb.jpg,A café\n".encode("cp1252"))
    with pytest.raises(DataError, match=r"line 3: not UTF-8 text.*CSV UTF-8"):
        read_references(path)
