"""Chooses the `image_id` of each image file in COCO results."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cc12m.data.dataset import ImageId
from cc12m.errors import DataError, UserError
from cc12m.files import read_json
from cc12m.progress import print_notice


@dataclass(frozen=True)
class _ListedImage:
    id: ImageId
    file_name: str


@dataclass(frozen=True)
class _ImageList:
    images: list[_ListedImage]


def derive_image_ids(paths: Sequence[Path]) -> dict[Path, ImageId]:
    """Identify each file by its path relative to the deepest directory that contains all files."""
    # `Path.resolve` would replace the name of a symbolic link by that of its target.
    absolute_paths = {Path(os.path.abspath(path)): path for path in paths}  # noqa: PTH100
    root = os.path.commonpath([path.parent for path in absolute_paths])
    return {
        path: absolute_path.relative_to(root).as_posix()
        for absolute_path, path in absolute_paths.items()
    }


def read_image_ids(annotations_path: Path, paths: Sequence[Path]) -> dict[Path, ImageId]:
    """Look up each file's id by its name, in the `images` list of a COCO or nocaps file.

    Files that are not listed, and listed images without a file, are omitted and counted in a note.

    Raises:
        UserError: The file is invalid, lists none of `paths`, or a listed name is ambiguous.
    """
    hint = "Pass a COCO file whose `images` each have an `id` and a `file_name`"
    images = read_json(annotations_path, _ImageList, hint).images
    ids_by_name: dict[str, ImageId] = {}
    for image in images:
        name = Path(image.file_name).name
        if ids_by_name.setdefault(name, image.id) != image.id:
            raise DataError(annotations_path, f"two images are named {name}", "Omit --annotations")
    paths_by_name: dict[str, Path] = {}
    for path in paths:
        if path.name in ids_by_name and paths_by_name.setdefault(path.name, path) != path:
            raise UserError(
                f"{paths_by_name[path.name]} and {path} have the same name. Pass only one of them."
            )
    if not paths_by_name:
        problem = f"it lists none of the files, such as {paths[0]}"
        raise DataError(annotations_path, problem, "Pass the images that it lists")
    if not len(paths_by_name) == len(paths) == len(ids_by_name):
        print_notice(
            f"note: {annotations_path} lists {len(ids_by_name):,} images. "
            f"{len(paths_by_name):,} of them are among the {len(paths):,} files."
        )
    return {path: ids_by_name[name] for name, path in paths_by_name.items()}
