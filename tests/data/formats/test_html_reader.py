from html.parser import HTMLParser

import pytest

from cc12m.data.corpus import open_corpus
from cc12m.data.pairs import open_pairs
from cc12m.errors import DataError
from fixtures.sample_files import make_jpeg, write_photos


def read_columns(path, *names):
    (file,) = open_pairs(path)
    rows = [row for batch in file.batches() for row in batch.to_pylist()]
    return [row["problem"] or tuple(row[name] for name in names) for row in rows]


def test_each_image_gives_one_row_with_its_page(tmp_path):
    write_photos(tmp_path, {"site/files/a b.jpg": 1, "site/files/c.jpg": 2, "private.jpg": 3})
    site = tmp_path / "site"
    (site / "blog").mkdir()
    (site / "blog/1.html").write_text(
        '<img src="../files/c.jpg" alt=""><IMG SRC="../files/a%20b.jpg?v=2" ALT="A &amp;\n B">'
        '<!-- <img src="x.jpg" alt="comment"> --><script>"<img src=x.jpg alt=script>"</script>'
        '<img src="data:," data-src="//example.org/d.jpg" alt=remote><img src="/files/icon.png">'
        '<img src="../../private.jpg" alt="secret">'
    )
    (site / "blog/2.htm").write_bytes(
        '<meta charset="windows-1252"><img src="/files/a b.jpg" alt="again">'
        '<img src="/files/c.jpg" alt="café">'.encode("cp1252")
    )
    assert read_columns(site, "page", "caption", "image_path", "url") == [
        ("blog/1.html", "A & B", str(site / "files/a b.jpg"), None),
        ("blog/1.html", "remote", None, "https://example.org/d.jpg"),
        "the image is inline or outside the directory",
        ("blog/2.htm", "café", str(site / "files/c.jpg"), None),
        "no alt-text",
    ]


def test_remote_images_are_urls_relative_to_the_base(tmp_path):
    (tmp_path / "a.html").write_text('<base href="https://example.org/x/"><img src=a.jpg alt=dog>')
    assert read_columns(tmp_path, "url", "caption") == [("https://example.org/x/a.jpg", "dog")]
    assert not open_pairs(tmp_path)[0].has_images
    with pytest.raises(DataError, match="Download them with img2dataset"):
        open_corpus(tmp_path)


def test_corpus_has_the_local_images_and_counts_the_remote_ones(tmp_path, capsys):
    write_photos(tmp_path, {"a.jpg": 1})
    remote_tags = "".join(f"<img src=https://example.org/{n}.jpg alt=far>" for n in range(3))
    (tmp_path / "a.html").write_text(f"{remote_tags}<img src=a.jpg alt=near>")
    assert [sample.image for sample in open_corpus(tmp_path)] == [make_jpeg(1)]
    assert "skipped 3 rows without a local image" in capsys.readouterr().err


def test_real_pages_have_the_alt_texts_that_the_standard_library_finds(real_data):
    alt_by_source = {}

    class AltCollector(HTMLParser):
        def handle_starttag(self, tag, attributes):
            attributes = dict(attributes)
            if tag == "img" and (alt := " ".join((attributes.get("alt") or "").split())):
                alt_by_source.setdefault(attributes["src"], alt)

    directory = real_data / "wikipedia/pages"
    for page in sorted(directory.rglob("*.htm")):
        AltCollector().feed(page.read_text(encoding="utf-8"))
    captions = [row[0] for row in read_columns(directory, "caption") if isinstance(row, tuple)]
    assert captions == list(alt_by_source.values())
