import pytest
from PIL import Image

from cc12m_leaderboard.site import build
from fixtures.synthetic_records import COMMITTED_RESULTS, write_record


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """A site directory built from the committed records."""
    return build([COMMITTED_RESULTS], tmp_path_factory.mktemp("site")).front_page.parent


@pytest.fixture(scope="session")
def markup_names():
    """Strings with HTML, Markdown, LaTeX and spreadsheet syntax, which must all be escaped."""
    return [
        "<script>document.title = 'ran'</script>",
        "<PERSON> | 100% snake_case_name",
        '=HYPERLINK("x"), {a} \\input $5 & #1 ~^',
        "[a](b) *c* --d",
    ]


@pytest.fixture(scope="session")
def markup_site(tmp_path_factory, markup_names):
    """A site directory with `markup_names` as rows (best first), captions, title and caveat."""
    directory = tmp_path_factory.mktemp("markup")
    rows = {name: [9 - index, 9.5 - index] for index, name in enumerate(markup_names)}
    example = {
        "image": "a/0.jpg",
        "references": markup_names,
        "captions": {name: name for name in markup_names},
        "novel": ["person"],
    }
    write_record(
        directory / "a.json",
        rows,
        gallery=[example],
        scale="demo",
        table="t",
        title=markup_names[0],
        caveat=markup_names[2],
    )
    Image.new("RGB", (8, 8)).save(directory / "a/0.jpg")
    build([directory], directory / "site")
    return directory / "site"
