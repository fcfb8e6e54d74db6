"""The demo nocaps table's gallery, in its record and on the leaderboard site."""

from cc12m.data.proxies import demo
from cc12m.results import Record
from cc12m_leaderboard.site import build


def test_gallery_marks_the_objects_that_are_absent_from_finetuning(demo_output_directory):
    examples = Record.load(demo_output_directory / "nocaps.json").gallery
    novel_concepts = set(demo.CONCEPTS) - set(demo.COMMON_CONCEPTS)
    novel_words = {word for concept in novel_concepts for word in concept.split()}
    assert len(examples) == 8
    for example in examples:
        assert novel_words & set(example.novel)
        assert set(example.novel).isdisjoint(demo.COMMON_CONCEPTS)


def test_site_shows_every_table_and_highlights_novel_words(demo_output_directory, tmp_path):
    site = build([demo_output_directory], tmp_path)
    assert (site.tables, site.notes) == (5, [])
    assert "<mark>" in (tmp_path / "demo-nocaps.html").read_text()
