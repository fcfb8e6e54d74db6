"""Groups the rows of any input into reference captions or predictions."""

import itertools
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cc12m.data.column_names import NO_COLUMNS, ColumnNames
from cc12m.data.dataset import DOMAINS, Domain, ImageId, normalize_domain, normalize_image_id
from cc12m.data.formats.cells import remove_id_suffix
from cc12m.data.formats.reader import FORMATS_HINT, Row
from cc12m.data.formats.sample_reader import NO_IMAGE_PROBLEM
from cc12m.data.formats.text.json_reader import FLAGGED_PROBLEM
from cc12m.data.formats.text.text_file import NOT_UTF8_PROBLEM, UTF8_HINT
from cc12m.data.table import InputTable, open_tables
from cc12m.errors import DataError
from cc12m.limits import LONG_CAPTION_MESSAGE, MAX_CAPTION_CHARACTERS

_KEYED_BY_ROW_NUMBER, _KEYED_BY_URL = "row numbers from 0", "URLs"
_ROW_HINT = "Correct or delete this row"


@dataclass
class ReferenceSet:
    """The reference captions of a set of images, with any metadata that their file has."""

    captions: dict[ImageId, list[str]]
    file_names: dict[ImageId, str] = field(default_factory=dict)
    domains: dict[ImageId, Domain] = field(default_factory=dict)
    split: str | None = None
    keyed_by: str | None = None
    """The kind of id in `captions`, for a file that has several, such as `filename` or `imgid`."""
    uncaptioned_count: int = 0
    """How many images the file lists without a caption."""
    flagged_caption_count: int = 0
    """How many references were dropped because VizWiz flags them as precanned or rejected."""
    flagged_images: dict[ImageId, str | None] = field(default_factory=dict)
    """The images that were dropped because every reference is flagged, with their file names."""
    caption_order: list[ImageId] = field(default_factory=list)
    """The image id of each caption, in the order of the file."""
    listed_ids: Sequence[ImageId] = ()
    """The ids in a COCO file's `images`, in order."""
    columns: ColumnNames = NO_COLUMNS
    """The columns that were read."""

    @property
    def is_url_list(self) -> bool:
        """Whether the file identifies its images only by URL."""
        return self.keyed_by in (_KEYED_BY_ROW_NUMBER, _KEYED_BY_URL)


@dataclass(frozen=True)
class PredictionSet:
    """The `(image_id, caption)` pairs of a file, and the columns that they were read from."""

    pairs: list[tuple[ImageId, str]]
    columns: ColumnNames = NO_COLUMNS


def read_predictions(
    path: Path, columns: ColumnNames = NO_COLUMNS, *, allow_row_numbers: bool = False
) -> PredictionSet:
    """Read one caption for each row, in file order, including repeated ids.

    Args:
        path: Any input that docs/formats.md lists.
        columns: The columns to read. The others are detected.
        allow_row_numbers: If there is no id column, number the rows from 0.

    Raises:
        DataError: The input is missing or malformed, or a column is missing or ambiguous.
    """
    tables = open_tables(path, columns, "prediction")
    id_column = _get_id_column(tables[0], allow_row_numbers)
    pairs = []
    for table, row, image_id in _iter_keyed_rows(tables, id_column):
        captions = _get_valid_captions(table, row, image_id)
        if len(captions) != 1:
            problem = f"the caption of image {image_id!r} is {captions!r:.60}"
            raise DataError(table.path, problem, "Give one string", row.location)
        pairs.append((image_id, captions[0]))
    return PredictionSet(pairs, tables[0].get_column_names(include_id=True))


def read_references(
    path: Path, columns: ColumnNames = NO_COLUMNS, *, allow_row_numbers: bool = False
) -> list[ReferenceSet]:
    """Read reference captions. The parameters and errors are those of `read_predictions`.

    Returns:
        A set for each way to identify the images: by id and by file name, or by row number and
        by URL. A Karpathy file repeats these for each split, with the test split first.
    """
    return list_reference_sets(open_tables(path, columns, "reference"), allow_row_numbers)


def list_reference_sets(
    tables: Sequence[InputTable], allow_row_numbers: bool = False
) -> list[ReferenceSet]:
    """Return the result of `read_references` for inputs that are already open."""
    keys = _list_id_columns(tables[0], _get_id_column(tables[0], allow_row_numbers))
    reference_sets = [references for key in keys for references in group_references(tables, key)]
    return sorted(reference_sets, key=lambda references: references.split != "test")


def _list_id_columns(table: InputTable, id_column: str | None) -> list[str | None]:
    """Return every column that predictions may use as their id. None stands for row numbers."""
    path_column = table.image_columns.get("image_path")
    if id_column in (None, table.requested_id_column):
        return [id_column]
    if id_column == table.image_columns.get("url"):
        return [None, id_column]
    if table.reader.split_column and id_column == "filename" and "imgid" in table.reader.head:
        return [id_column, "imgid"]
    if path_column not in (None, id_column) and table.reader.default_columns.id_column is None:
        return [id_column, path_column]
    return [id_column]


def group_references(tables: Sequence[InputTable], id_column: str | None) -> list[ReferenceSet]:
    """Group the captions of `tables` by `id_column` or by row number, into a set for each split.

    Raises:
        DataError: A row is malformed, or an id has two file names.
    """
    first = tables[0]
    path_column, listed_ids = first.image_columns.get("image_path"), first.reader.listed_ids
    by_split: dict[str | None, ReferenceSet] = {}
    canonical_ids: dict[ImageId, ImageId] = {}
    split_column = first.reader.split_column
    for table, row, image_id in _iter_keyed_rows(tables, id_column):
        split = table.get_split(row.cells) if split_column else None
        if split not in by_split:
            by_split[split] = ReferenceSet({}, split=split, listed_ids=listed_ids)
        references = by_split[split]
        if image_id not in canonical_ids:
            canonical_ids[image_id] = canonical_ids.setdefault(_get_id_key(image_id), image_id)
        image_id = canonical_ids[image_id]
        file_name = row.cells.get(path_column) if path_column else None
        if row.problem == FLAGGED_PROBLEM:
            references.flagged_caption_count += 1
            references.flagged_images[image_id] = file_name
        elif row.problem not in (None, NO_IMAGE_PROBLEM):
            references.uncaptioned_count += 1
        else:
            captions = _get_valid_captions(table, row, image_id)
            references.captions.setdefault(image_id, []).extend(captions)
            references.caption_order += [image_id] * len(captions)
            is_new_name = file_name and file_name != references.file_names.get(image_id)
            if is_new_name and (path_column != id_column or split):
                _add_file_name(references, table, row, image_id, str(file_name))
            if listed_ids and "domain" in row.cells and image_id not in references.domains:
                references.domains[image_id] = _parse_domain(table, row)
    for references in by_split.values():
        _finish_references(references, first, id_column)
    return list(by_split.values())


def _get_id_key(image_id: ImageId) -> str:
    """Return the same key for the spellings of one id: 1 and "1", 1.jpg and 1.JPG, NFC and NFD."""
    stem, dot, extension = unicodedata.normalize("NFC", str(image_id)).partition(".")
    return stem + dot + (extension.lower() if extension.isalpha() else extension)


def _finish_references(references: ReferenceSet, table: InputTable, id_column: str | None) -> None:
    """Set the fields of `references` that depend on all rows."""
    captions = references.captions
    references.flagged_images = {
        image_id: name
        for image_id, name in references.flagged_images.items()
        if image_id not in captions
    }
    unused_count = len(references.listed_ids) - len(captions) - len(references.flagged_images)
    references.uncaptioned_count += max(0, unused_count)
    if table.reader.has_column_names:
        references.columns = replace(table.get_column_names(include_id=False), id_column=id_column)
    if id_column is None:
        references.keyed_by = _KEYED_BY_ROW_NUMBER
    elif id_column == table.image_columns.get("url"):
        references.keyed_by = _KEYED_BY_URL
    elif references.split or id_column != table.id_column:
        references.keyed_by = id_column
    if references.domains and (missing_ids := captions.keys() - references.domains.keys()):
        problem = f"image {min(map(str, missing_ids))} has no domain, but other images do"
        raise DataError(table.path, problem, "Give every image a domain", location="images")


def _get_id_column(table: InputTable, allow_row_numbers: bool) -> str | None:
    if table.id_column is None and not allow_row_numbers:
        raise table.resolver.make_missing_error("image id", "id")
    return table.id_column


def _iter_keyed_rows(
    tables: Sequence[InputTable], id_column: str | None
) -> Iterator[tuple[InputTable, Row, ImageId]]:
    """Yield each row with its id. A table's malformed row raises `DataError`."""
    row_numbers = itertools.count()
    row = None
    for table in tables:
        for row in table.iter_rows(id_column, table.image_columns.get("image_path")):
            if row.problem not in (None, FLAGGED_PROBLEM) and table.reader.is_table:
                hint = UTF8_HINT if row.problem == NOT_UTF8_PROBLEM else _ROW_HINT
                raise DataError(table.path, str(row.problem), hint, row.location)
            value = next(row_numbers) if id_column is None else row.cells.get(id_column)
            try:
                image_id = normalize_image_id(value)
            except ValueError as error:
                problem, hint = f"the id is {value!r:.60}", str(error).capitalize()
                raise DataError(table.path, problem, hint, row.location) from None
            yield table, row, remove_id_suffix(image_id) if isinstance(image_id, str) else image_id
    if row is None:
        raise DataError(tables[0].path, "there are no captions", FORMATS_HINT)


def _get_valid_captions(table: InputTable, row: Row, image_id: ImageId) -> list[str]:
    try:
        captions = table.get_captions(row.cells)
    except ValueError as error:
        problem = f"the caption of image {image_id!r} is {error}"
        raise DataError(table.path, problem, "Give one string", row.location) from error
    for caption in captions:
        if len(caption) > MAX_CAPTION_CHARACTERS:
            problem = f"the caption of image {image_id!r} is {LONG_CAPTION_MESSAGE}"
            raise DataError(table.path, problem, "Shorten it", row.location)
    return captions


def _add_file_name(
    references: ReferenceSet, table: InputTable, row: Row, image_id: ImageId, file_name: str
) -> None:
    first_name = references.file_names.setdefault(image_id, file_name)
    if first_name != file_name:
        problem = f"the id {image_id!r} has two files, {first_name!r} and {file_name!r}"
        hint = f"Name a column other than {table.id_column!r} with --id-column"
        raise DataError(table.path, problem, hint, row.location)


def _parse_domain(table: InputTable, row: Row) -> Domain:
    name = normalize_domain(row.cells["domain"])
    for domain in DOMAINS:
        if domain == name:
            return domain
    problem = f"the domain of image {row.cells['image_id']!r} is {row.cells['domain']!r}"
    raise DataError(table.path, problem, f"Use one of {', '.join(DOMAINS)}", location="images")
