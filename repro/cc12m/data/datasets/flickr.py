"""Reads Flickr8k and Flickr30K with their standard splits, from the authors' or Kaggle's copy."""

import filecmp
import itertools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args

from cc12m.cache.fingerprints import compute_fingerprint
from cc12m.data.captioned_images import CaptionedImageDataset
from cc12m.data.dataset import Sample, read_sample_file_if_exists
from cc12m.data.formats.caption_files import ReferenceSet, read_references
from cc12m.data.image_paths import iter_image_files
from cc12m.data.images import check_images
from cc12m.errors import DataError
from cc12m.files import read_lines

Split = Literal["train", "dev", "test"]

SplitAuthor = Literal["Karpathy", "Entities"]
"""Who defined a Flickr30K split. The two test sets share only 25 of their 1,000 images."""

FLICKR30K_TRAIN_IMAGE_COUNTS: dict[SplitAuthor, int] = {"Karpathy": 29_000, "Entities": 29_783}

_SEARCH_DEPTH = 2
_COMPARED_PHOTO_COUNT = 100  # Our choice: comparing two whole copies would read 8 GB.
_SPLIT_LINE_PATTERN = re.compile(r'\s*"?(?:([\w-]+\.jpe?g)|(\d+))"?[\s,;]*', re.IGNORECASE)
_FLICKR8K_HINT = "Give the directory that contains Flicker8k_Dataset and Flickr8k_text"
_FLICKR30K_HINT = (
    "Give the directory that contains the images and either Karpathy's dataset_flickr30k.json, or "
    "results_20130124.token with train.txt, val.txt and test.txt"
)
_FLICKR30K_SPLIT_NAMES: dict[Split, str] = {"train": "train", "dev": "val", "test": "test"}
# In order of priority.
_FLICKR30K_CAPTION_FILES = (
    "dataset_flickr30k.json",
    "results_20130124.token",
    "results.csv",
    "captions.txt",
)


class Flickr8k:
    """The three standard splits of Flickr8k.

    Args:
        directory: Contains the images, the captions file and the split files, at most two levels
            down and in any letter case.

    Attributes:
        unlisted_image_count: The number of captioned images that are in no standard split.

    Raises:
        DataError: A text file is missing or malformed, or most of a split's images are missing.
    """

    def __init__(self, directory: Path) -> None:
        if not directory.is_dir():
            raise DataError(directory, "no such directory", _FLICKR8K_HINT)
        self.directory = directory
        self._files = _index_files(directory, _SEARCH_DEPTH)
        captions_path = self._find_file("Flickr8k.token.txt", "captions.txt")
        split_paths = {
            split: self._find_file(f"Flickr_8k.{split}Images.txt") for split in get_args(Split)
        }
        self._captions = _read_captions(captions_path)
        self._splits = _read_splits(split_paths, self._captions, captions_path)
        image_files: list[Path] = []
        for names in self._splits.values():
            existing_files = [self._files[name] for name in names if name in self._files]
            missing_names = [name for name in names if name not in self._files]
            check_images(directory, existing_files, missing_names)
            image_files += existing_files
        self.fingerprint = compute_fingerprint([captions_path, *split_paths.values(), *image_files])
        self.unlisted_image_count = len(self._captions) - sum(map(len, self._splits.values()))

    def iter_samples(self, split: Split) -> Iterator[Sample]:
        """Yield the samples of `split` in file name order. An id is the name's stem."""
        for name in self._splits[split]:
            image = read_sample_file_if_exists(self._files[name]) if name in self._files else None
            yield Sample(Path(name).stem, image, tuple(self._captions[name]))

    def _find_file(self, *names: str) -> Path:
        """Return the first of `names` that exists."""
        for name in names:
            if name.lower() in self._files:
                return self._files[name.lower()]
        hint = "The Kaggle copy lacks the split files: add them from Flickr8k_text.zip"
        raise DataError(self.directory, f"{names[0]} is missing", f"{_FLICKR8K_HINT}. {hint}")


class Flickr30k:
    """The splits of Flickr30K.

    Args:
        directory: Contains the images and either Karpathy's JSON file, or another captions file
            with the split files of Flickr30K Entities.

    Attributes:
        split_author: Whose splits this copy has.

    Raises:
        DataError: The captions file or the split files are missing or malformed.
    """

    def __init__(self, directory: Path) -> None:
        files = _index_files(directory, _SEARCH_DEPTH) if directory.is_dir() else {}
        candidates = [files[name] for name in _FLICKR30K_CAPTION_FILES if name in files]
        if not candidates:
            raise DataError(directory, f"{_FLICKR30K_CAPTION_FILES[0]} is missing", _FLICKR30K_HINT)
        self.directory = directory
        self._captions_path = candidates[0]
        self.split_author: SplitAuthor = "Karpathy"
        if self._captions_path.suffix.lower() == ".json":
            self._splits = self._read_karpathy_splits()
        else:
            self._splits = self._read_split_files(files)
            # Some projects distribute Karpathy's splits in the file format of Entities.
            if len(self._splits["train"].captions) != FLICKR30K_TRAIN_IMAGE_COUNTS["Karpathy"]:
                self.split_author = "Entities"

    @property
    def name(self) -> str:
        """The dataset's name in reports, such as "Flickr30K (Karpathy)"."""
        return f"Flickr30K ({self.split_author})"

    def open_split(self, split: Split) -> CaptionedImageDataset:
        """Return `split` as a dataset.

        Raises:
            DataError: This copy does not have `split`, or most of its images are missing.
        """
        if split not in self._splits:
            problem = f"there is no {split} split"
            raise DataError(self._captions_path, problem, "Use a complete copy of the dataset")
        photo_directory = find_photo_directory(self.directory)
        return CaptionedImageDataset(self._captions_path, self._splits[split], photo_directory)

    def _read_karpathy_splits(self) -> dict[Split, ReferenceSet]:
        by_name = {
            references.split: references
            for references in read_references(self._captions_path)
            if references.keyed_by == "filename"
        }
        return {
            split: by_name[name]
            for split, name in _FLICKR30K_SPLIT_NAMES.items()
            if name in by_name
        }

    def _read_split_files(self, files: dict[str, Path]) -> dict[Split, ReferenceSet]:
        split_paths = {
            split: files[f"{name}.txt"]
            for split, name in _FLICKR30K_SPLIT_NAMES.items()
            if f"{name}.txt" in files
        }
        if "train" not in split_paths or "test" not in split_paths:
            raise DataError(self.directory, "the split files are missing", _FLICKR30K_HINT)
        captions = _read_captions(self._captions_path)
        return {
            split: ReferenceSet({name: captions[name] for name in names})
            for split, names in _read_splits(split_paths, captions, self._captions_path).items()
        }


def find_photo_directory(directory: Path) -> Path:
    """Return the directory in which to look up Flickr30K's photos.

    It is `directory`, unless that has several complete copies of the photos, as Kaggle's archive
    does. Then it is the most deeply nested copy, which contains no other.

    Raises:
        DataError: The copies differ.
    """
    names_by_directory: dict[Path, set[str]] = {}
    for path in iter_image_files(directory, _SEARCH_DEPTH + 1):
        names_by_directory.setdefault(path.parent, set()).add(path.name)
    names = max(names_by_directory.values(), key=len, default=set())
    copies = [path for path in names_by_directory if names_by_directory[path] == names]
    if len(copies) < 2:
        return directory
    selected_copy = max(copies, key=lambda path: len(path.parts))
    copies.remove(selected_copy)
    stride = math.ceil(len(names) / _COMPARED_PHOTO_COUNT)
    for other_copy, name in itertools.product(copies, sorted(names)[::stride]):
        if not filecmp.cmp(selected_copy / name, other_copy / name, shallow=False):
            problem = f"{other_copy / name} and {selected_copy / name} are different photos"
            raise DataError(directory, problem, "Move one of the two copies out of this directory")
    return selected_copy


def _index_files(directory: Path, max_depth: int) -> dict[str, Path]:
    """Map lower-case file names to paths, because archives unpack to various depths.

    A file takes precedence over one of the same name in a subdirectory.
    """
    files: dict[str, Path] = {}
    for entry in sorted(os.scandir(directory), key=lambda entry: (entry.is_dir(), entry.name)):
        if not entry.is_dir():
            files.setdefault(entry.name.lower(), Path(entry))
        elif max_depth > 0 and not entry.name.startswith("."):
            files = _index_files(Path(entry), max_depth - 1) | files
    return files


def _read_captions(path: Path) -> dict[str, list[str]]:
    """Return the captions of each image, keyed by lower-case file name."""
    captions: dict[str, list[str]] = {}
    for name, image_captions in read_references(path)[0].captions.items():
        captions.setdefault(str(name).lower(), []).extend(image_captions)
    return captions


def _iter_split_file(path: Path) -> Iterator[tuple[int, str]]:
    """Yield `(line_number, image_name)`, skipping empty rows and any title or header."""
    hint = "Each line should be the name of one image"
    has_images = False
    for line_number, line in enumerate(read_lines(path, _FLICKR8K_HINT), start=1):
        if match := _SPLIT_LINE_PATTERN.fullmatch(line):
            has_images = True
            yield line_number, (match[1] or f"{match[2]}.jpg").lower()
            continue
        is_empty = not line.strip('\n\t ,;|"')
        is_header = not has_images and ".jp" not in line.lower()
        if not (is_empty or is_header):
            raise DataError(path, f"cannot read {line.strip()[:60]!r}", hint, f"line {line_number}")
    if not has_images:
        raise DataError(path, "no image is listed", hint)


def _read_splits(
    split_paths: dict[Split, Path], captions: dict[str, list[str]], captions_path: Path
) -> dict[Split, list[str]]:
    """Return each split's sorted image names. Every image must have captions and one split."""
    split_by_name: dict[str, Split] = {}
    for split, path in split_paths.items():
        for line_number, name in _iter_split_file(path):
            location = f"line {line_number}"
            if name not in captions:
                problem = f"{name} has no captions in {captions_path.name}"
                raise DataError(path, problem, "Check that the captions file is complete", location)
            if split_by_name.setdefault(name, split) != split:
                problem = f"{name} is also in the {split_by_name[name]} split"
                raise DataError(path, problem, "List each image in one split only", location)
    return {
        split: sorted(name for name in split_by_name if split_by_name[name] == split)
        for split in split_paths
    }
