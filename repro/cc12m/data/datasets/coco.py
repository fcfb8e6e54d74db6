"""Reads and writes COCO's caption format. nocaps uses it too, with a domain for each image."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Generic, TypeVar

from pydantic import BeforeValidator, PlainValidator
from typing_extensions import TypedDict

from cc12m.cache.fingerprints import compute_fingerprint
from cc12m.data.dataset import (
    Domain,
    ImageId,
    Sample,
    normalize_domain,
    normalize_image_id,
    read_sample_file_if_exists,
)
from cc12m.data.images import check_images
from cc12m.errors import DataError
from cc12m.files import read_json, write_json
from cc12m.limits import LONG_CAPTION_MESSAGE, MAX_CAPTION_CHARACTERS


class _ImageEntry(TypedDict):
    id: Annotated[ImageId, PlainValidator(normalize_image_id)]
    file_name: str


class _NocapsImageEntry(_ImageEntry):
    domain: Annotated[Domain, BeforeValidator(normalize_domain)]


class _AnnotationEntry(TypedDict):
    image_id: Annotated[ImageId, PlainValidator(normalize_image_id)]
    caption: str


_ImageEntryT = TypeVar("_ImageEntryT", bound=_ImageEntry)


class _AnnotationFile(TypedDict, Generic[_ImageEntryT]):
    images: list[_ImageEntryT]
    annotations: list[_AnnotationEntry]


class _ImageInfoFile(TypedDict):
    images: list[_ImageEntry]


class _CocoFormatDataset:
    """Yields a sample for each entry of a file's `images` list, in order."""

    def __init__(
        self,
        path: Path,
        entries: Sequence[_ImageEntry],
        image_directory: Path,
        captions: dict[str, list[str]],
    ) -> None:
        self.path = path
        self._entries = entries
        self._captions = captions
        self.file_names = {entry["id"]: entry["file_name"] for entry in entries}
        self._files = [image_directory / entry["file_name"] for entry in entries]
        existing_files = list(filter(os.path.isfile, self._files))
        missing_names = sorted(file.name for file in set(self._files) - set(existing_files))
        check_images(image_directory, existing_files, missing_names)
        self.sample_count = len(entries)
        self.available_image_count = len(existing_files)
        self.fingerprint = compute_fingerprint([path, *existing_files])

    def __iter__(self) -> Iterator[Sample]:
        for entry, file in zip(self._entries, self._files, strict=True):
            captions = tuple(self._captions.get(str(entry["id"]), ()))
            yield Sample(entry["id"], read_sample_file_if_exists(file), captions)


class CocoDataset(_CocoFormatDataset):
    """A COCO captions file and the directory of its images.

    Raises:
        DataError: The file is missing or malformed, or most images are missing or unreadable.
    """

    def __init__(self, annotations_path: Path, image_directory: Path) -> None:
        hint = "Use a captions file from https://cocodataset.org/#download, or one in its format"
        content = read_json(annotations_path, _AnnotationFile[_ImageEntry], hint)
        captions = _group_captions_by_image(content, annotations_path, hint)
        super().__init__(annotations_path, content["images"], image_directory, captions)


class NocapsDataset(_CocoFormatDataset):
    """The nocaps validation file and the directory of its images.

    Attributes:
        domains: The domain of each image, by id, in sample order.

    Raises:
        DataError: The file is missing or malformed, or most images are missing or unreadable.
    """

    def __init__(self, annotations_path: Path, image_directory: Path) -> None:
        hint = "Use the validation captions from https://nocaps.org/download"
        content = read_json(annotations_path, _AnnotationFile[_NocapsImageEntry], hint)
        captions = _group_captions_by_image(content, annotations_path, hint)
        super().__init__(annotations_path, content["images"], image_directory, captions)
        self.domains = {entry["id"]: entry["domain"] for entry in content["images"]}


class NocapsTestDataset(_CocoFormatDataset):
    """The nocaps test images. Their references are not public, so samples have no captions.

    Raises:
        DataError: The file is missing or malformed, or most images are missing or unreadable.
    """

    def __init__(self, image_info_path: Path, image_directory: Path) -> None:
        hint = "Use the test image information from https://nocaps.org/download"
        content = read_json(image_info_path, _ImageInfoFile, hint)
        super().__init__(image_info_path, content["images"], image_directory, captions={})

    def write_submission(self, path: Path, captions: Mapping[ImageId, str]) -> None:
        """Write the test server's file, which must list every image.

        Args:
            path: The JSON file to write.
            captions: The predictions by image id. An image without one gets an empty caption.
        """
        image_ids = list(self.file_names)
        all_captions = [captions.get(image_id, "") for image_id in image_ids]
        write_coco_predictions(path, image_ids, all_captions)


def _group_captions_by_image(
    content: _AnnotationFile[_ImageEntryT], path: Path, hint: str
) -> dict[str, list[str]]:
    """Group captions by `str(id)`: converted files may quote the ids in only one of the lists."""
    if not content["annotations"]:
        raise DataError(path, "there are no captions", hint, location="annotations")
    captions: dict[str, list[str]] = {}
    for index, entry in enumerate(content["images"]):
        if str(entry["id"]) in captions:
            problem = f"the id {entry['id']!r} is used twice"
            raise DataError(path, problem, "Give each image a unique id", f"images[{index}]")
        captions[str(entry["id"])] = []
    for index, annotation in enumerate(content["annotations"]):
        location = f"annotations[{index}]"
        if len(annotation["caption"]) > MAX_CAPTION_CHARACTERS:
            raise DataError(path, f"the caption is {LONG_CAPTION_MESSAGE}", "Shorten it", location)
        if str(annotation["image_id"]) not in captions:
            problem = f"no image has the id {annotation['image_id']!r}"
            raise DataError(path, problem, "Add that image, or remove its captions", location)
        captions[str(annotation["image_id"])].append(annotation["caption"])
    return captions


def write_coco_captions(
    path: Path, images: Sequence[Mapping[str, object]], captions: Sequence[Sequence[str]]
) -> None:
    """Write an annotation file that pycocotools can open.

    Args:
        images: The entries of the file's `images` list. Each needs an `id`.
        captions: The captions of each image, in the order of `images`.
    """
    pairs = (
        (image["id"], caption)
        for image, image_captions in zip(images, captions, strict=True)
        for caption in image_captions
    )
    annotations = [
        {"id": index, "image_id": image_id, "caption": caption}
        for index, (image_id, caption) in enumerate(pairs)
    ]
    write_json(path, {"info": {}, "licenses": [], "images": images, "annotations": annotations})


def write_coco_predictions(
    path: Path, image_ids: Sequence[ImageId], captions: Sequence[str]
) -> None:
    """Write one caption for each of `image_ids`, in COCO's results format."""
    pairs = zip(image_ids, captions, strict=True)
    write_json(path, [{"image_id": image_id, "caption": caption} for image_id, caption in pairs])
