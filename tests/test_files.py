import pytest

from cc12m.files import atomic_path, slugify


def write_directory(path, text, error=None):
    with atomic_path(path) as temporary_path:
        temporary_path.mkdir()
        (temporary_path / "file").write_text(text)
        assert not (path / "file").exists() or (path / "file").read_text() != text
        if error:
            raise error


def test_a_failed_atomic_write_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        write_directory(tmp_path / "result", "partial", KeyboardInterrupt)
    assert list(tmp_path.iterdir()) == []


def test_the_first_finished_directory_is_kept(tmp_path):
    write_directory(tmp_path / "result", "first")
    write_directory(tmp_path / "result", "second")
    assert list(tmp_path.iterdir()) == [tmp_path / "result"]
    assert (tmp_path / "result/file").read_text() == "first"


@pytest.mark.parametrize(
    ("text", "keep_underscores", "expected"),
    [
        ("Large corpus, fine-tuned", False, "large-corpus-fine-tuned"),
        ("captions_val2014.json", False, "captions-val2014-json"),
        ("captions_val2014.json", True, "captions_val2014-json"),
        ("../Été/", False, "été"),
        ("?", False, ""),
    ],
)
def test_slugify(text, keep_underscores, expected):
    assert slugify(text, keep_underscores=keep_underscores) == expected
