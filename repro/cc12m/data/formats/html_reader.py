"""Reads the `<img alt>` pairs of saved HTML pages, which is the first stage of CC12M's pipeline."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

from cc12m.data.column_names import ColumnNames
from cc12m.data.formats.reader import Reader, Row
from cc12m.errors import DataError
from cc12m.files import iter_relative_paths

PAGE_EXTENSIONS = (".html", ".htm", ".xhtml")
_MAX_SOURCE_LENGTH = 2048  # An inline image's address is its whole content.


class HtmlReader(Reader):
    """Reads a page, or every page under a directory. Each image gives one row.

    The columns are `alt`, `page`, and either `url` or `image_path`, which is relative to the
    directory. The id column `src` is whichever of those two exists. An image that occurs several
    times has the first alt-text that is not blank.
    """

    is_table = False
    has_column_names = False
    default_columns = ColumnNames("src", "image_path", "alt")

    def __init__(self, path: Path) -> None:
        self.path = path
        self._directory = path if path.is_dir() else path.parent
        names = iter_relative_paths(path) if path.is_dir() else [path.name]
        self._pages = [name for name in names if name.lower().endswith(PAGE_EXTENSIONS)]
        rows = list(self.iter_rows(()))
        if all(row.problem for row in rows):
            problem = "no page has an <img> with alt-text and a URL or a file in this directory"
            raise DataError(path, problem, "Give the directory of the pages and their images")
        self.row_count = len(rows)
        # Local images first, so that they are detected even after many remote ones.
        self.head = self._build_head(sorted(rows, key=lambda row: not row.cells["image_path"]))

    def iter_rows(self, names: Collection[str]) -> Iterator[Row]:
        """Yield the images in page order, and then the images that have no alt-text."""
        finished_addresses = set()
        blank_rows: dict[str, Row] = {}
        for page in self._pages:
            for number, (address, alt) in enumerate(self._iter_images(page), start=1):
                if address in finished_addresses:
                    continue
                row = _build_row(page, number, address, alt)
                if alt:
                    finished_addresses.add(address)
                    blank_rows.pop(address, None)
                    yield row
                else:
                    blank_rows.setdefault(address, row)
        yield from blank_rows.values()

    def _iter_images(self, page: str) -> Iterator[tuple[str, str]]:
        """Yield each image's URL or relative path, and its alt-text."""
        from selectolax.lexbor import LexborHTMLParser  # Other formats do not need its memory.

        document = LexborHTMLParser((self._directory / page).read_bytes(), encoding=True)
        base = document.css_first("base[href]")
        base_url = (base.attributes["href"] or "") if base else ""
        for image in document.css("img"):
            # With lazy loading, `src` is a placeholder.
            source = image.attributes.get("data-src") or image.attributes.get("src") or ""
            alt = " ".join((image.attributes.get("alt") or "").split())
            yield _resolve_source(page, base_url, source.strip()), alt


def _resolve_source(page: str, base_url: str, source: str) -> str:
    """Return the URL of a remote image, or a local image's path relative to the directory."""
    try:
        url = urlsplit(urljoin(base_url, source) if base_url else source)
    except ValueError:
        return source
    if url.netloc:
        return url._replace(scheme=url.scheme or "https").geturl()
    if url.scheme:
        return source
    return os.path.normpath(Path(page).parent / unquote(url.path)).lstrip("/")


def _build_row(page: str, number: int, address: str, alt: str) -> Row:
    source = address[:_MAX_SOURCE_LENGTH]
    cells = {"alt": alt, "page": page, "src": source, "url": None, "image_path": None}
    problem = None if alt else "no alt-text"
    if address.startswith(("http://", "https://")):
        cells["url"] = address
    elif address.startswith(("data:", "file:", "../")):
        # A page from the web must not copy arbitrary local files into a published corpus.
        problem = "the image is inline or outside the directory"
    else:
        cells["image_path"] = address
    return Row(f"{page}, image {number}", cells, problem)
