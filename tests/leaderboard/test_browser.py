"""Tests the site in headless Chromium, opened from disk."""

import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from cc12m.results import Record
from cc12m.results.reported import load_reported_results
from cc12m_leaderboard.site import build
from fixtures.synthetic_records import COMMITTED_RESULTS, write_record

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")

CHROMIUM_OFFLINE_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
DESKTOP_WIDTH = 1280
PHONE_WIDTH = 390


@pytest.fixture(scope="module")
def paper_site(tmp_path_factory):
    """A site with a `paper` record whose gallery has a wide and a tall photo-sized image."""
    directory = tmp_path_factory.mktemp("paper")
    gallery = [
        {
            "image": f"{index}.jpg",
            "references": ["A cat."],
            "captions": {"a": "A dog."},
            "novel": [],
        }
        for index in range(2)
    ]
    for example, size in zip(gallery, [(320, 90), (120, 320)], strict=True):
        Image.new("RGB", size).save(directory / example["image"])
    reported = load_reported_results("nocaps").model_dump()
    fields = {"scale": "paper", "table": "nocaps", "gallery": gallery, "reported": reported}
    record_path = write_record(directory / "nocaps.json", {"a": [1, 2]}, **fields)
    return build([record_path], directory / "site").front_page.parent


@pytest.fixture(scope="module")
def nocaps_rows():
    return Record.load(COMMITTED_RESULTS / "demo/nocaps.json").rows


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_OFFLINE_FLAGS
        )


@pytest.fixture
def page(browser):
    """A page that fails the test on any console message, error or network request."""
    page = browser.new_page(offline=True)
    errors = []

    def record_network_request(request):
        if not request.url.startswith("file:"):
            errors.append(request.url)

    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.on("requestfailed", lambda request: errors.append(request.url))
    page.on("request", record_network_request)
    yield page
    page.close()
    assert not errors


def get_row_names(page):
    return page.locator(".ranking summary").all_inner_texts()


def click_header(page, column):
    page.get_by_role("button", name=column).first.click()


def sort_names(rows, column, *, descending):
    names = [row.name for row in sorted(rows, key=lambda row: row.metrics[column].value)]
    return names[::-1] if descending else names


@pytest.mark.parametrize("width", [DESKTOP_WIDTH, PHONE_WIDTH])
def test_every_page_fits_the_viewport_and_loads_its_images(page, site, paper_site, width):
    page.set_viewport_size({"width": width, "height": 700})
    paths = [*site.glob("*.html"), *paper_site.glob("*.html")]
    assert paths
    for path in paths:
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == width, page.url
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth)"), page.url


def test_plots_are_not_scaled_down_on_a_phone(page, site):
    page.set_viewport_size({"width": PHONE_WIDTH, "height": 700})
    page.goto((site / "demo-nocaps.html").as_uri())
    plot = page.locator(".plot img")
    assert plot.evaluate("(image) => image.clientWidth / image.naturalWidth") >= 0.99


def test_corpora_page_shows_whole_funnels_and_the_long_tail(page, site):
    page.set_viewport_size({"width": DESKTOP_WIDTH, "height": 700})
    page.goto((site / "corpora.html").as_uri())
    for summary in page.locator(".funnels summary").all():
        summary.click()
    overflows = page.locator(".funnels .scroll").evaluate_all(
        "(boxes) => boxes.map((box) => box.scrollWidth - box.clientWidth)"
    )
    assert set(overflows) == {0}
    assert "Words that web alt-text has and CC3M dev lacks" in page.inner_text("main")


def test_published_scores_appear_only_beside_real_evaluation_data(site, paper_site):
    paths = [*site.glob("*.html"), *paper_site.glob("*.html")]
    actual = {path.stem for path in paths if 'class="reported"' in path.read_text()}
    assert actual == {"external-captioning-on-nocaps-val", "paper-nocaps"}


def test_gallery_keeps_the_aspect_ratio_of_photos(page, paper_site):
    page.goto((paper_site / "paper-nocaps.html").as_uri())
    aspect_ratios = page.locator(".gallery img").evaluate_all(
        "(images) => images.map((image) => image.clientWidth / image.clientHeight)"
    )
    assert aspect_ratios == pytest.approx([320 / 90, 120 / 320], rel=0.02)


def test_page_without_photos_links_to_one_with_pictures(page, site):
    page.goto((site / "flickr8k-nocaps.html").as_uri())
    assert page.locator(".gallery img").count() == 0
    page.locator(".missing-images a").click()
    page.wait_for_selector(".gallery img")
    assert "demo" in page.url


def test_front_page_leads_with_real_data_and_describes_it(page, site):
    page.goto((site / "index.html").as_uri())
    section_ids = page.locator("section[id]").evaluate_all("(all) => all.map((one) => one.id)")
    assert section_ids[-1] == "demo"
    assert "224 x 224" in page.locator("#flickr8k .caveat").inner_text()
    assert {"small corpus", "large corpus"} <= set(page.locator("#flickr8k dt").all_inner_texts())
    assert "\n" not in page.locator(".guide .command").inner_text()


def test_every_page_is_reachable_and_no_link_is_broken(page, site):
    pending = [site / "index.html"]
    reached = set(pending)
    while pending:
        page.goto(pending.pop().as_uri())
        for link in map(urlsplit, page.evaluate("[...document.links].map((link) => link.href)")):
            target = Path(unquote(link.path))
            if link.fragment:
                assert f'id="{link.fragment}"' in target.read_text()
            if link.scheme == "file" and target not in reached:
                reached.add(target)
                if target.suffix == ".html":
                    pending.append(target)
    assert all(path.exists() for path in reached)
    assert {path.suffix for path in set(site.iterdir()) - reached} == {"", ".css", ".js", ".jpg"}


def test_front_page_lists_every_claim_with_its_difference_and_verdict(page, site):
    page.goto((site / "index.html").as_uri())
    actual = [" ".join(text.split()) for text in page.locator("#demo li").all_inner_texts()]
    expected = [
        f"{claim.text} {claim.column} {claim.difference:+} {claim.verdict}"
        for path in COMMITTED_RESULTS.glob("demo/*.json")
        for claim in Record.load(path).claims
    ]
    assert sorted(text.removesuffix(" provisional") for text in actual) == sorted(expected)
    assert "no evidence about the paper" in page.locator("#demo .caveat").inner_text()


def test_clicking_a_header_sorts_by_that_column(page, site, nocaps_rows):
    page.goto((site / "demo-nocaps.html").as_uri())
    assert get_row_names(page) == sort_names(nocaps_rows, "CIDEr", descending=True)
    click_header(page, "CIDEr in-domain")
    assert get_row_names(page) == sort_names(nocaps_rows, "CIDEr in-domain", descending=True)
    click_header(page, "CIDEr in-domain")
    assert get_row_names(page) == sort_names(nocaps_rows, "CIDEr in-domain", descending=False)
    click_header(page, "Model")
    assert [name[:2] for name in get_row_names(page)] == sorted(row.name[:2] for row in nocaps_rows)
    click_header(page, "Rank")
    assert get_row_names(page) == sort_names(nocaps_rows, "CIDEr", descending=True)


def test_reload_keeps_the_sort(page, site, nocaps_rows):
    page.goto((site / "demo-nocaps.html").as_uri())
    click_header(page, "CIDEr in-domain")
    click_header(page, "CIDEr in-domain")
    page.reload()
    assert get_row_names(page) == sort_names(nocaps_rows, "CIDEr in-domain", descending=False)


def test_expanded_provenance_stays_with_its_row_after_sorting(page, site, nocaps_rows):
    page.goto((site / "demo-nocaps.html").as_uri())
    visible_command = page.locator(".ranking .command:visible")
    assert visible_command.count() == 0
    page.locator(".ranking summary", has_text=nocaps_rows[0].name).click()
    for column in ("CIDEr in-domain", "Model", "Rank"):
        click_header(page, column)
        assert visible_command.inner_text().startswith("cc12m reproduce nocaps --scale demo")
        expanded_name = page.locator("tbody:has(.command:visible) summary").inner_text()
        assert expanded_name == nocaps_rows[0].name


def test_interval_markers_are_positioned_by_score(page, site, nocaps_rows):
    estimates = [row.metrics["CIDEr"] for row in nocaps_rows]
    page.goto((site / "demo-nocaps.html").as_uri())
    positions = page.locator(".primary .interval").evaluate_all(
        "(bars) => bars.map("
        "(bar) => parseFloat(getComputedStyle(bar, '::after').left) / bar.clientWidth)"
    )
    low = min(estimate.low for estimate in estimates)
    high = max(estimate.high for estimate in estimates)
    expected = [(estimate.value - low) / (high - low) for estimate in estimates]
    assert positions == pytest.approx(sorted(expected, reverse=True), abs=0.01)


def test_names_and_captions_are_html_escaped(page, markup_site, markup_names):
    page.goto((markup_site / "demo-t.html").as_uri())
    assert get_row_names(page) == markup_names
    assert page.locator(".gallery dd").all_inner_texts() == [markup_names[0], *markup_names]
    assert page.locator(".gallery mark").all_inner_texts() == ["PERSON"]
    assert page.locator("h1").inner_text() == markup_names[0]
    for file_name in ("demo-t.html", "index.html"):
        page.goto((markup_site / file_name).as_uri())
        assert page.locator("script").count() == 1
