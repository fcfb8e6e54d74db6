"""Regions and tags for the images of a feature store, as .npy files in the store's image order."""

import base64
import filecmp
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from cc12m.data.dataset import Dataset, ImageId
from cc12m.errors import DataError
from cc12m.features.array_files import build_npy_header
from cc12m.features.extraction import ExtractionJob, check_disk_space, extract_dataset
from cc12m.features.image_index import NamedArrays as NamedArrays
from cc12m.features.shard_extraction import SAMPLES_FILE, ExtractionTask, OutputLocation
from cc12m.features.store import FeatureStore
from cc12m.files import IMAGE_EXTENSIONS, read_lines

_TSV_HINT = "Each line must contain image_id, image_w, image_h, num_boxes, boxes and features"
# Lines are hundreds of kilobytes long, so only this prefix is split to find the id.
_MAX_ID_CHARACTERS = 1000


def load_regions_and_tags(*directories: Path) -> NamedArrays:
    """Memory-map every .npy file in `directories`, keyed by file stem."""
    paths = (path for directory in directories for path in sorted(directory.glob("*.npy")))
    return {path.stem: np.load(path, mmap_mode="r") for path in paths}


def create_region_or_tag_task(
    output: OutputLocation,
    model: Callable[[NDArray[np.uint8]], NamedArrays],
    *,
    side: int,
    batch_size: int,
) -> ExtractionTask:
    """Return the task that runs a detector or a tagger.

    Args:
        output: Its directory receives one .npy file for each output of `model`.
        model: Maps pixels `[batch, side, side, 3]` to named arrays `[batch, ...]`.
        side: The height and width of the input to `model`, in pixels.
        batch_size: The maximum number of images per call of `model`.
    """

    def extract(pixels: NDArray[np.uint8]) -> NamedArrays:
        return {f"{name}.npy": array for name, array in model(pixels).items()}

    return ExtractionTask(extract, _load_model_outputs, side, batch_size, output)


def build_regions_and_tags(
    task: ExtractionTask, dataset: Dataset, store: FeatureStore, job: ExtractionJob
) -> None:
    """Run a detector or a tagger over a dataset whose feature store already exists.

    Args:
        task: A result of `create_region_or_tag_task`.
        dataset: The dataset that `store` was built from.
        store: Defines the images and their order.
        job: The workers and their directories.

    Raises:
        DataError: The usable images of `dataset` differ from those in `store`, or
            `extract_dataset` fails.
    """
    scratch_directory = job.scratch_directory
    extract_dataset(
        dataset, [task], job, scratch_directory, require_captions=store.caption_count > 0
    )
    if not filecmp.cmp(
        scratch_directory / SAMPLES_FILE, store.directory / SAMPLES_FILE, shallow=False
    ):
        problem = "its usable images have changed since the feature store was built"
        raise DataError(dataset.path, problem, f"Delete {store.directory} and {scratch_directory}")


def _load_model_outputs(directory: Path) -> NamedArrays:
    return {f"{name}.npy": array for name, array in load_regions_and_tags(directory).items()}


def build_bottom_up_regions(
    output_directory: Path,
    tsv_path: Path,
    store: FeatureStore,
    region_count: int,
    file_names: Mapping[ImageId, str] = {},
) -> None:
    """Convert a bottom-up attention TSV (Anderson et al., 2018) to region arrays.

    Args:
        output_directory: Receives `regions.npy` and `boxes.npy`.
        tsv_path: One line per image. Lines for images that are not in `store` are ignored.
        store: Defines the images and their order.
        region_count: The number of regions to keep per image.
        file_names: Each image's file name, by id. The TSV may use these names or their stems
            instead of the ids.

    Raises:
        DataError: A line is malformed, an image has no line, or a key is ambiguous.
    """
    pending_indices: dict[str, int] = {}
    for image_index, key in enumerate(_select_image_keys(tsv_path, store, file_names)):
        if key in pending_indices:
            problem = f"two images of the dataset map to the id {key}"
            raise DataError(tsv_path, problem, "Give each image of the dataset a unique name")
        pending_indices[key] = image_index

    def iter_rows() -> Iterator[tuple[int, NamedArrays]]:
        expected_width = None
        for line_number, line in enumerate(read_lines(tsv_path, _TSV_HINT), start=1):
            key = _normalize_id(_get_first_field(line))
            if key not in pending_indices:
                continue
            try:
                arrays = _parse_regions(line, region_count)
                width = arrays["regions"].shape[2]
                if expected_width is None:
                    expected_width = width
                if width != expected_width:
                    raise ValueError(f"expected feature width {expected_width}, got {width}")
            except ValueError as error:
                problem = f"cannot read the regions ({error})"
                raise DataError(tsv_path, problem, _TSV_HINT, f"line {line_number}") from error
            yield pending_indices.pop(key), arrays

    _write_rows(output_directory, len(store), iter_rows())
    if pending_indices:
        problem = (
            f"{len(pending_indices):,} of {len(store):,} images have no line, "
            f"such as {min(pending_indices)}"
        )
        raise DataError(tsv_path, problem, "Add their regions")


def _select_image_keys(
    tsv_path: Path, store: FeatureStore, file_names: Mapping[ImageId, str]
) -> list[str]:
    """Return the key of each image's line: all ids or all file stems, whichever the TSV uses."""
    id_keys = [_normalize_id(str(image_id)) for image_id, _ in store.iter_samples()]
    if not file_names:
        return id_keys
    names = [PurePosixPath(file_names[image_id]).name for image_id, _ in store.iter_samples()]
    stem_keys = list(map(_normalize_id, names))
    if stem_keys == id_keys:
        return id_keys
    fields = {_get_first_field(line) for line in read_lines(tsv_path, _TSV_HINT)}
    if fields.issuperset(names):
        return stem_keys
    tsv_keys = set(map(_normalize_id, fields))
    id_match_count = sum(key in tsv_keys for key in id_keys)
    stem_match_count = sum(key in tsv_keys for key in stem_keys)
    if id_match_count == stem_match_count == len(store):
        problem = "its first column matches both the images' ids and their file stems, which differ"
        raise DataError(tsv_path, problem, f"Write file names in it, such as {names[0]}")
    return stem_keys if stem_match_count > id_match_count else id_keys


def _get_first_field(line: str) -> str:
    return line[:_MAX_ID_CHARACTERS].partition("\t")[0].strip()


def _write_rows(directory: Path, image_count: int, rows: Iterable[tuple[int, NamedArrays]]) -> None:
    """Write `(image index, arrays)` pairs, in any order, to one .npy file per array name.

    This uses `seek` and `write`, because a memory map would raise SIGBUS on a full disk.
    """
    with ExitStack() as stack:
        files, header_sizes = {}, {}
        for image_index, arrays in rows:
            for name, array in arrays.items():
                if name not in files:
                    check_disk_space(directory, image_count * array.nbytes)
                    files[name] = stack.enter_context((directory / f"{name}.npy").open("wb"))
                    header = build_npy_header(array.dtype, (image_count, *array.shape[1:]))
                    header_sizes[name] = files[name].write(header)
                files[name].seek(header_sizes[name] + image_index * array.nbytes)
                files[name].write(array.tobytes())


def _normalize_id(image_id: str) -> str:
    """Convert to the TSV's id format: `00007.tar/000123`, `123.jpg` and `123` all give `123`."""
    path = PurePosixPath(image_id.strip())
    stem = path.stem if path.suffix[1:].lower() in IMAGE_EXTENSIONS else path.name
    return stem.lstrip("0") or "0"


def _parse_regions(line: str, region_count: int) -> NamedArrays:
    """Return the features and normalised boxes of a line's largest regions, padded with zeros.

    Regions are selected by area, because the file has no confidences and is not sorted.
    """
    _, width, height, box_count, *encoded_arrays = line.rstrip().split("\t")
    if len(encoded_arrays) != 2:
        raise ValueError(f"expected 6 columns, got {4 + len(encoded_arrays)}")
    # Python 3 ports of the extractor write the base64 bytes as b'...'.
    boxes, features = (
        np.frombuffer(base64.b64decode(text.removeprefix("b'")), "<f4").reshape(int(box_count), -1)
        for text in encoded_arrays
    )
    image_width, image_height = float(width), float(height)
    if boxes.shape[1] != 4 or min(image_width, image_height) <= 0:
        raise ValueError("the boxes or the image size are malformed")
    if not (np.abs(features).max() <= np.finfo(np.float16).max and np.isfinite(boxes).all()):
        raise ValueError("a value is not finite in float16")
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    selected = np.argsort(-areas, kind="stable")[:region_count]
    arrays = {
        "regions": features[selected],
        "boxes": boxes[selected] / [image_width, image_height, image_width, image_height],
    }
    padding = (0, region_count - len(selected)), (0, 0)
    return {name: np.pad(array, padding)[None].astype(np.float16) for name, array in arrays.items()}
