"""Interprets the value of one cell: its kind, and the captions or image name that it contains."""

import ast
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from cc12m.files import IMAGE_EXTENSIONS

LIST_START_PATTERN = r"""^[\[(]\s*['"\]]"""
"""Matches every stripped string that `extract_captions` reads as a list, and few others."""

# Pillow cannot decode HEIC. It is listed so that such photos are reported instead of ignored.
RECOGNIZED_IMAGE_EXTENSIONS = (*IMAGE_EXTENSIONS, "avif", "jfif", "heic", "heif")
_IMAGE_NAME = rf"[^\t,;|]*\.(?i:{'|'.join(RECOGNIZED_IMAGE_EXTENSIONS)})(?:\.\d+)?"
_CELL_KIND_PATTERN = re.compile(rf"(?P<url>https?://\S*)|(?P<image>{_IMAGE_NAME}(?:#\d+)?)")
# Flickr appends a caption index to an id, as in a.jpg#0, and a spreadsheet writes 12 as 12.0.
_ID_SUFFIX_PATTERN = re.compile(rf"({_IMAGE_NAME})#\d+|(\d+)\.0")
_STRING = r"""'[^'\\]*(?:\\.[^'\\]*)*'|"[^"\\]*(?:\\.[^"\\]*)*\""""
_ITEMS = rf"(?:(?:{_STRING})[\s,]*)"
# A tuple needs a comma: ("Hello") is a caption in parentheses. NumPy arrays have no commas.
_LIST_PATTERN = re.compile(rf"\s*(?:\[\s*{_ITEMS}*\]|\(\s*(?:{_STRING}),\s*{_ITEMS}*\))\s*")
_TEXT_KEYS = ("raw", "caption", "text", "value", "content")
_ASSISTANT_NAMES = ("gpt", "assistant")


def classify_cell(cell: object) -> str | None:
    """Return `url`, `image` for an image's file name, `binary`, `text` for a phrase, or None."""
    if isinstance(cell, bytes):
        return "binary"
    if isinstance(cell, str) and (match := _CELL_KIND_PATTERN.fullmatch(cell.strip())):
        return match.lastgroup
    with suppress(ValueError):
        if any(len(text.split(maxsplit=1)) > 1 for text in extract_captions(cell)):
            return "text"
    return None


def classify_column(cells: Iterable[object]) -> str | None:
    """Return the most frequent result of `classify_cell` among the `cells` that are not empty."""
    kinds = Counter(classify_cell(cell) for cell in cells if cell not in (None, ""))
    return max(kinds, key=lambda kind: kinds[kind], default=None)


def is_image_name(name: str) -> bool:
    """Return whether `name` has an image extension and is not a hidden file."""
    _, dot, extension = name.lower().rpartition(".")
    return bool(dot) and extension in RECOGNIZED_IMAGE_EXTENSIONS and not name.startswith(".")


def remove_id_suffix(name: str) -> str:
    """Convert `a.jpg#0` to `a.jpg`, and `12.0` to `12`. Other names are returned unchanged."""
    if ("#" in name or name.endswith(".0")) and (match := _ID_SUFFIX_PATTERN.fullmatch(name)):
        return match[1] or match[2]
    return name


def extract_captions(cell: object) -> list[str]:
    """Return the captions in a string, a list, a list serialized as text, or a conversation.

    Raises:
        ValueError: `cell` is none of these, or is a conversation without exactly one answer.
    """
    if isinstance(cell, str):
        if _LIST_PATTERN.fullmatch(cell):
            with suppress(ValueError, SyntaxError):
                texts = map(ast.literal_eval, re.findall(_STRING, cell))
                # An escape sequence can produce a lone surrogate, which UTF-8 cannot encode.
                return [text.encode(errors="replace").decode() for text in texts]
        return [cell]
    items = cell if isinstance(cell, list) else [cell]
    if any(map(_get_speaker, items)):
        items = [turn for turn in items if _get_speaker(turn) in _ASSISTANT_NAMES]
        if len(items) != 1:
            raise ValueError(f"a conversation with {len(items)} answers")
    return list(map(_get_text, items))


def _get_speaker(item: object) -> object:
    return item.get("from", item.get("role")) if isinstance(item, dict) else None


def _get_text(item: object) -> str:
    """Return a string itself, or the text in a record such as `{"raw": "A dog"}`."""
    match item:
        case str():
            return item
        case [dict() as only_part]:
            return _get_text(only_part)
        case dict() if keys := [key for key in _TEXT_KEYS if key in item]:
            return _get_text(item[keys[0]])
    raise ValueError("null" if item is None else f"{item!r:.60}")
