"""Match predictions to references by image id, and report the ids that do not match."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

from cc12m.errors import UserError
from cc12m.files import IMAGE_EXTENSIONS
from cc12m.metrics.messages import describe_value, format_truncated_list

Id = TypeVar("Id", bound=Hashable)

# Maps an id or a file name to a lookup key, or to None if it has no key of that kind.
_KeyFunction = Callable[[str], str | None]

# Caption metrics are also used for audio and video, and ids are often names of feature files.
_EXTENSIONS = (
    *IMAGE_EXTENSIONS,
    *("wav", "flac", "mp3", "ogg", "m4a", "mp4", "avi", "mkv", "mov", "webm"),
    *("npy", "npz", "pt", "pth", "pkl", "h5", "hdf5", "safetensors", "json", "txt", "dcm"),
)
# One or two extensions, as in `1.jpg.npy`, and Flickr's caption index, as in `1.jpg#0`.
_EXTENSION_PATTERN = re.compile(rf"(\.({'|'.join(_EXTENSIONS)})){{1,2}}(#\d+)?$", re.IGNORECASE)
_SEPARATED_SUFFIX_PATTERN = re.compile(r"[._#-].*", re.DOTALL)
_UNKNOWN_ID_HINT = "Check that both are from the same split"
_NUMERIC_STEM_PATTERN = re.compile(r"(?:COCO_[a-z]+\d{4}_)?(\d+)", re.ASCII)


@dataclass(frozen=True)
class AlignedCaptions(Generic[Id]):
    """Parallel lists with one entry per image. The ids and their order are the references'."""

    ids: list[Id]
    references: list[Sequence[str]]
    predictions: list[str]


def align(
    references: Mapping[Id, Sequence[str]],
    predictions: Iterable[tuple[object, object]],
    *,
    subset: bool = False,
    file_names: Mapping[Id, str] | None = None,
    subset_hint: str = "pass subset=True",
    unknown_id_hint: str = _UNKNOWN_ID_HINT,
) -> AlignedCaptions[Id]:
    """Pair each image in `references` with exactly one prediction.

    Args:
        references: The reference captions of each image id.
        predictions: `(image_id, caption)` pairs. See `ImageIdMatcher` for how ids are matched.
        subset: Whether to drop images that have no prediction instead of raising an error.
        file_names: The file name of each image id in `references`, where known.
        subset_hint: The text with which that error tells the user how to request a subset.
        unknown_id_hint: The last sentence of the error for an id that matches no image.

    Raises:
        UserError: If an id is unknown, ambiguous, duplicated or missing, or a caption is not a
            string. The message lists the ids.
    """
    pairs = list(predictions)
    if not pairs:
        raise UserError("There are no predictions. Pass one caption per image.")
    matcher = ImageIdMatcher(references, file_names)
    matched_ids = matcher.match([image_id for image_id, _ in pairs], unknown_id_hint)
    captions: dict[Id, str] = {}
    for image_id, (_, caption) in zip(matched_ids, pairs, strict=True):
        if not isinstance(caption, str):
            raise UserError(
                f"The prediction for image {image_id!r} is {describe_value(caption)}. "
                "Pass one caption per image, as a string."
            )
        captions[image_id] = caption
    if len(captions) < len(matched_ids):
        duplicate_ids = [image_id for image_id, count in Counter(matched_ids).items() if count > 1]
        raise UserError(
            f"There is more than one prediction for {_format_ids(duplicate_ids)}. Keep one per "
            "image. A distributed sampler repeats images to fill its last batch."
        )
    if len(captions) < len(references) and not subset:
        missing_ids = [image_id for image_id in references if image_id not in captions]
        raise UserError(
            f"There is no prediction for {_format_ids(missing_ids)}. Caption all {len(references)} "
            f"images, or {subset_hint} to score only those that have a caption."
        )
    ids = [image_id for image_id in references if image_id in captions]
    return AlignedCaptions(
        ids, [references[image_id] for image_id in ids], [captions[image_id] for image_id in ids]
    )


class ImageIdMatcher(Generic[Id]):
    """Maps image ids in other formats, such as strings or file names, to the references' ids.

    These keys are tried in order, and the first that matches is used: the id itself, the id as a
    string, the file path, the base name, the base name without its extension, and the number in a
    name such as `COCO_val2014_000000391895.jpg`. If no id matches on any key, a suffix that all ids
    on one side share, such as `_pred` or `.tfrecord`, is ignored.

    Args:
        ids: The references' image ids.
        file_names: The file name of each id, where known. An id is treated as a file name only if
            it has no entry here, so `42.jpg` never matches an image 42 whose file is `7.jpg`.
    """

    def __init__(self, ids: Iterable[Id], file_names: Mapping[Id, str] | None = None) -> None:
        # Looking up an equal value, such as `np.int64(3)` for 3, returns the references' own id.
        self._ids: dict[object, Id] = {image_id: image_id for image_id in ids}
        self._file_names = file_names or {}

    def match(self, image_ids: Sequence[object], hint: str = _UNKNOWN_ID_HINT) -> list[Id]:
        """Return the reference id for each of `image_ids`.

        Raises:
            UserError: If an id matches several images, or none. The latter message ends with
                `hint`.
        """
        matches = list(zip(image_ids, self.find_matches(image_ids), strict=True))
        if unknown_ids := [image_id for image_id, candidates in matches if not candidates]:
            raise UserError(
                f"There are no references for {_format_ids(unknown_ids)}. The references have "
                f"{_format_ids(list(self._ids))}. {hint}."
            )
        for image_id, candidates in matches:
            if len(candidates) > 1:
                listed_ids = format_truncated_list(list(map(repr, candidates)))
                raise UserError(
                    f"Image id {image_id!r} is ambiguous: it matches {listed_ids}. "
                    "Use the same id as the references."
                )
        return [candidates[0] for _, candidates in matches]

    def find_matches(self, image_ids: Sequence[object]) -> list[list[Id]]:
        """Return, for each of `image_ids`, all reference ids that match it."""
        matches = list(map(self._find_candidates, image_ids))
        if any(matches):
            return matches
        # A suffix is removed on one side only, so `1_left` never matches `1_right`.
        stems = [_get_stem(str(image_id)) for image_id in image_ids]
        if suffix := _find_common_suffix(stems):
            matches = [self._find_candidates(stem.removesuffix(suffix)) for stem in stems]
            if any(matches):
                return matches
        reference_stems = {
            image_id: _get_stem(name) for image_id, name in self._names_by_id.items()
        }
        if suffix := _find_common_suffix(list(reference_stems.values())):
            names = {
                image_id: stem.removesuffix(suffix) for image_id, stem in reference_stems.items()
            }
            return list(map(ImageIdMatcher(names, names)._find_candidates, image_ids))
        return matches

    def _find_candidates(self, image_id: object) -> list[Id]:
        """Return the reference ids that match `image_id` on the first key that has any match."""
        try:
            return [self._ids[image_id]]
        except (KeyError, TypeError):  # TypeError: `image_id` is unhashable.
            for get_key, ids_by_key in self._lookup_tables:
                if candidates := ids_by_key.get(get_key(str(image_id))):
                    return candidates
            return []

    @cached_property
    def _names_by_id(self) -> dict[Id, str]:
        return {
            image_id: self._file_names.get(image_id, str(image_id))
            for image_id in self._ids.values()
        }

    @cached_property
    def _lookup_tables(self) -> list[tuple[_KeyFunction, dict[str | None, list[Id]]]]:
        id_strings = {image_id: str(image_id) for image_id in self._ids.values()}
        key_functions: list[_KeyFunction] = [str, _get_base_name, _get_stem, _parse_number]
        return [
            (str, _group_by_key(id_strings, str)),
            *((get_key, _group_by_key(self._names_by_id, get_key)) for get_key in key_functions),
        ]


def _get_base_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def _get_stem(path: str) -> str:
    return _EXTENSION_PATTERN.sub("", _get_base_name(path))


def _find_common_suffix(names: Sequence[str]) -> str:
    """Return the longest suffix of all `names` that begins with a separator, or an empty string."""
    if len(set(names)) < 2:
        return ""
    reversed_names = [name[::-1] for name in names]
    common_end = os.path.commonprefix(reversed_names)[::-1]  # noqa: RUF071 - These are not paths.
    match = _SEPARATED_SUFFIX_PATTERN.search(common_end)
    return match[0] if match else ""


def _parse_number(path: str) -> str | None:
    """Return the digits of a numeric or COCO-style file name, without leading zeros."""
    match = _NUMERIC_STEM_PATTERN.fullmatch(_get_stem(path))
    if match is None:
        return None
    return match[1].lstrip("0") or "0"


def _group_by_key(names: Mapping[Id, str], get_key: _KeyFunction) -> dict[str | None, list[Id]]:
    ids_by_key: dict[str | None, list[Id]] = defaultdict(list)
    for image_id, name in names.items():
        if (key := get_key(name)) is not None:
            ids_by_key[key].append(image_id)
    return ids_by_key


def _format_ids(ids: Sequence[object]) -> str:
    if not ids:
        return "no images"
    if len(ids) == 1:
        return f"image {ids[0]!r}"
    return f"{len(ids)} images: {format_truncated_list(list(map(repr, ids)))}"
