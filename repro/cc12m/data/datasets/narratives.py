"""Reads and writes Localized Narratives (Pont-Tuset et al., 2020).

The published files are JSON Lines. Most of their bytes are mouse traces, which are not used.
"""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from cc12m.cache import Cache
from cc12m.cache.fingerprints import compute_fingerprint
from cc12m.data.captioned_images import CaptionedImageDataset
from cc12m.data.dataset import ImageId
from cc12m.data.formats.caption_files import ReferenceSet, read_references
from cc12m.errors import DataError
from cc12m.files import read_json, write_json, write_text

_DOWNLOAD_HINT = "Download it from https://google.github.io/localized-narratives"
_PART_COUNT_PATTERN = re.compile(r"-\d+-of-(\d+)\.jsonl$")
# In order of priority: the text-only file, the full file, and the full file's numbered parts.
_FILE_SUFFIXES = ("captions.jsonl", "localized_narratives.jsonl", "localized_narratives-*.jsonl")


def open_narratives(stem: Path, image_directory: Path, cache: Cache) -> CaptionedImageDataset:
    """Open a Localized Narratives split as a dataset.

    Args:
        stem: The files' common prefix, such as `DIR/coco_val`.
        image_directory: Contains the images that the narratives describe.
        cache: Stores the extracted text, so that the files are streamed only once.

    Raises:
        DataError: A file or one of its parts is missing or malformed, or most images are missing.
    """
    files = find_narrative_files(stem)
    if not files:
        raise DataError(f"{stem}_localized_narratives.jsonl", "no such file", _DOWNLOAD_HINT)
    if (match := _PART_COUNT_PATTERN.search(files[0].name)) and int(match[1]) != len(files):
        problem = f"found {len(files)} of this file's {int(match[1])} parts"
        raise DataError(files[0], problem, _DOWNLOAD_HINT)

    def extract_captions(output_directory: Path) -> None:
        captions: dict[str, list[str]] = {}
        for file in files:
            for image_id, texts in read_references(file)[0].captions.items():
                captions.setdefault(str(image_id), []).extend(texts)
        write_json(output_directory / "captions.json", captions)

    directory = cache.build_stage("narratives", 1, compute_fingerprint(files), extract_captions)
    hint = f"Delete {directory}"
    captions = read_json(directory / "captions.json", dict[ImageId, list[str]], hint)
    return CaptionedImageDataset(files[0], ReferenceSet(captions), image_directory)


def find_narrative_files(stem: Path) -> list[Path]:
    """Return the text-only file with prefix `stem`, or else the full file or its parts, if any."""
    for suffix in _FILE_SUFFIXES:
        if files := sorted(stem.parent.glob(f"{stem.name}_{suffix}")):
            return files
    return []


def write_narratives(stem: Path, narratives: Iterable[tuple[ImageId, Sequence[str]]]) -> None:
    """Write `(image_id, texts)` pairs to `STEM_captions.jsonl`, the text-only format."""
    records = (
        {"dataset_id": stem.name, "image_id": str(image_id), "annotator_id": index, "caption": text}
        for image_id, texts in narratives
        for index, text in enumerate(texts)
    )
    content = "\n".join(map(json.dumps, records)) + "\n"
    write_text(stem.with_name(f"{stem.name}_captions.jsonl"), content)
