"""Streams a text file of any size as blocks of whole lines."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from cc12m.data.formats.reader import FORMATS_HINT
from cc12m.errors import DataError
from cc12m.files import make_long_line_error
from cc12m.limits import MAX_LINE_BYTES

COMPRESSION_EXTENSIONS = (".gz", ".bz2", ".zst")
BLOCK_BYTES = 1 << 20
HEAD_BYTES = 1 << 18
NOT_UTF8_PROBLEM = "not UTF-8 text"
UTF8_HINT = 'Save it as UTF-8 text ("CSV UTF-8" in Excel)'


class TextFile:
    """A UTF-8 file, which may be compressed or a pipe.

    Attributes:
        start: The first `HEAD_BYTES`, without a byte order mark.
        line_count: An estimate, which is too low for a compressed file.

    Raises:
        DataError: The file is unreadable or empty.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._pipe_content = path.read_bytes() if path.is_fifo() else None
        with self._open() as file:
            self.start = file.read(HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
        if not self.start.strip():
            raise DataError(path, "the file is empty", FORMATS_HINT)
        # Excel's "CSV (Macintosh)" ends lines with CR. In other files, a lone CR is caption text.
        self._has_cr_newlines = b"\r" in self.start.strip() and b"\n" not in self.start.strip()
        size_ratio = max(1, path.stat().st_size / HEAD_BYTES)
        self.line_count = round(len(self.start.splitlines()) * size_ratio)

    def read_text(self) -> str:
        """Return the whole text. Raises `DataError` if it is not UTF-8."""
        with self._open() as file:
            try:
                return file.read().decode("utf-8-sig")
            except UnicodeDecodeError as error:
                location = f"byte {error.start:,}"
                raise DataError(self.path, NOT_UTF8_PROBLEM, UTF8_HINT, location) from error

    def iter_blocks(self) -> Iterator[bytes]:
        """Yield about `BLOCK_BYTES` at a time. Every line ends with LF or CRLF.

        Raises:
            DataError: The file is unreadable, or has a line over `MAX_LINE_BYTES`.
        """
        with self._open() as file:
            text = io.BytesIO(file.read().replace(b"\r", b"\n")) if self._has_cr_newlines else file
            while block := text.read(BLOCK_BYTES):
                block += text.readline(MAX_LINE_BYTES + 1)
                if not block.endswith(b"\n"):
                    block += b"\n"
                last_line_start = block.rfind(b"\n", 0, -1) + 1
                if len(block) - 1 - last_line_start > MAX_LINE_BYTES:
                    raise make_long_line_error(self.path)
                yield block

    @contextmanager
    def _open(self) -> Iterator[BinaryIO]:
        try:
            if self._pipe_content is not None:
                yield io.BytesIO(self._pipe_content)
            elif self.path.suffix in COMPRESSION_EXTENSIONS:
                import pyarrow as pa

                with io.BufferedReader(pa.input_stream(self.path)) as file:
                    yield file
            else:
                with self.path.open("rb") as file:
                    yield file
        except OSError as error:
            raise DataError(self.path, f"cannot be read ({error})", FORMATS_HINT) from error
