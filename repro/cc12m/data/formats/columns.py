"""Selects a table's columns: those that the user names, else by known name, else by content."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from cc12m.data.column_names import ColumnNames
from cc12m.data.formats.cells import classify_cell, classify_column
from cc12m.data.formats.reader import Reader
from cc12m.errors import DataError
from cc12m.files import IMAGE_EXTENSIONS

CaptionRole = Literal["caption", "reference", "prediction"]


def _expand_with_suffixes(words: str) -> list[str]:
    suffixes = ("", "caption", "text", "answer")
    return [word + suffix for word in words.split() for suffix in suffixes]


# Names are in the form that `normalize_name` returns. Id, image and URL names are by priority.
_FILE_NAMES = ["imagepath", "imgpath", "filepath", "imagefile", "filename", "imagename"]
_IMAGE_NAMES = [*_FILE_NAMES, "image", "img", "photo", "picture", "file", "path"]
_URL_NAMES = ["url", "imageurl", "imgurl", "photourl", "imagelink", "link", "src"]
GENERIC_ID_NAMES = ["key", "id", "questionid", "name"]
ID_NAMES = [
    *("imageid", "cocoid", "imgid", "filename", "imagename", "imagefile", "imagepath", "image"),
    *("img", "file", "path", *GENERIC_ID_NAMES, "url", "imageurl"),
    *("filepath", "imgpath", "photo", "picture"),
]
KEY_NAMES = [*ID_NAMES, *_URL_NAMES]
_TEXT_NAMES = ["text", "sentence", "comment", "description", "alttext", "alt", "txt", "raw"]
_REFERENCE_NAMES = _expand_with_suffixes("reference ref groundtruth gt gold true human")
_PREDICTION_NAMES = _expand_with_suffixes(
    "prediction predicted predict pred generated gen hypothesi hyp"
)
_OUTPUT_NAMES = ["candidate", "modeloutput", "output", "response", "answer"]
_FALLBACK_NAMES = ["target", "title", "conversation"]  # open_clip's caption column is `title`.
_PROMPT_NAMES = ["prompt", "question", "instruction", "input", "query"]
_ANSWER_NAMES = [*_OUTPUT_NAMES, "label", "target"]
# The first group of names that matches any column applies. Two matches in a group are ambiguous.
_CAPTION_NAME_GROUPS = {
    "caption": [["caption", *_REFERENCE_NAMES], _TEXT_NAMES, _FALLBACK_NAMES],
    "reference": [_REFERENCE_NAMES, ["caption"], _TEXT_NAMES, _FALLBACK_NAMES],
    "prediction": [_PREDICTION_NAMES, _OUTPUT_NAMES, ["caption"], _TEXT_NAMES],
}
_EXCLUDED_NAMES = {
    "caption": [],
    "reference": _PREDICTION_NAMES,
    "prediction": [*_REFERENCE_NAMES, *_PROMPT_NAMES, "target"],
}
CAPTION_NAMES = [
    name for groups in _CAPTION_NAME_GROUPS.values() for group in groups for name in group
]
_MAX_NAME_LENGTH = 100


def normalize_name(name: object) -> str:
    """Lower-case a column name, and drop its punctuation, final `s` and numeric suffix.

    `Image ID` becomes `imageid`. Both `caption_2` and `captions` become `caption`.
    """
    return re.sub(r"[\W_]|s?[\W_]*\d*\s*$", "", str(name)[:_MAX_NAME_LENGTH].lower())


def find_column(columns: Iterable[str], known_names: Sequence[str]) -> str | None:
    """Return the one of `columns` whose normalized name is earliest in `known_names`, if any."""
    matches = [column for column in columns if normalize_name(column) in known_names]
    return min(matches, key=lambda name: known_names.index(normalize_name(name)), default=None)


def check_no_columns_requested(path: Path, requested: ColumnNames) -> None:
    """Raise `DataError` if `requested` requires a column of `path`, which is not a table."""
    if requested.to_dict() and not requested.allow_missing:
        role = next(iter(requested.to_dict()))
        raise DataError(path, "this input has no columns", f"Omit --{role}-column")


class ColumnResolver:
    """Finds the column that has each role in one input.

    Args:
        reader: The input.
        requested: The names that the user gave.

    Raises:
        DataError: A requested column does not exist. The methods raise it for two candidates.
    """

    def __init__(self, reader: Reader, requested: ColumnNames) -> None:
        self._path, self._head = reader.path, reader.head
        self._requested = {role: [name] for role, name in reader.default_columns.to_dict().items()}
        for role, value in requested.to_dict().items():
            names = value.split(",") if role == "caption" and value not in self._head else [value]
            if reader.has_column_names and all(name in self._head for name in names):
                self._requested[role] = names
            elif reader.has_column_names and not requested.allow_missing:
                raise self.make_missing_error(f"column {value!r}", role)
        if not reader.has_column_names:
            check_no_columns_requested(reader.path, requested)
        self.kinds = {name: classify_column(cells) for name, cells in self._head.items()}
        """The `classify_cell` result of most of each column's first cells."""

    def find_captions(self, role: CaptionRole) -> list[str]:
        """Return the caption column, or a numbered series such as `caption_1`, `caption_2`."""
        names = self._requested.get("caption") or self._detect_captions(role)
        if self.kinds[names[0]] == "url":
            hint = "Swap the names in the header: CC3M has caption, url and CC12M has url, caption"
            raise DataError(self._path, f"the column {names[0]!r} holds URLs", hint)
        return names

    def find_images(self, caption_columns: Sequence[str]) -> dict[str, str]:
        """Map `image` (encoded), `image_path` and `url` to their columns, where they exist."""
        names = [name for name in self._head if name not in caption_columns]
        binary, urls = self._filter_by_kind(names, "binary"), self._filter_by_kind(names, "url")
        url_column = find_column(names, _URL_NAMES) or find_column(urls, _IMAGE_NAMES)
        if url_column is None and len(urls) == 1:
            url_column = urls[0]
        columns = {"url": url_column}
        if requested := self._requested.get("image"):
            roles = {"binary": "image", "url": "url"}
            columns[roles.get(str(self.kinds[requested[0]]), "image_path")] = requested[0]
        else:
            columns["image"] = find_column(binary, [*_IMAGE_NAMES, "imagebyte", *IMAGE_EXTENSIONS])
            columns["image_path"] = self._detect_image_path([n for n in names if n not in urls])
        return {role: name for role, name in columns.items() if name is not None}

    def find_id(self, image_column: str | None) -> str | None:
        """Return the id column. `image_column` is the default if no column has a known name."""
        if requested := self._requested.get("id"):
            return requested[0]
        names = [name for name in self._head if self.kinds[name] != "binary"]
        if id_column := find_column(names, ID_NAMES) or image_column:
            return id_column
        id_like = [name for name in names if re.search(r"(?:[\W_](?i:id)|[a-z]I[dD])$", name)]
        return self._select_one(id_like, "id")

    def make_missing_error(self, subject: str, role: str) -> DataError:
        """Return an error that lists the columns, and names the option for `role`."""
        problem = f"there is no {subject} among {', '.join(self._head):.300}"
        return DataError(self._path, problem, f"Name one of these with --{role}-column")

    def _detect_captions(self, role: CaptionRole) -> list[str]:
        excluded = [*KEY_NAMES, *_EXCLUDED_NAMES[role]]
        names = [name for name in self._head if normalize_name(name) not in excluded]
        texts = self._filter_by_kind(names, "text")
        candidates = texts
        for group in _CAPTION_NAME_GROUPS[role]:
            matches = [name for name in names if normalize_name(name) in group]
            if group is _TEXT_NAMES:  # `vlm_caption` is as likely to be the caption as `alt_text`.
                matches += [name for name in texts if "caption" in name.lower()]
            if matches:
                matches += self._find_other_candidates(texts, group, role)
                candidates = list(dict.fromkeys(matches))
                break
        if not candidates:
            raise self.make_missing_error("caption column", "caption")
        series = {re.sub(r"[\W_\d]", "", name.lower()) for name in candidates}
        if len(series) > 1 or role == "prediction" or normalize_name(candidates[0]) == "column":
            self._select_one(candidates, "caption")
        if role == "reference" and self._is_prompt(candidates[0]):
            problem = f"the column {candidates[0]!r} seems to hold prompts, not references"
            raise DataError(self._path, problem, "Name the references with --caption-column")
        return candidates

    def _find_other_candidates(
        self, texts: list[str], group: list[str], role: CaptionRole
    ) -> list[str]:
        """Return the columns among `texts` that make a match in the name `group` ambiguous."""
        sentence_columns = filter(self._has_sentences, texts)
        if role == "prediction" and group not in (_PREDICTION_NAMES, _OUTPUT_NAMES):
            # A sentence under an unknown name may be the prediction, and `caption` the reference.
            return list(sentence_columns)
        if role != "prediction" and group is _TEXT_NAMES:  # `text` may be a prompt.
            return [name for name in sentence_columns if normalize_name(name) in _ANSWER_NAMES]
        return []

    def _is_prompt(self, name: str) -> bool:
        """Return whether column `name` is named as a prompt, or repeats one text in every row."""
        if normalize_name(name) in ("caption", *_REFERENCE_NAMES):
            return False
        cells = self._head[name]
        is_constant = len(cells) > 2 and any(cells) and all(cell == cells[0] for cell in cells)
        return is_constant or normalize_name(name) in _PROMPT_NAMES

    def _has_sentences(self, name: str) -> bool:
        """Return whether a cell of column `name` has at least three words."""
        return any(len(re.findall(r"[^\W\d] [^\W\d]", str(cell))) > 1 for cell in self._head[name])

    def _detect_image_path(self, names: list[str]) -> str | None:
        with_files = [name for name in names if "image" in map(classify_cell, self._head[name])]
        if with_files:
            known_column = find_column(with_files, [*_IMAGE_NAMES, *ID_NAMES])
            return known_column or self._select_one(self._filter_by_kind(names, "image"), "image")
        return find_column([name for name in names if _has_stems(self._head[name])], _FILE_NAMES)

    def _filter_by_kind(self, names: Iterable[str], kind: str) -> list[str]:
        return [name for name in names if self.kinds[name] == kind]

    def _select_one(self, candidates: Sequence[str], role: str) -> str | None:
        if len(candidates) > 1:
            problem = f"either {' or '.join(map(repr, candidates))} could be the {role} column"
            raise DataError(self._path, problem, f"Choose with --{role}-column")
        return next(iter(candidates), None)


def _has_stems(cells: Sequence[object]) -> bool:
    """Return whether `cells` are file names without extensions. Directory names repeat more."""
    values = {cell for cell in cells if isinstance(cell, str) and cell}
    max_rows_per_image = 10
    is_varied = len(values) > max(1, len(cells) / max_rows_per_image)
    return is_varied and not any(Path(value).suffix for value in values)
