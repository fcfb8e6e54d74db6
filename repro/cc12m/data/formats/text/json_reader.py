"""Reads a JSON document: a list of records, COCO, Karpathy, pandas, or captions by id."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cc12m.data.column_names import ColumnNames
from cc12m.data.formats.cells import classify_cell
from cc12m.data.formats.columns import CAPTION_NAMES, GENERIC_ID_NAMES, ID_NAMES, find_column
from cc12m.data.formats.reader import FORMATS_HINT, Reader, Row
from cc12m.data.formats.text.text_file import TextFile
from cc12m.errors import DataError
from cc12m.files import parse_json

if TYPE_CHECKING:
    import pyarrow as pa

FLAGGED_PROBLEM = "flagged as precanned or rejected"
"""The problem of the captions that VizWiz's evaluator drops."""

# An object with more keys than this maps ids to captions. It is neither a wrapper nor a table.
_MAX_FIELD_COUNT = 100
_COCO_METADATA_KEYS = ("images", "licenses", "categories")
_COCO_IMAGE_FIELDS = ("file_name", "domain", "width", "height")


class JsonReader(Reader):
    """Reads one JSON value, which is loaded into memory."""

    def __init__(self, file: TextFile) -> None:
        self.path, self._file = file.path, file
        self.head = self._build_head(self.iter_rows(()))
        self.row_count = len(self._records)
        if isinstance(self._records, dict) and list(self.head) == ["image_id", "caption"]:
            self.has_column_names = False  # An object that maps each id to its captions.
        if self.listed_ids and {"image_id", "caption"} <= self.head.keys():
            self.default_columns = ColumnNames("image_id", None, "caption")
        elif {"sentences", "filename"} <= self.head.keys():  # Karpathy's splits.
            id_column = "cocoid" if "cocoid" in self.head else "filename"
            self.default_columns = ColumnNames(id_column, "filename", "sentences")
            self.split_column = "split"

    def iter_rows(self, names: Collection[str]) -> Iterator[Row]:
        """Yield a row for each record. A COCO annotation also gets the fields of its image."""
        records = self._records
        for key, record in records.items() if isinstance(records, dict) else enumerate(records):
            location = f"{self._list_name}[{key!r}]"
            if not isinstance(record, dict):
                yield Row(location, {}, f"{record!r:.60} is not a JSON object")
                continue
            if self._images:
                record = self._images.get(str(record.get("image_id")), {}) | record
            is_flagged = record.get("is_precanned") or record.get("is_rejected")
            yield Row(location, record, FLAGGED_PROBLEM if is_flagged else None)

    def read_schema(self) -> "pa.Schema":
        """Infer the type of every field from all records."""
        from cc12m.data.arrow_columns import infer_schema

        return infer_schema(self.iter_rows(()))

    def __getstate__(self) -> dict[str, Any]:
        """Omit the records, which would be copied to a worker with every chunk of the file."""
        omitted = ("_records", "_images", "listed_ids")
        return {name: value for name, value in vars(self).items() if name not in omitted}

    @cached_property
    def _records(self) -> list[Any] | dict[str, Any]:
        self._list_name = ""
        self._images: dict[str, dict[str, Any]] = {}
        text = self._file.read_text()
        records = self._find_records(parse_json(text, self.path, FORMATS_HINT))
        if isinstance(records, dict):
            # Parse again, because a dict keeps only the last value of a repeated key.
            json.loads(text, object_pairs_hook=self._check_unique_keys)
        return records

    def _find_records(self, content: Any) -> list[Any] | dict[str, Any]:
        """Return the records in `content` as a list, or by key if the keys are image ids."""
        match content:
            case list():
                return content
            case {"images": [{"sentences": _}, *_] as images}:  # Karpathy's splits.
                self._list_name = "images"
                return list(images)
            case {"annotations": [_, *_] as annotations}:
                self._list_name = "annotations"
                self._index_coco_images(content.get("images"))
                return list(annotations)
            case {"columns": list(names), "data": [list(), *_] as rows}:  # pandas' `split`.
                return [dict(zip(map(str, names), row, strict=False)) for row in rows]
            case dict() if len(content) <= _MAX_FIELD_COUNT:
                return self._find_records_in_fields(content)
            case dict():
                return _convert_to_records(content)
        raise DataError(self.path, "the JSON value is neither a list nor an object", FORMATS_HINT)

    def _find_records_in_fields(self, content: dict[str, Any]) -> list[Any] | dict[str, Any]:
        """Read an object that may be a single record, a table by column, or a wrapper."""
        caption_key, id_key = find_column(content, CAPTION_NAMES), find_column(content, ID_NAMES)
        if caption_key and len(content) > 1 and _has_equal_lengths(content.values()):
            return _transpose_columns(content)
        data_keys = [key for key, value in content.items() if _is_table(key, value, len(content))]
        if len(data_keys) == 1:
            self._list_name = data_keys[0]
            return self._find_records(content[data_keys[0]])
        if data_keys:
            problem = f"either {data_keys[0]!r} or {data_keys[1]!r} could hold the captions"
            raise DataError(self.path, problem, "Save one of them as a separate file")
        if caption_key and id_key and not isinstance(content[id_key], list | dict):
            return [content]
        if isinstance(content.get("images", content.get("annotations")), list):
            hint = "Use a file with captions. Those of the nocaps and COCO test sets are not public"
            raise DataError(self.path, "there are no captions", hint, location="annotations")
        return _convert_to_records(content)

    def _index_coco_images(self, images: object) -> None:
        entries = images if isinstance(images, list) else []
        by_id = {str(e["id"]): e for e in entries if isinstance(e, dict) and "id" in e}
        self.listed_ids = [image["id"] for image in by_id.values()]
        for key, image in by_id.items():
            self._images[key] = {name: image[name] for name in _COCO_IMAGE_FIELDS if name in image}
            image.clear()  # Free the other fields, such as URLs and dates.

    def _check_unique_keys(self, pairs: list[tuple[str, object]]) -> None:
        if len(dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise DataError(self.path, "this id is given twice", "Give each image once", repr(key))


def _is_table(key: str, value: object, key_count: int) -> bool:
    """Return whether `value`, under one of an object's `key_count` keys, describes many images."""
    if key.isdigit() or classify_cell(key) in ("url", "image"):
        return False
    if isinstance(value, list) and value and isinstance(record := value[0], dict):
        has_id = find_column(record, ID_NAMES) or any(name.endswith("_id") for name in record)
        has_text = key not in _COCO_METADATA_KEYS and "text" in map(classify_cell, record.values())
        has_caption = has_text or find_column(record, CAPTION_NAMES)
        return bool(has_id and has_caption) and key not in map(str, record.values())
    if not (isinstance(value, dict) and value):
        return False
    name, cell = next(iter(value.items()))
    is_id = re.search(r"\d", name) or classify_cell(name) == "image"
    is_entry = is_id and (isinstance(cell, dict) or classify_cell(cell) == "text")
    return bool(key_count == 1 or is_entry) and not find_column([name], CAPTION_NAMES)


def _has_equal_lengths(columns: Collection[Any]) -> bool:
    are_containers = all(isinstance(column, list | dict) for column in columns)
    return are_containers and len(set(map(len, columns))) == 1


def _transpose_columns(columns: dict[str, Any]) -> list[Any]:
    """Convert lists by column, or the default output of pandas' `to_json`, to records."""
    records: dict[str, dict[str, Any]] = {}
    for name, cells in columns.items():
        items: Iterable[Any] = cells.items() if isinstance(cells, dict) else enumerate(cells)
        for index, cell in items:
            records.setdefault(str(index), {})[name] = cell
    return list(records.values())


def _convert_to_records(values_by_id: dict[str, Any]) -> dict[str, Any]:
    """Convert each value to a record. Its key is the image id, unless the record names one."""
    first_value = next(iter(values_by_id.values()), None)
    id_field = find_column(first_value, ID_NAMES) if isinstance(first_value, dict) else None
    # A generic `id` field may identify the caption rather than the image.
    if id_field and not find_column([id_field], GENERIC_ID_NAMES):
        return values_by_id
    return {
        key: {"image_id": key} | (value if isinstance(value, dict) else {"caption": value})
        for key, value in values_by_id.items()
    }
