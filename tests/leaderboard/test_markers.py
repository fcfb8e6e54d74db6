import pytest

from cc12m.errors import UserError
from cc12m_leaderboard.markers import fill_marked_tables
from fixtures.synthetic_records import COMMITTED_RESULTS, write_record


def make_page(marker, table=""):
    return f"Before.\n\n<!-- results: {marker} -->\n{table}<!-- /results -->\n\nAfter.\n"


def test_only_the_text_between_markers_changes(tmp_path):
    write_record(tmp_path / "demo/t.json", {"a|b": [4, 4]})
    page = tmp_path / "page.md"
    page.write_text(make_page("demo/t scores", "| stale |\n") + make_page("demo/t scores CIDEr"))
    table = "\n| Model | CIDEr |\n| --- | --: |\n| a\\|b | 4.0 [4.0, 4.0] |\n\n"
    expected = make_page("demo/t scores", table) + make_page("demo/t scores CIDEr", table)
    assert fill_marked_tables(page, tmp_path) == expected
    page.write_text(expected)
    assert fill_marked_tables(page, tmp_path) == expected


@pytest.mark.parametrize(
    ("marker", "expected_text"),
    [
        ("demo/* claims", "Short fine-tuning generalises"),
        ("demo/nocaps controls", "On shuffled captions"),
        ("demo/nocaps long-tail", "| 1 to 9 |"),
        ("demo/nocaps reported", "90.2 / 12.1"),
    ],
)
def test_each_record_part_is_rendered(tmp_path, marker, expected_text):
    (tmp_path / "page.md").write_text(make_page(marker))
    assert expected_text in fill_marked_tables(tmp_path / "page.md", COMMITTED_RESULTS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (make_page("demo/none scores"), "no record 'demo/none'"),
        (make_page("demo/nocaps score"), "no part 'score'"),
        (make_page("demo/nocaps scores SPICE"), "no column 'SPICE'"),
        (
            make_page("demo/nocaps claims").replace("/results", "end") + make_page("x y"),
            "has no end marker",
        ),
    ],
)
def test_invalid_marker_error_names_the_line(tmp_path, text, message):
    (tmp_path / "page.md").write_text(text)
    with pytest.raises(UserError, match=f"page.md, line 3: .*{message}"):
        fill_marked_tables(tmp_path / "page.md", COMMITTED_RESULTS)
