"""Opens CC3M and CC12M, as WebDataset shards or as any of img2dataset's image outputs."""

from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq

from cc12m.data.corpus import open_corpus
from cc12m.data.dataset import Dataset
from cc12m.data.formats.discovery import (
    expand_pattern,
    find_shards,
    is_validation_shard,
    list_shards,
)
from cc12m.data.sharded_dataset import ShardedDataset
from cc12m.errors import DataError

_PARQUET_HINT = "Put img2dataset's output there"


def open_training_split(location: Path) -> Dataset:
    """Open the training shards at `location`: a directory, a file, a glob or a brace range.

    Raises:
        DataError: The shards are missing or malformed, or validation shards would be read.
    """
    parquet_shards = find_parquet_shards(location)
    if parquet_shards:
        _check_training_shards(location, parquet_shards)
        return open_corpus(location)
    dataset = ShardedDataset(location)
    _check_training_shards(location, dataset.shards)
    return dataset


def open_validation_split(location: Path) -> Dataset:
    """Open the `*-validation-*` shards at `location`, or all shards if none has such a name.

    Raises:
        DataError: The shards are missing or malformed.
    """
    if find_parquet_shards(location):
        return open_corpus(location)
    return ShardedDataset(location, validation=True)


def has_validation_shards(location: Path) -> bool:
    """Return whether `location` has `*-validation-*` shards, as CC3M on Hugging Face does."""
    try:
        return any(map(is_validation_shard, find_shards(location, validation=True)))
    except DataError:
        return False


def is_same_corpus(first_location: Path, second_location: Path) -> bool:
    """Return whether two locations start with the same shard. It is False if one has no shards."""
    try:
        return _find_first_shard(first_location).samefile(_find_first_shard(second_location))
    except DataError:
        return False


def find_parquet_shards(location: Path) -> list[Path]:
    """Return the Parquet files at `location`, unless they are the metadata of other shards.

    Raises:
        DataError: `location` is a Parquet pattern that matches nothing.
    """
    if not location.is_dir():
        return expand_pattern(location, _PARQUET_HINT) if location.suffix == ".parquet" else []
    if list_shards(location):
        return []
    return sorted(location.glob("[!.]*.parquet"))


def count_parquet_images(path: Path) -> int:
    """Count the rows of a Parquet shard, except those that img2dataset failed to download."""
    with pq.ParquetFile(path) as file:
        if "status" not in file.schema_arrow.names:
            return int(file.metadata.num_rows)
        table = file.read(columns=["status"])
    return len(table.filter(pc.field("status") == "success"))


def _find_first_shard(location: Path) -> Path:
    if parquet_shards := find_parquet_shards(location):
        return parquet_shards[0]
    return find_shards(location)[0]


def _check_training_shards(location: Path, shards: list[Path]) -> None:
    if any(map(is_validation_shard, shards)):
        hint = "Give a directory or a pattern of training shards"
        raise DataError(location, "this would train on validation shards", hint)
