"""Opens the images and captions of a retrieval evaluation, detecting the dataset's format."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cc12m.data.captioned_images import CaptionedImageDataset
from cc12m.data.column_names import NO_COLUMNS, ColumnNames
from cc12m.data.corpus import check_not_url_list, get_columns, open_corpus
from cc12m.data.dataset import Dataset, ImageId, Sample
from cc12m.data.datasets.flickr import Flickr8k, Flickr30k, Split
from cc12m.data.formats.caption_files import ReferenceSet, list_reference_sets
from cc12m.data.formats.discovery import discover_inputs
from cc12m.data.table import InputTable
from cc12m.errors import DataError

_FLICKR8K_FILES = {"flickr8k.token.txt", "flickr_8k.testimages.txt"}
_FLICKR30K_FILES = {"dataset_flickr30k.json", "results_20130124.token", "flickr30k_images"}
_KARPATHY_NAMES = {"dataset_flickr30k.json": "Flickr30K (Karpathy)"}
_WHOLE_DATASET = "whole"


@dataclass(frozen=True)
class RetrievalSet:
    """The images and captions that are ranked against each other."""

    name: str
    split: str
    """The split's name, or `whole` for a dataset without splits."""
    path: Path
    sample_count: int
    """Exact, except for shards and Parquet files, where it is an estimate."""
    samples: Callable[[], Iterator[Sample]]
    """Returns a new iterator on each call."""
    file_names: Mapping[ImageId, str] = field(default_factory=dict)
    uncaptioned_count: int = 0
    """The number of images that the file lists without a caption. They are not in `samples`."""
    columns: ColumnNames = NO_COLUMNS
    """The columns that were read."""
    caption_order: Sequence[ImageId] = ()
    """The image id of each caption in the order of a captions file. Empty for other datasets."""
    listed_ids: Sequence[ImageId] = ()
    """The ids in a COCO file's `images`, in order."""


def open_retrieval_set(
    path: Path,
    *,
    images: Path | None = None,
    split: Split | None = None,
    require_images: bool = True,
    columns: ColumnNames = NO_COLUMNS,
) -> RetrievalSet:
    """Open a dataset for retrieval evaluation.

    Args:
        path: A Flickr8k or Flickr30K directory, a captions file, or any corpus that
            `open_corpus` accepts.
        images: The image directory of a captions file. Defaults to the file's own directory.
        split: The split to use, for a dataset that has splits. Defaults to `test`.
        require_images: If False and `images` is None, a captions file's images are not located,
            and every sample's `image` is None.
        columns: The columns to read from a table. The others are detected.

    Raises:
        DataError: The dataset is missing or malformed, does not have `split`, or is not a
            captions file although `images` is given.
    """
    if path.is_dir() and not images and (flickr := _try_open_flickr(path, split or "test")):
        return flickr
    inputs = discover_inputs(path)
    name = path.resolve().name if path.is_dir() else path.stem
    table = InputTable(inputs[0], columns, "reference")
    has_embedded_images = "image" in table.image_columns and require_images and not images
    if len(inputs) > 1 or has_embedded_images or not table.reader.is_table:
        if images:
            hint = "Omit --images, or use it with a captions file"
            raise DataError(path, "this is not a file of captions", hint)
        if split:
            raise _make_no_splits_error(path)
        return _wrap_dataset(name, _WHOLE_DATASET, open_corpus(path, columns))
    allow_row_numbers = "image" in table.image_columns and not images
    reference_sets = list_reference_sets([table], allow_row_numbers)
    references, split_name = _select_split(path, reference_sets, split)
    if references.split:
        name = _KARPATHY_NAMES.get(table.path.name.lower(), table.path.stem)

    def iter_samples_without_images() -> Iterator[Sample]:
        for image_id, captions in references.captions.items():
            yield Sample(image_id, None, tuple(captions))

    sample_count, samples = len(references.captions), iter_samples_without_images
    if require_images or images:
        check_not_url_list(path, references)
        dataset = CaptionedImageDataset(table.path, references, images or table.path.parent)
        sample_count, samples = dataset.sample_count, dataset.__iter__
    return RetrievalSet(
        name=name,
        split=split_name,
        path=table.path,
        sample_count=sample_count,
        samples=samples,
        file_names=references.file_names,
        uncaptioned_count=references.uncaptioned_count,
        columns=references.columns,
        caption_order=references.caption_order,
        listed_ids=references.listed_ids,
    )


def _try_open_flickr(directory: Path, split: Split) -> RetrievalSet | None:
    """Return None if `directory` contains neither Flickr8k nor Flickr30K."""
    patterns = ("*", "*/*", "*/*/*")
    names = {entry.name.lower() for pattern in patterns for entry in directory.glob(pattern)}
    if names & _FLICKR8K_FILES:
        flickr = Flickr8k(directory)
        sample_count = sum(1 for _ in flickr.iter_samples(split))
        return RetrievalSet(
            "Flickr8k", split, directory, sample_count, lambda: flickr.iter_samples(split)
        )
    if names & _FLICKR30K_FILES or ("flickr30k" in directory.name.lower() and "test.txt" in names):
        flickr30k = Flickr30k(directory)
        return _wrap_dataset(flickr30k.name, split, flickr30k.open_split(split))
    return None


def _wrap_dataset(name: str, split: str, dataset: Dataset) -> RetrievalSet:
    columns, count = get_columns(dataset), dataset.sample_count
    return RetrievalSet(name, split, dataset.path, count, dataset.__iter__, columns=columns)


def _select_split(
    path: Path, reference_sets: list[ReferenceSet], split: Split | None
) -> tuple[ReferenceSet, str]:
    """Return the references of `split`, or of the default split, and that split's name."""
    by_split: dict[str, ReferenceSet] = {}
    for references in reference_sets:
        if references.split:
            name = "dev" if references.split == "val" else references.split
            by_split.setdefault(name, references)
    if not by_split:
        if split:
            raise _make_no_splits_error(path)
        return reference_sets[0], _WHOLE_DATASET
    default_split = next(iter(by_split)) if len(by_split) == 1 else "test"
    split_name = split or default_split
    if split_name not in by_split:
        hint = f"Choose {' or '.join(by_split)} with --split"
        raise DataError(path, f"there is no {split_name} split", hint)
    return by_split[split_name], split_name


def _make_no_splits_error(path: Path) -> DataError:
    return DataError(path, "this dataset has no splits", "Omit --split to use the whole dataset")
