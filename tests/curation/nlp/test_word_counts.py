"""Reading the word-count file of `rare_word.counts`."""

import pytest

from cc12m.curation.nlp.word_counts import read_word_counts
from cc12m.errors import DataError


@pytest.mark.parametrize(
    "text",
    [
        "dog 7\ncat 2",
        '\ufeffMy counts\n\nword,count\r\n"dog",7\r\n,\r\ncat,2\r\n',
        "word;count;share\ndog;7;0,7\ncat;2;0,2\n",
        'dog\t7\n"\t9\ncat\t2\n',
        "      7 dog\n      3 2019\n      2 cat\n",
        "count,word\n7,dog\n2,cat\n",
        "1 cat\n1 Cat\n1 dog\n6 Dog\n",
    ],
)
def test_common_file_layouts_are_read(text, tmp_path):
    (tmp_path / "counts").write_text(text, encoding="utf-8")
    assert read_word_counts(tmp_path / "counts") == {"dog": 7, "cat": 2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dog\t7\ncat\t1,234\n", "line 2"),
        ("w,n\ndog,?\ncat,2", "line 2"),
        ("7\tdog\n", "no counts"),
        ("0\tdog\n1\tcat\n2\tbird\n", "line 2"),
        ("rank,word\n1,the\n3,of\n3,a\n", "line 2"),
        ("3,dog,7\n9,cat,2\n", "line 2"),
        pytest.param(f"a\t1\nb\t{'1' * 5000}\n", "line 2", id="5,000-digit count"),
        pytest.param(f"a\t1\n{'b' * 200_000}\t1\n", "line 2", id="200,000-character word"),
    ],
)
def test_malformed_or_ambiguous_files_are_rejected(text, message, tmp_path):
    (tmp_path / "counts").write_text(text)
    with pytest.raises(DataError, match=message):
        read_word_counts(tmp_path / "counts")
