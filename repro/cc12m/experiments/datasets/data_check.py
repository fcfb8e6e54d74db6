"""The data check: which datasets the paper's tables need, and which a data directory has."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from cc12m.cache import Cache
from cc12m.data.captioned_images import CaptionedImageDataset
from cc12m.data.datasets import downloads
from cc12m.data.datasets.coco import CocoDataset, NocapsDataset, NocapsTestDataset
from cc12m.data.datasets.conceptual import count_parquet_images, find_parquet_shards
from cc12m.data.datasets.flickr import FLICKR30K_TRAIN_IMAGE_COUNTS
from cc12m.data.datasets.layout import DataLayout
from cc12m.data.datasets.paths import PATHS_FILE_NAME, load_layout
from cc12m.data.sharded_dataset import ShardedDataset, WebDatasetShard
from cc12m.errors import DataError
from cc12m.experiments.datasets import labels
from cc12m.experiments.datasets.catalog import DataCatalog
from cc12m.experiments.scales import PAPER
from cc12m.experiments.tables import TABLES
from cc12m.progress import track_progress
from cc12m.results.blocks import Block, Heading, TableBlock
from cc12m.workers import Workers


class DatasetRequirement(NamedTuple):
    """The files of one dataset, and the tables that need it.

    Attributes:
        parts: The `DataLayout` keys of its files. The images are the last part.
        tables: The tables that cannot run without it. Empty if it is optional.
    """

    parts: Sequence[str]
    tables: Sequence[str]


REQUIREMENTS = {
    "cc3m": DatasetRequirement(["cc3m"], list(TABLES)),
    "cc12m": DatasetRequirement(["cc12m"], list(TABLES)),
    "coco": DatasetRequirement(["coco_train_captions", "coco_train_images"], ["nocaps", "coco"]),
    "nocaps": DatasetRequirement(["nocaps_val_captions", "nocaps_val_images"], ["nocaps", "coco"]),
    "nocaps_test": DatasetRequirement(["nocaps_test_info", "nocaps_test_images"], []),
    "coco_val": DatasetRequirement(["coco_val_captions", "coco_val_images"], ["coco"]),
    "cc3m_dev": DatasetRequirement(["cc3m_dev"], ["cc3m"]),
    "locnar_coco_train": DatasetRequirement(["locnar/coco_train", "coco_train_images"], ["locnar"]),
    "locnar_coco_val": DatasetRequirement(["locnar/coco_val", "coco_val_images"], ["locnar"]),
    "locnar_open_images": DatasetRequirement(
        ["locnar/open_images_validation", "open_images"], ["locnar"]
    ),
    "flickr30k_train": DatasetRequirement(["flickr30k"], ["flickr30k"]),
    "flickr30k_test": DatasetRequirement(["flickr30k"], ["flickr30k"]),
    "locnar_flickr30k_train": DatasetRequirement(
        ["locnar/flickr30k_train", "flickr30k"], ["flickr30k"]
    ),
    "locnar_flickr30k_test": DatasetRequirement(
        ["locnar/flickr30k_test", "flickr30k"], ["flickr30k"]
    ),
}
"""Keyed by the dataset's attribute name in `DataCatalog`."""

# With fewer shards than this, starting worker processes takes longer than scanning the shards.
_MIN_SHARDS_FOR_WORKERS = 8
_PATTERN_CHARACTERS = frozenset("*?[{")


@dataclass
class DatasetStatus:
    """The result of opening one dataset with the reader that the tables use.

    Attributes:
        key: The dataset's key in `REQUIREMENTS`.
        name: The dataset's display name. Once Flickr30K is open, it includes the split's author.
        expected_image_count: The published count, or else the count in its annotation file.
        image_count: The number of images on disk, or None if the dataset cannot be opened.
        is_estimate: Whether `image_count` was estimated from the shards' file sizes.
        errors: The reader's error messages.
        missing_parts: The `DataLayout` keys of the parts to download.
    """

    key: str
    name: str
    expected_image_count: int | None
    image_count: int | None = None
    is_estimate: bool = False
    errors: list[str] = field(default_factory=list)
    missing_parts: list[str] = field(default_factory=list)

    @property
    def state(self) -> Literal["invalid", "missing", "ready"]:
        """Whether a table can use the dataset. An incomplete dataset can be "ready"."""
        if self.errors:
            return "invalid"
        return "missing" if self.image_count is None else "ready"

    def format_row(self) -> list[str]:
        """Format the dataset's row in the report's summary table."""
        tables = REQUIREMENTS[self.key].tables
        if not tables:
            required_by = "optional"
        elif len(tables) == len(TABLES):
            required_by = "all"
        else:
            required_by = ", ".join(tables)
        actual = expected = coverage = ""
        if self.expected_image_count:
            expected = f"{self.expected_image_count:,}"
        if self.image_count is not None:
            actual = f"about {self.image_count:,}" if self.is_estimate else f"{self.image_count:,}"
            if self.expected_image_count:
                # Rounded down, so that an incomplete dataset never shows 100%.
                coverage = f"{1000 * self.image_count // self.expected_image_count / 10}%"
        return [self.name, required_by, self.state, actual, expected, coverage]


@dataclass(frozen=True)
class DataCheckReport:
    """The status of every dataset in `layout`, and whether the requested `tables` can run."""

    layout: DataLayout
    statuses: Sequence[DatasetStatus]
    tables: Sequence[str]

    @property
    def is_ready(self) -> bool:
        """Whether all of `tables` can run."""
        return not any(self.find_blocking_datasets(table) for table in self.tables)

    def find_blocking_datasets(self, table: str) -> list[DatasetStatus]:
        """Return the missing or invalid datasets that prevent `table` from running."""
        required_keys = {key for key in REQUIREMENTS if table in REQUIREMENTS[key].tables}
        # If COCO is on disk, every table opens it to train the vocabulary.
        if all(path.exists() for path in self.layout.coco):
            required_keys.add("coco")
        return [
            status
            for status in self.statuses
            if status.key in required_keys and status.state != "ready"
        ]

    def build_blocks(self) -> list[Block]:
        """Build the report: a summary, each table's state, the errors and the download commands."""
        header = ["Dataset", "Tables", "State", "Images", "Expected", "Coverage"]
        rows = [status.format_row() for status in self.statuses]
        numeric_columns = range(3, 6)
        blocks: list[Block] = [TableBlock(header, rows, numeric_columns)]
        if any(status.is_estimate for status in self.statuses):
            blocks.append(
                "Only the start and end of each shard were checked. "
                "--thorough scans every shard and counts exactly."
            )
        blocks.append(Heading("Tables"))
        for table in self.tables:
            names = ", ".join(status.name for status in self.find_blocking_datasets(table))
            blocks.append(f"{table}: needs {names}" if names else f"{table}: ready")
        if errors := dict.fromkeys(error for status in self.statuses for error in status.errors):
            blocks += [Heading("Errors"), *errors]
        return blocks + self._build_download_blocks()

    def _build_download_blocks(self) -> list[Block]:
        missing_parts = dict.fromkeys(
            part
            for status in self.statuses
            if self._is_used(status.key)
            for part in status.missing_parts
        )
        if not missing_parts:
            return []
        paths_file = self.layout.root / PATHS_FILE_NAME
        blocks: list[Block] = [
            Heading("Download commands"),
            f'# To use an existing copy instead, add KEY = "PATH" to {paths_file}',
        ]
        for part in missing_parts:
            paths_key = part.partition("/")[0]
            blocks += [f"\n# {paths_key}", downloads.build_download_command(self.layout, part)]
        return blocks

    def _is_used(self, key: str) -> bool:
        if key == "nocaps_test":
            return "nocaps" in self.tables
        return any(table in self.tables for table in REQUIREMENTS[key].tables)


def check_data(
    data_directory: Path,
    tables: Sequence[str] = tuple(TABLES),
    *,
    thorough: bool = False,
    cache: Cache | None = None,
    workers: Workers | None = None,
) -> DataCheckReport:
    """Open each of the paper's datasets as a run would, and report its status.

    Args:
        data_directory: The `paper` scale's data directory. It does not have to exist.
        tables: The names of the tables whose readiness is reported.
        thorough: Also read every tar header of every shard, to count exactly and find corruption.
        cache: Stores the parsed narratives. Defaults to the user's cache directory.
        workers: The workers that scan shards if `thorough` is set.

    Raises:
        DataError: `data_directory` is a file, or its paths.toml is invalid. An error in a dataset
            goes into the report instead.
    """
    if data_directory.exists() and not data_directory.is_dir():
        hint = f"Give the directory that contains the datasets or {PATHS_FILE_NAME}"
        raise DataError(data_directory, "not a directory", hint)
    layout = load_layout(data_directory)
    workers = workers or Workers()
    workers.check_connection()
    catalog = DataCatalog(
        PAPER, layout, "test", labels.PAPER_LABELS, labels.PAPER_CAVEAT, cache or Cache()
    )
    statuses = [_check_dataset(key, catalog, layout, thorough, workers) for key in REQUIREMENTS]
    return DataCheckReport(layout, statuses, tables)


def _check_dataset(
    key: str, catalog: DataCatalog, layout: DataLayout, thorough: bool, workers: Workers
) -> DatasetStatus:
    status = DatasetStatus(
        key, labels.PAPER_LABELS[key].name, labels.PUBLISHED_IMAGE_COUNTS.get(key)
    )
    parts = REQUIREMENTS[key].parts
    missing_parts = [part for part in parts if not downloads.is_downloaded(layout, part)]
    try:
        source = getattr(catalog, key)
    except (DataError, OSError) as error:
        is_sharded = key in downloads.SHARDED_KEYS
        # A glob or range of shards never exists as a path, so its absence means nothing.
        is_pattern = is_sharded and not _PATTERN_CHARACTERS.isdisjoint(str(layout[key]))
        if missing_parts and not is_pattern:
            status.missing_parts = missing_parts
            return status
        status.errors = [str(error)]
        # Suggest downloading the invalid part again, except for shards: a second copy in the same
        # directory would be counted twice.
        if not is_sharded:
            status.missing_parts = [
                part
                for part in parts
                if str(error).startswith(str(downloads.get_part_path(layout, part)))
            ]
        return status

    if source is None:  # An optional dataset that is not on disk.
        status.missing_parts = missing_parts
        return status
    status.name = source.name
    if key == "flickr30k_train":
        status.expected_image_count = FLICKR30K_TRAIN_IMAGE_COUNTS[source.split_author]
    dataset = source.dataset
    if isinstance(dataset, CocoDataset | NocapsDataset | NocapsTestDataset | CaptionedImageDataset):
        status.image_count = dataset.available_image_count
        if status.expected_image_count is None:
            status.expected_image_count = dataset.sample_count
        if dataset.available_image_count < dataset.sample_count:
            status.missing_parts = [parts[-1]]
    elif not isinstance(dataset, ShardedDataset):
        status.image_count = sum(map(count_parquet_images, find_parquet_shards(dataset.path)))
    elif thorough:
        status.image_count, status.errors = _scan_shards(dataset.shards, status.name, workers)
    else:
        status.image_count = dataset.sample_count
        status.is_estimate = len(dataset.shards) > 1
    return status


def _scan_shards(
    shard_paths: Sequence[Path], dataset_name: str, workers: Workers
) -> tuple[int, list[str]]:
    """Return the number of images in the valid shards, and an error message for each other one."""
    image_count, errors = 0, []
    results = workers.map(
        _scan_shard, shard_paths, prefer_in_process=len(shard_paths) < _MIN_SHARDS_FOR_WORKERS
    )
    with track_progress(f"Scanning the shards of {dataset_name}", len(shard_paths)) as advance:
        for result in results:
            advance(1)
            if isinstance(result, str):
                errors.append(result)
            else:
                image_count += result
    return image_count, errors


def _scan_shard(path: Path) -> int | str:
    """Return the shard's image count, or the error message if it is corrupt."""
    try:
        return WebDatasetShard(path).count_images()
    except DataError as error:
        return str(error)
