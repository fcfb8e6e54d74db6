"""WebDataset shards as a `Dataset`, which workers can read one shard at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from cc12m.cache.fingerprints import compute_fingerprint
from cc12m.data.dataset import Sample
from cc12m.data.formats.discovery import find_shards
from cc12m.data.formats.shards import (
    check_tar,
    find_image_extension,
    list_sample_files,
    open_shard,
    read_sample_captions,
)
from cc12m.errors import DataError
from cc12m.files import compute_digest


class WebDatasetShard:
    """The samples of one tar file or numbered directory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        files_fingerprint = compute_fingerprint(_list_shard_files(path))
        self.fingerprint = compute_digest([str(path.absolute()), files_fingerprint])

    def __iter__(self) -> Iterator[Sample]:
        return _iter_samples(self.path)

    def count_images(self) -> int:
        """Count the samples that have an image. This reads every tar header, but no image."""
        with open_shard(self.path) as samples:
            return sum(find_image_extension(files) is not None for _, files in samples)

    def __str__(self) -> str:
        return str(self.path)


class ShardedDataset:
    """A dataset of WebDataset shards.

    Args:
        location: A directory of shards, one shard, a glob, or a brace range such as
            `cc12m-{0000..2175}.tar`.
        validation: If there are both training and validation shards, select the latter.
        shards: The shards at `location`, if the caller has already listed them.

    Raises:
        DataError: There are no shards, a tar is truncated or compressed, or the largest shard
            has no sample with both an image and a caption.
    """

    def __init__(
        self, location: Path | str, validation: bool = False, shards: Sequence[Path] = ()
    ) -> None:
        self.path = Path(location)
        self.shards = list(shards) if shards else find_shards(self.path, validation)
        for shard in self.shards:
            if not shard.is_dir():
                check_tar(shard)
        self.fingerprint = compute_fingerprint(
            file for shard in self.shards for file in _list_shard_files(shard)
        )
        self.sample_count = self._estimate_sample_count()

    def __iter__(self) -> Iterator[Sample]:
        for shard in self.shards:
            yield from _iter_samples(shard)

    def _estimate_sample_count(self) -> int:
        """Validate the largest shard, and extrapolate its sample count by size in bytes."""
        byte_counts = {
            shard: sum(f.stat().st_size for f in _list_shard_files(shard)) for shard in self.shards
        }
        largest = max(self.shards, key=lambda shard: byte_counts[shard])
        with open_shard(largest) as samples:
            is_usable = [
                find_image_extension(files) is not None and any(read_sample_captions(files))
                for _, files in samples
            ]
        if not any(is_usable):
            hint = "Each sample needs KEY.jpg and KEY.txt; run img2dataset with --caption_col"
            raise DataError(largest, "no sample has both an image and a caption", hint)
        return round(len(is_usable) * sum(byte_counts.values()) / byte_counts[largest])


def _iter_samples(shard: Path) -> Iterator[Sample]:
    with open_shard(shard) as samples:
        for key, files in samples:
            image = files[extension]() if (extension := find_image_extension(files)) else None
            # Keys may repeat across shards, so the id includes the shard's name.
            yield Sample(f"{shard.name}/{key}", image, read_sample_captions(files))


def _list_shard_files(shard: Path) -> list[Path]:
    return [shard / name for name in list_sample_files(shard)] if shard.is_dir() else [shard]
