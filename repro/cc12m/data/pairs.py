"""Streams image-text pairs as Arrow batches, from any format that docs/formats.md lists."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cc12m.data.arrow_columns import build_array, infer_type, parse_pixel_counts
from cc12m.data.chunking import iter_chunks
from cc12m.data.column_names import NO_COLUMNS, ColumnNames
from cc12m.data.dataset import read_sample_file_if_exists
from cc12m.data.formats.cells import LIST_START_PATTERN
from cc12m.data.formats.columns import find_column
from cc12m.data.formats.discovery import discover_inputs, is_shard
from cc12m.data.formats.reader import IMAGE_BATCH_ROWS, ArrowRows, Row
from cc12m.data.image_paths import ImagePathResolver
from cc12m.data.table import InputTable
from cc12m.errors import DataError
from cc12m.limits import LONG_CAPTION_MESSAGE, MAX_CAPTION_CHARACTERS

_STANDARD_SCHEMA = pa.schema(
    dict.fromkeys(("place", "problem", "caption", "url", "image_path"), pa.string())
    | {"width": pa.int64(), "height": pa.int64(), "image": pa.binary()}
)
_DOWNLOAD_COLUMNS = ("status", "error_message")  # Written by img2dataset.
_TRUNCATED_CAPTION_LENGTH = 200
"""The number of characters that are kept from a caption over `MAX_CAPTION_CHARACTERS`."""

_Arrays = dict[str, pa.Array]


class PairFile:
    """A read-only table, shard, image directory or set of pages, as image-text pairs.

    Its batches have these columns:

    - `place`: the row's location, for messages, such as `line 7`, `row 7` or `sample 000000007`.
    - `problem`: the reason that the row is unreadable, or null for a valid row.
    - `caption`: stripped of white space, and never null. A list of captions gives a row for each.
    - `url`, `image_path`, and the original `width` and `height`, if the input has them.
      Without an image column, `image_path` is the id if most of the first ids name image files.
    - `image`: the encoded image, if requested.
    - The input's other columns. A name that collides with one above gets the prefix `input_`.

    Args:
        path: One input. `open_pairs` also takes globs, and directories of several inputs.
        columns: The columns to read from a table. The others are detected.

    Attributes:
        columns: The columns that are read.
        split: The only split that is read from a Karpathy file, or None.
        row_count: An estimate of the number of rows.
        has_embedded_images: Whether the images are stored inside the input.

    Raises:
        DataError: `path` is missing or unreadable, or a column is missing or ambiguous.
    """

    def __init__(self, path: Path | str, columns: ColumnNames = NO_COLUMNS) -> None:
        self.path = Path(path)
        if self.path.is_fifo():
            raise DataError(path, "a pipe cannot be read twice", "Save it as a file first")
        self._table = table = InputTable(self.path, columns)
        self.columns = table.get_column_names(include_id=False)
        self.split = table.corpus_split
        self.row_count = table.reader.row_count
        self.has_embedded_images = "image" in table.image_columns
        head = table.reader.head
        self._input_names = dict(table.image_columns)
        # Prefer the original size: img2dataset's `width` is measured after resizing and padding.
        width = find_column(head, ["originalwidth", "width", "imagewidth"])
        height = find_column(head, ["originalheight", "height", "imageheight"])
        if width and height:
            self._input_names |= {"width": width, "height": height}
        path_column, url_column = map(table.image_columns.get, ("image_path", "url"))
        directory = table.directory.absolute()
        self._resolver = ImagePathResolver(directory, _get_names(head, path_column), self.path)
        self._id_column = None
        if table.reader.is_table and not (path_column or self.has_embedded_images):
            with suppress(DataError):  # Pairs need no id, so two candidates are not an error.
                self._id_column = table.id_column if table.id_column != url_column else None
        has_local_images = self.has_embedded_images or self._resolver.has_exact_matches
        id_resolver = ImagePathResolver(directory, _get_names(head, self._id_column), self.path)
        if self._id_column and id_resolver.matches_most_names():
            self._input_names["image_path"], self._resolver = self._id_column, id_resolver
            has_local_images = True
        has_urls = url_column is not None and table.resolver.kinds[url_column] == "url"
        self._needs_urls = has_urls and not has_local_images

    @cached_property
    def has_images(self) -> bool:
        """Whether images are available. False for a table whose first image paths do not exist."""
        # A shard's downloads may all have failed.
        return self.has_embedded_images or is_shard(self.path) or self._resolver.has_matches()

    def schema(self, images: bool = False, extra_columns: bool = True) -> pa.Schema:
        """Return the schema of the batches that `batches` yields for the same arguments."""
        names = {"place", "problem", "caption", *self._input_names} - {"image"}
        if images and self.has_images:
            names.add("image")
        fields = [field for field in _STANDARD_SCHEMA if field.name in names]
        if extra_columns:
            fields += [field.with_name(name) for name, field in self._extra_fields.items()]
        return pa.schema(fields)

    def batches(self, images: bool = False, extra_columns: bool = True) -> Iterator[pa.RecordBatch]:
        """Yield every row in order, including unreadable rows.

        Args:
            images: Add the `image` column. A row whose image is missing gets a `problem`.
            extra_columns: Include the input's non-standard columns.

        Raises:
            DataError: The file is corrupt, or has a line over the length limit.
        """
        schema, head = self.schema(images, extra_columns), self._table.reader.head
        fields = dict(self._extra_fields) if extra_columns else {}
        for name, input_name in self._input_names.items():
            if name in schema.names:
                fields[name] = pa.field(input_name, pa.binary() if name == "image" else pa.string())
        if head.keys() >= set(_DOWNLOAD_COLUMNS):
            # The dot keeps these apart from the extra columns of the same names.
            fields |= {f".{name}": pa.field(name, pa.string()) for name in _DOWNLOAD_COLUMNS}
        types = {name: infer_type(head[name]) for name in self._table.caption_columns}
        types |= {field.name: field.type for field in fields.values()}
        for field in filter(None, map(fields.get, ("width", "height", "image_path"))):
            types[field.name] = infer_type(head[field.name])  # These may be numbers or strings.
        for rows in self._table.reader.iter_batches(pa.schema(types)):
            if isinstance(rows, ArrowRows):
                arrays = self._convert_arrow_rows(rows, fields)
            else:
                arrays = self._convert_rows(rows, fields)
            batch = self._normalize_arrays(arrays)
            for part in self.attach_images(batch) if images else [batch]:
                if len(part):
                    yield pa.record_batch([part[name] for name in schema.names], schema=schema)

    def attach_images(self, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Split one of this file's batches into chunks, and load the `image` column of each."""
        if not self.has_images:
            yield batch
            return
        if "image" in batch.schema.names:
            cells, batch = batch["image"], batch.drop_columns("image")
            contents = (self._table.read_image_cell(cell.as_py()) for cell in cells)
        else:
            files = self._resolve_images(batch)
            contents = (read_sample_file_if_exists(file) if file else None for file in files)
        for images in iter_chunks(contents, IMAGE_BATCH_ROWS, lambda content: len(content or b"")):
            part, batch = batch[: len(images)], batch[len(images) :]
            arrays = dict(zip(part.schema.names, part.columns, strict=True))
            arrays["image"] = pa.array(images, pa.binary())
            _set_problem(arrays, arrays["image"].is_null(), "no image")
            yield pa.record_batch(arrays)

    def iter_image_paths(self) -> Iterator[Path]:
        """Yield the existing image file of each row. Embedded images and URLs have none."""
        if self.has_images and not self.has_embedded_images:
            for batch in self.batches(extra_columns=False):
                yield from filter(None, self._resolve_images(batch))

    def _resolve_images(self, batch: pa.RecordBatch) -> Iterator[Path | None]:
        names = batch["image_path"].to_pylist()
        return (self._resolver.resolve(name) if name else None for name in names)

    @cached_property
    def _extra_fields(self) -> dict[str, pa.Field]:
        """The input's non-standard fields, by their output names."""
        used_names = {*self._input_names.values(), *self._table.caption_columns} - {self._id_column}
        fields = [f for f in self._table.reader.read_schema() if f.name not in used_names]
        reserved_names = {*_STANDARD_SCHEMA.names, *(field.name for field in fields)}
        fields_by_name = {}
        for field in fields:
            name = field.name
            while field.name in _STANDARD_SCHEMA.names and name in reserved_names:
                name = f"input_{name}"
            fields_by_name[name] = field
        return fields_by_name

    def _convert_arrow_rows(self, rows: ArrowRows, fields: dict[str, pa.Field]) -> _Arrays:
        arrays = {name: rows.table[field.name].combine_chunks() for name, field in fields.items()}
        numbers = pa.array(rows.numbers).cast(pa.string())
        arrays["place"] = pc.binary_join_element_wise(rows.unit, numbers, " ")
        problems = rows.problems
        if problems is None:
            problems = pa.nulls(len(numbers), pa.string())
        captions = rows.table.select(self._table.caption_columns)
        if captions.schema.types in ([pa.string()], [pa.large_string()]):
            arrays["caption"] = pc.utf8_trim_whitespace(captions[0].combine_chunks())
            if not _may_have_lists(arrays["caption"]):
                return arrays | {"problem": problems}
        items = zip(captions.to_pylist(), problems.to_pylist(), strict=True)
        return self._add_captions(arrays, [Row("", cells, problem) for cells, problem in items])

    def _convert_rows(self, rows: list[Row], fields: dict[str, pa.Field]) -> _Arrays:
        if self.split:
            rows = [row for row in rows if self._table.get_split(row.cells) == self.split]
        arrays = {
            name: build_array([row.cells.get(field.name) for row in rows], field.type)
            for name, field in fields.items()
        }
        arrays["place"] = build_array([row.location for row in rows], pa.string())
        return self._add_captions(arrays, rows)

    def _add_captions(self, arrays: _Arrays, rows: list[Row]) -> _Arrays:
        """Repeat each row of `arrays` once per caption, and add `caption` and `problem`."""
        indices: list[int] = []
        captions: list[str] = []
        problems = []
        for index, (_, cells, problem) in enumerate(rows):
            row_captions, caption_problem = self._read_captions(cells)
            indices += [index] * len(row_captions)
            captions += row_captions
            problems.append(problem or caption_problem)
        arrays = arrays | {"problem": build_array(problems, pa.string())}
        if len(indices) > len(rows):
            arrays = {name: array.take(np.array(indices)) for name, array in arrays.items()}
        return arrays | {"caption": build_array([text.strip() for text in captions], pa.string())}

    def _read_captions(self, cells: dict[str, Any]) -> tuple[list[str], str | None]:
        """Return at least one caption, which is blank if there is none, and any problem."""
        name = self._table.caption_columns[0]
        try:
            captions = self._table.get_captions(cells)
        except ValueError as error:
            if name not in cells:
                return [""], f"no field {name!r}"
            return [""], None if cells[name] is None else f"the caption is {error}"
        return captions if captions else [""], None

    def _normalize_arrays(self, arrays: _Arrays) -> pa.RecordBatch:
        if ".status" in arrays:
            status, error = (arrays.pop(f".{n}").cast(pa.string()) for n in _DOWNLOAD_COLUMNS)
            problem = pc.binary_join_element_wise("not downloaded (", error.fill_null(""), ")", "")
            _set_problem(arrays, pc.not_equal(status.fill_null(""), "success"), problem)
        for name in arrays.keys() & {"url", "image_path"}:
            arrays[name] = pc.utf8_trim_whitespace(arrays[name].cast(pa.string()))
        arrays["caption"] = arrays["caption"].cast(pa.string()).fill_null("")
        _truncate_long_captions(arrays)
        for name in ("width", "height"):
            if name in arrays:
                arrays[name], is_malformed = parse_pixel_counts(arrays[name])
                _set_problem(arrays, is_malformed, f"the {name} is not a number of pixels")
        if self._needs_urls:
            _check_urls(arrays)
        if self._resolver.has_exact_matches:
            paths = arrays["image_path"]
            joined = pc.binary_join_element_wise(str(self._resolver.directory), paths, "/")
            arrays["image_path"] = pc.if_else(pc.starts_with(paths, "/"), paths, joined)
        return pa.record_batch(arrays)


def open_pairs(
    locations: Iterable[Path | str] | Path | str, columns: ColumnNames = NO_COLUMNS
) -> list[PairFile]:
    """Open every input that `locations` refer to, once each.

    Args:
        locations: Files, directories, globs, or brace ranges such as `{00000..00009}.tar`.
        columns: The columns to read from a table. The others are detected.

    Raises:
        DataError: A location does not exist, is ambiguous, or has no readable captions.
    """
    if isinstance(locations, str | Path):
        locations = [locations]
    paths = {path.resolve(): path for path in discover_inputs(*map(Path, locations))}
    return [PairFile(path, columns) for path in paths.values()]


def _get_names(head: dict[str, list[Any]], column: str | None) -> list[str]:
    return [str(cell) for cell in head[column] if cell not in (None, "")] if column else []


def _may_have_lists(captions: pa.Array) -> bool:
    """Return whether any of `captions` may be a list that is serialized as text."""
    has_bracket = pc.or_(pc.starts_with(captions, "["), pc.starts_with(captions, "("))
    is_list = pc.match_substring_regex(captions.filter(has_bracket), LIST_START_PATTERN)
    return bool(is_list.true_count)


def _set_problem(arrays: _Arrays, mask: pa.Array, problem: pa.Array | str) -> None:
    """Set `problem` on the rows selected by `mask`, unless they already have one."""
    arrays["problem"] = pc.coalesce(arrays["problem"], pc.if_else(mask, problem, None))


def _truncate_long_captions(arrays: _Arrays) -> None:
    captions = arrays["caption"]
    if (pc.max(pc.binary_length(captions)).as_py() or 0) > MAX_CAPTION_CHARACTERS:
        is_too_long = pc.greater(pc.utf8_length(captions), MAX_CAPTION_CHARACTERS)
        _set_problem(arrays, is_too_long, f"the caption is {LONG_CAPTION_MESSAGE}")
        truncated = pc.utf8_slice_codeunits(captions, 0, _TRUNCATED_CAPTION_LENGTH)
        arrays["caption"] = pc.if_else(is_too_long, truncated, captions)


def _check_urls(arrays: _Arrays) -> None:
    if pc.all(pc.starts_with(arrays["url"], "http"), skip_nulls=False).as_py():
        return
    is_url = pc.match_substring_regex(arrays["url"], r"^(?:\w+://|\S*/)").fill_null(False)
    swapped = pc.and_not(pc.match_substring_regex(arrays["caption"], r"^\w+://"), is_url)
    _set_problem(arrays, swapped, "the URL and the caption are swapped")
    _set_problem(arrays, pc.invert(is_url), "no URL")
