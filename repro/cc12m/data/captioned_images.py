"""Joins parsed captions with the image files in a directory."""

from collections.abc import Iterator
from pathlib import Path

from cc12m.cache.fingerprints import compute_fingerprint
from cc12m.data.dataset import ImageId, Sample, read_sample_file
from cc12m.data.formats.caption_files import ReferenceSet
from cc12m.data.image_paths import (
    AMBIGUOUS_NAME_HINT,
    ImagePathResolver,
    may_name_same_file,
)
from cc12m.data.images import check_images
from cc12m.errors import DataError
from cc12m.files import compute_digest


class CaptionedImageDataset:
    """A dataset of parsed captions whose images are files under one directory.

    Args:
        path: The file or directory that `references` were read from.
        references: The captions. An image is located by its file name, or else by its id.
        image_directory: The directory that contains the images, possibly in subdirectories.

    Raises:
        DataError: `image_directory` does not exist, a name matches several files, or most
            images are missing or unreadable.
    """

    def __init__(self, path: Path, references: ReferenceSet, image_directory: Path) -> None:
        if not image_directory.is_dir():
            hint = f"Put the images of {path.name} there"
            raise DataError(image_directory, "no such directory", hint)
        self.path = path
        self.columns = references.columns
        names = {
            image_id: references.file_names.get(image_id, str(image_id))
            for image_id in references.captions
        }
        resolver = ImagePathResolver(image_directory, list(names.values()), path)
        self.files = {image_id: resolver.resolve(name) for image_id, name in names.items()}
        self._captions = dict(references.captions)
        self._merge_aliases(names)
        existing_files = [file for file in self.files.values() if file]
        missing_names = [names[image_id] for image_id, file in self.files.items() if not file]
        check_images(image_directory, existing_files, missing_names)
        self.file_names = {image_id: file.name for image_id, file in self.files.items() if file}
        self.sample_count = len(self.files)
        self.available_image_count = len(existing_files)
        self.fingerprint = compute_digest(
            [compute_fingerprint(existing_files), list(self._captions.items())]
        )

    def _merge_aliases(self, names: dict[ImageId, str]) -> None:
        """Merge the captions of ids that resolve to the same file.

        `a.jpg` and `photos/A.JPG` are one image. `cats/a.jpg` and `dogs/a.jpg` are not, so it is
        an error if they resolve to the same file.
        """
        first_ids: dict[Path, ImageId] = {}
        for image_id, file in list(self.files.items()):
            if file is None:
                continue
            first_id = first_ids.setdefault(file, image_id)
            if first_id == image_id:
                continue
            first_name, name = names[first_id], names[image_id]
            if not may_name_same_file(first_name, name):
                problem = f"both {first_name!r} and {name!r} resolve to {file}"
                raise DataError(self.path, problem, AMBIGUOUS_NAME_HINT)
            self._captions[first_id] = self._captions[first_id] + self._captions.pop(image_id)
            del self.files[image_id]

    def __iter__(self) -> Iterator[Sample]:
        for image_id, file in self.files.items():
            image = read_sample_file(file) if file else None
            yield Sample(image_id, image, tuple(self._captions[image_id]))
