"""The base class of cached stages that all ranks build together."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from cc12m.cache import Cache
from cc12m.errors import DataError
from cc12m.files import refresh_lookups, sync_file, write_bytes
from cc12m.models.ranks import Ranks
from cc12m.progress import track_progress

_SHARED_CACHE_HINT = (
    "Give all ranks the same data and settings, and a --cache on a shared file system"
)


class StageKey(NamedTuple):
    """Determines a stage's cache directory. Raise `version` when the stage's output changes."""

    name: str
    version: int
    inputs: object


@dataclass(frozen=True, eq=False)
class DistributedStage(ABC):
    """A cached computation. It is small and picklable, so any worker process can run it.

    Stages with the same cache directory are equal, so rows and tables share them.

    Attributes:
        label: The stage's name in progress output and in `cc12m cache`.
        cache: Stores the output. All ranks must see the same cache directory.
        ranks: The processes that build the stage.
        dependency: The stage that must have run before this one.
    """

    label: str
    cache: Cache
    ranks: Ranks
    dependency: "DistributedStage | None"

    @property
    @abstractmethod
    def key(self) -> StageKey:
        """Everything that determines the stage's output."""

    @abstractmethod
    def build(self, output_directory: Path, scratch_directory: Path) -> None:
        """Compute the output. It runs on every rank, and only the main process writes the result.

        After an interruption, both directories are as the previous attempt left them.
        """

    @cached_property
    def directory(self) -> Path:
        """The cache directory of the finished stage. It exists once the stage has run."""
        return self.cache.get_stage_directory(*self.key)

    def run(self) -> None:
        """Build the stage unless it is cached. Every rank must call this.

        Raises:
            DataError: The ranks have different settings or data, or do not share the cache.
        """
        ranks = self.ranks
        if len(set(ranks.all_gather_object(self.directory))) > 1:
            problem = "the ranks disagree on this stage's cache directory"
            raise DataError(self.directory, problem, _SHARED_CACHE_HINT)

        def build_collectively(output_directory: Path, scratch_directory: Path) -> None:
            if ranks.is_main_process:
                ranks.broadcast_object((output_directory, scratch_directory))
            refresh_lookups(output_directory)
            if not all(ranks.all_gather_object(output_directory.is_dir())):
                problem = "this directory is not visible to every rank"
                raise DataError(output_directory, problem, _SHARED_CACHE_HINT)
            self.build(output_directory, scratch_directory)
            ranks.barrier()

        # The main process holds the cache lock. It broadcasts the working directories if the stage
        # is not cached, and then None once the stage is complete.
        if ranks.is_main_process:
            self.cache.build_resumable_stage(*self.key, build_collectively, self.label)
        no_directories: tuple[Path, Path] | None = None
        while directories := ranks.broadcast_object(no_directories):
            build_collectively(*directories)
        refresh_lookups(self.directory)

    def compute_batches(
        self,
        compute_batch: Callable[[slice], bytes],
        item_count: int,
        batch_size: int,
        scratch_directory: Path,
        label: str,
    ) -> list[bytes]:
        """Distribute batches over the ranks, saving each result so that the work can resume.

        Args:
            compute_batch: Returns the serialised result for a slice of the items.
            item_count: The total number of items.
            batch_size: The number of items in each slice.
            scratch_directory: Stores one file per finished batch. Those batches are skipped. It is
                created if it does not exist.
            label: The progress bar's label.

        Returns:
            The results of all batches in order on the main process, and `[]` on other ranks.
        """
        ranks = self.ranks
        batch_paths = {
            start: scratch_directory / f"{start}+{batch_size}"
            for start in range(0, item_count, batch_size)
        }
        if ranks.is_main_process:
            scratch_directory.mkdir(exist_ok=True)
        ranks.barrier()
        refresh_lookups(scratch_directory)
        # Looking up a missing name would make an NFS client cache its absence, before a rank on
        # another node creates it.
        finished_paths = set(scratch_directory.iterdir())
        pending_starts = ranks.broadcast_object(
            [start for start, path in batch_paths.items() if path not in finished_paths]
        )
        local_starts = pending_starts[ranks.rank :: ranks.world_size]
        with track_progress(
            label, len(local_starts), enabled=ranks.is_main_process, quiet_if_fast=True
        ) as advance:
            for start in local_starts:
                write_bytes(batch_paths[start], compute_batch(slice(start, start + batch_size)))
                sync_file(batch_paths[start])
                advance(1)
        ranks.barrier()
        if not ranks.is_main_process:
            return []
        return [path.read_bytes() for path in batch_paths.values()]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DistributedStage) and self.directory == other.directory

    def __hash__(self) -> int:
        return hash(self.directory)

    def __str__(self) -> str:
        return self.label
