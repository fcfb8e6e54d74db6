"""Tests of `PairFile` on TSV, CSV and JSON Lines written by Python's csv and json modules."""

import csv
import gzip
import io
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cc12m.data.formats import reader
from cc12m.data.formats.text import text_file
from cc12m.data.pairs import PairFile
from cc12m.errors import DataError

URL_A, URL_B, URL_C = (f"https://example.org/{name}.jpg" for name in "abc")
PAIRS = [(URL_A, "A dog on a beach."), (URL_B, "Two cats"), (URL_C, "A <PERSON> at a café")]


@pytest.fixture(scope="module")
def read_rows(tmp_path_factory):
    directory = tmp_path_factory.mktemp("text")

    def read_rows(content, name="pairs.tsv", extra_columns=True):
        path = directory / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        file = PairFile(path)
        batches = list(file.batches(extra_columns=extra_columns))
        assert all(batch.schema == file.schema(extra_columns=extra_columns) for batch in batches)
        return [row for batch in batches for row in batch.to_pylist()]

    return read_rows


def get_pairs_or_problems(rows):
    """Return `(url, caption)` for each valid row, and the problem for each other row."""
    return [row["problem"] or (row["url"], row["caption"]) for row in rows]


def format_csv(rows, separator, **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, **options).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("name", ["from_json.csv", "captions.json.csv", "jsonl"])
def test_only_the_final_extension_marks_a_file_as_json(read_rows, name):
    assert get_pairs_or_problems(read_rows(format_csv(PAIRS, ","), name)) == PAIRS


@pytest.mark.parametrize("sequence_type", [list, tuple, np.array])
@pytest.mark.parametrize("separator", ",\t")
def test_column_of_lists_gives_a_pair_for_each_caption(read_rows, sequence_type, separator):
    grouped = [(URL_A, ["A dog, asleep", 15 * "It's ", 'A "pup"']), (URL_B, ["Café"])]
    rows = [("url", "caption"), *((url, str(sequence_type(texts))) for url, texts in grouped)]
    expected = [(url, text.strip()) for url, texts in grouped for text in texts]
    assert get_pairs_or_problems(read_rows(format_csv(rows, separator), "pairs.txt")) == expected


def test_list_among_plain_captions_gives_a_pair_for_each_caption(read_rows):
    rows = read_rows(format_csv([*PAIRS, (URL_A, "['a', 'b']"), (URL_B, "[sic] a")], "\t"))
    assert get_pairs_or_problems(rows) == [*PAIRS, (URL_A, "a"), (URL_A, "b"), (URL_B, "[sic] a")]


@pytest.mark.parametrize(
    "content", [{"annotations": [{"caption": "a"}]}, {"url": URL_A, "text": "a"}, [{"text": "a"}]]
)
def test_single_line_json_document_is_read(read_rows, content):
    assert [row["caption"] for row in read_rows(json.dumps(content), "captions.json")] == ["a"]


def test_one_nul_does_not_make_a_file_binary(read_rows):
    assert get_pairs_or_problems(read_rows(f"{URL_A}\ta dog\0\n{URL_B}\ta cat\n")) == [
        (URL_A, "a dog\0"),
        (URL_B, "a cat"),
    ]


@pytest.mark.parametrize("separator", "\t,;|")
@pytest.mark.parametrize("column_step", [1, -1], ids=["CC12M", "CC3M"])
@pytest.mark.parametrize("header", [[], [("URL", "Text")], [("Adresse", "Bildunterschrift")]])
@pytest.mark.parametrize("title", ["", "\ufeffOur pairs\n\n"])
def test_either_column_order_is_read_with_or_without_a_header(
    read_rows, separator, column_step, header, title
):
    rows = read_rows(title + format_csv([row[::column_step] for row in header + PAIRS], separator))
    assert get_pairs_or_problems(rows) == PAIRS
    first = 1 + len(header) + title.count("\n")
    assert [row["place"] for row in rows] == [f"line {first + n}" for n in range(3)]


@pytest.mark.parametrize("terminator", ["\r", "\r\n", "\t\n"])
def test_every_line_terminator_is_read(read_rows, terminator):
    assert (
        get_pairs_or_problems(read_rows(format_csv(PAIRS, "\t", lineterminator=terminator)))
        == PAIRS
    )


def test_first_row_without_a_url_is_reported_and_is_not_a_title(read_rows):
    assert get_pairs_or_problems(read_rows(format_csv([("", "A bus."), *PAIRS], "\t"))) == [
        "no URL",
        *PAIRS,
    ]


def test_header_with_swapped_names_is_rejected(read_rows):
    with pytest.raises(DataError, match=r"'caption' holds URLs\. Swap the names"):
        read_rows(format_csv([("caption", "url"), *PAIRS], "\t"))


def test_rows_appended_from_another_file_are_reported(read_rows):
    rows = read_rows(
        f"url\tcaption\n{URL_A}\ta\n{URL_B}\tb\n\ufeffurl\tcaption\nsome text\t{URL_C}\n"
    )
    assert [(row["place"], row["problem"]) for row in rows[2:]] == [
        ("line 4", "the header is repeated"),
        ("line 5", "the URL and the caption are swapped"),
    ]


@pytest.mark.parametrize("column_step", [1, -1])
def test_quotes_are_literal_in_tsv(read_rows, column_step):
    captions = ['"Unclosed', "plain", 'a 12"', '"Whole"', '"Start" and more', '"', "end"]
    expected = [(f"{URL_A}?{n}", caption) for n, caption in enumerate(captions)]
    assert (
        get_pairs_or_problems(
            read_rows("".join("\t".join(row[::column_step]) + "\n" for row in expected))
        )
        == expected
    )


@pytest.mark.parametrize("column_step", [1, -1])
@pytest.mark.parametrize("separator", "\t,")
def test_unquoted_separator_stays_in_the_caption(read_rows, column_step, separator):
    expected = [*PAIRS, (URL_A, f"one{separator} two")]
    assert (
        get_pairs_or_problems(
            read_rows("\n".join(separator.join(row[::column_step]) for row in expected))
        )
        == expected
    )


@pytest.mark.parametrize(
    ("separator", "line", "problem"),
    [
        ("\t", b"the rest of a caption", "cannot read 'the rest of a caption' as 2 columns"),
        ("\t", URL_B.encode() + b"\tcaf\xe9", "not UTF-8 text"),
        (",", URL_B.encode() + b",caf\xe9", "not UTF-8 text"),
        ("\t", f"{URL_B}\tone\t{URL_C}\ttwo".encode(), "as 2 columns"),
        (",", b"https://example.org/w_1,h_2/a.jpg,a dog", "as 2 columns"),
        (",", f'{URL_B},"never closed'.encode(), "a quote is not closed"),
        (",", f'{URL_B},"Half" quoted'.encode(), "not doubled"),
    ],
)
def test_bad_line_is_reported_and_other_lines_are_read(read_rows, separator, line, problem):
    valid_line = f'{URL_A}{separator}a 12" disc\n'.encode()
    rows = read_rows(2 * valid_line + line + b"\n" + valid_line)
    assert get_pairs_or_problems(rows[:2] + rows[3:]) == 3 * [(URL_A, 'a 12" disc')]
    assert rows[2]["place"] == "line 3"
    assert problem in rows[2]["problem"]


@pytest.mark.parametrize("separator", "\t,")
def test_empty_caption_is_a_row_and_an_empty_line_is_skipped(read_rows, separator):
    rows = read_rows(f"{URL_A}\t\n\n\t\n  \n{URL_B}\t \n{URL_C}\tword\n".replace("\t", separator))
    assert get_pairs_or_problems(rows) == [(URL_A, ""), (URL_B, ""), (URL_C, "word")]
    assert [row["place"] for row in rows] == ["line 1", "line 5", "line 6"]


@pytest.mark.parametrize(
    ("name", "text", "captions"),
    [
        ("a.tsv", "caption\nA dog, wet\nA cat\n", ["A dog, wet", "A cat"]),
        ("a.csv", 'Caption\n"A dog, wet"\nA cat\n', ["A dog, wet", "A cat"]),
        ("a.tsv", f"7\t{URL_A}\tA dog\t0.3\n8\t{URL_B}\tA cat\t0.2\n", ["A dog", "A cat"]),
        ("a.token", "a.jpg#0\tA dog\na.jpg#1\tA cat\n", ["A dog", "A cat"]),
        ("a.csv", "filepath\ttitle\nmy a.jpg\tA dog\n", ["A dog"]),
        (
            "a.tsv",
            "caption\nA dog\nA cat\n2019, a year\nA bus\n",
            ["A dog", "A cat", "2019, a year", "A bus"],
        ),
        ("a.csv", "url,caption\n", []),
    ],
)
def test_captions_are_found_in_other_table_layouts(read_rows, name, text, captions):
    assert [row["caption"] for row in read_rows(text, name)] == captions


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", "", "the file is empty"),
        ("a.tsv", "just words\nand more\n", "line 1 .* Put a header"),
        ("a.tsv", f"{URL_A}\ta dog\tein Hund\n", "either 'column_2' or 'column_3'"),
        ("a.tsv", f"{URL_A}\ta dog\n".encode("utf-16"), "not UTF-8"),
        ("a.jsonl", '{"url": "a", "words": "b"}', "no caption column among url, words"),
        ("a.jsonl", "nonsense", "not valid JSON"),
        ("a.tsv.gz", b"not gzip", "cannot be read"),
    ],
)
def test_unreadable_file_is_rejected_on_opening(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(DataError, match=message):
        PairFile(tmp_path / name)


def test_gzip_is_read_and_truncated_gzip_is_rejected(read_rows):
    content = gzip.compress(format_csv(PAIRS, "\t").encode())
    assert get_pairs_or_problems(read_rows(content, "a.tsv.gz")) == PAIRS
    with pytest.raises(DataError, match=r"a\.tsv\.gz: cannot be read"):
        read_rows(content[:-12], "a.tsv.gz")


def test_extra_columns_are_kept_and_renamed_on_collision(read_rows):
    text = "url,caption,width,height,original_width,original_height,place,,score\n"
    text += f"{URL_A},a,256,256,640.0,,Rome,x,007"
    assert read_rows(text, "a.csv") == [
        {
            "place": "line 2",
            "problem": None,
            "caption": "a",
            "url": URL_A,
            "width": 640,
            "height": None,
        }
        | {"input_width": "256", "input_height": "256", "input_place": "Rome"}
        | {"": "x", "score": "007"}
    ]
    assert "score" not in read_rows(text, "a.csv", extra_columns=False)[0]


@pytest.mark.parametrize(
    ("cell", "width", "problem"),
    [
        *((cell, 1640, None) for cell in ("1640.0", "1,640", "1.640", "1 640")),
        *((cell, None, None) for cell in ("", "NaN", "-1")),
        *((cell, None, "the width is not a number of pixels") for cell in ("16.4", "100%")),
    ],
)
def test_image_size_is_parsed_or_null_or_reported(read_rows, cell, width, problem):
    (row,) = read_rows(f"url;caption;width;height\n{URL_A};a;{cell};9")
    assert (row["width"], row["problem"]) == (width, problem)


def test_row_without_a_url_is_reported(read_rows):
    assert get_pairs_or_problems(
        read_rows(format_csv([*PAIRS, ("Total", "3"), ("", "a")], ","))
    ) == PAIRS + 2 * ["no URL"]


def test_json_line_without_the_caption_field_is_reported(read_rows):
    rows = read_rows('{"caption": "a"}\n{"text": "b"}\n{"caption": null}', "a.jsonl")
    assert [row["problem"] for row in rows] == [None, "no field 'caption'", None]


CAPTIONS = st.lists(st.text('ab é",;\t\n\u2028', max_size=8).map(str.strip), max_size=12)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    CAPTIONS,
    st.sampled_from("\t,;"),
    st.sampled_from([1, -1]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(1, 400),
)
def test_csv_writer_output_round_trips_at_any_block_size(
    read_rows, captions, separator, column_step, quoting, block_bytes
):
    expected = [(f"{URL_A}?{n}", caption) for n, caption in enumerate(captions)]
    text = format_csv(
        [r[::column_step] for r in [("url", "caption"), *expected]], separator, quoting=quoting
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_file, "BLOCK_BYTES", block_bytes)
        rows = read_rows(text)
    assert get_pairs_or_problems(rows) == expected
    for n, row in enumerate(rows):
        assert row["place"] == f"line {2 + n + ''.join(captions[:n]).count(chr(10))}"


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.text('a "\t\r', max_size=6), max_size=10))
def test_stray_quotes_never_drop_a_line_of_a_tsv(read_rows, captions):
    rows = read_rows("url\tcaption\n" + "".join(f"{URL_A}\t{caption}\n" for caption in captions))
    assert [row["place"] for row in rows] == [f"line {n + 2}" for n in range(len(captions))]


def test_quoted_csv_cell_may_continue_with_a_url(read_rows):
    rows = [*PAIRS, (URL_A, f"Source:\n{URL_B}, retrieved today"), (URL_C, "A bus")]
    assert get_pairs_or_problems(read_rows(format_csv(rows, ","), "a.csv")) == rows


@pytest.mark.parametrize("block_bytes", [1, 1 << 20])
def test_json_lines_reports_bad_lines_and_reads_late_fields(read_rows, monkeypatch, block_bytes):
    monkeypatch.setattr(text_file, "BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(reader, "HEAD_ROWS", 1)
    text = [
        json.dumps({"url": URL_A, "text": "a\tb\nc", "date": "2020-01-01", "n": 1}),
        "",
        '{"url": ',
        "[1]",
        json.dumps({"url": URL_B, "text": "\ud83d"}),
        json.dumps({"url": URL_C, "text": None, "n": 0.5, "date": 7, "tags": ["x"]}),
    ]
    rows = read_rows("\n".join(text), "a.jsonl")
    assert [row["place"] for row in rows] == [f"line {n}" for n in (1, 3, 4, 5, 6)]
    assert get_pairs_or_problems(rows) == [
        (URL_A, "a\tb\nc"),
        "not valid JSON (Expecting value)",
        "not a JSON object",
        (URL_B, "?"),
        (URL_C, ""),
    ]
    extra_values = [(row["date"], row["n"], row["tags"]) for row in rows[::4]]
    assert extra_values == [("2020-01-01", 1, None), ("7", 0.5, ["x"])]


@pytest.mark.parametrize("extra_columns", [False, True])
def test_late_list_of_captions_gives_a_row_for_each(read_rows, monkeypatch, extra_columns):
    monkeypatch.setattr(reader, "HEAD_ROWS", 1)
    records = [{"caption": "a"}, {"caption": ["b", "c"]}, {"caption": []}, {"caption": {"x": 1}}]
    rows = read_rows("\n".join(map(json.dumps, records)), "a.jsonl", extra_columns=extra_columns)
    assert [(row["place"][-1], row["caption"], row["problem"]) for row in rows] == [
        *[("1", "a", None), ("2", "b", None), ("2", "c", None), ("3", "", None)],
        ("4", "", "the caption is {'x': 1}"),
    ]


@pytest.mark.parametrize(
    ("name", "header", "column_step"),
    [
        ("cc3m/Validation_GCC-1.1.0-Validation.tsv", 0, -1),
        ("cc3m/cc3m_1000.tsv", 1, -1),
        ("cc12m/c12m_10samples.tsv", 1, 1),
    ],
)
def test_real_files_are_split_at_tabs(read_rows, real_data, name, header, column_step):
    text = (real_data / name).read_text()
    expected = [
        tuple(line.split("\t")[::column_step]) for line in text.strip().split("\n")[header:]
    ]
    assert get_pairs_or_problems(read_rows(text)) == [
        (url.strip(), caption.strip()) for url, caption in expected
    ]
