"""Every link target, Python name and repository path in the manual must exist."""

import pkgutil
import re
from urllib.parse import urlsplit

import pytest

from fixtures.manual import OTHER_MARKDOWN_FILES, PAGES, ROOT, find_elements, list_anchors

parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def has_target(link):
    url = urlsplit(link.text)
    if url.scheme:
        return True
    target = link.page.parent / url.path if url.path else link.page
    return target.exists() and (not url.fragment or url.fragment in list_anchors(target))


def can_import(name):
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return False
    return True


@pytest.mark.parametrize(
    "page", PAGES + OTHER_MARKDOWN_FILES, ids=lambda page: str(page.relative_to(ROOT))
)
def test_link_targets_exist(page):
    links = find_elements("link", pages=[page])
    assert [f"{link} {link.text}" for link in links if not has_target(link)] == []


def test_the_readme_links_to_every_page():
    readme, *other_pages = PAGES
    linked = {ROOT / urlsplit(link.text).path for link in find_elements("link", pages=[readme])}
    assert set(other_pages) - linked == set()


@parametrize_pages
def test_python_names_can_be_imported(page):
    names = [
        match[0]
        for span in find_elements("span", pages=[page])
        if (match := re.match(r"cc12m(_\w+)?(\.(?!toml|tsv)\w+)+", span.text))
    ]
    assert [name for name in names if not can_import(name)] == []


@parametrize_pages
def test_files_of_the_repository_exist(page):
    paths = [
        span.text
        for span in find_elements("span", pages=[page])
        if re.fullmatch(r"(csrc|kernels|leaderboard|repro|tests|tools|\.ci)/[\w./-]*", span.text)
    ]
    assert [path for path in paths if not (ROOT / path).exists()] == []
