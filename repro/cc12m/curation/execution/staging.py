"""Stages a run's files inside the output directory, and commits them when the run succeeds."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from cc12m.curation.funnel import Funnel
from cc12m.errors import DataError
from cc12m.files import handle_disk_full, read_json, remove_path
from cc12m.output_directory import STATE_DIRECTORY_NAME, Output
from cc12m.progress import print_notice

FUNNEL_FILE = "funnel.json"
SHARD_STAGE_NAME = "shards"

_DISK_FULL_HINT = "Free some disk space and run the same command again: finished shards are kept"
_EMPTY_DIRECTORY_HINT = "Pass a new or empty directory to --out"


@dataclass(frozen=True)
class StagingArea:
    """The temporary files of an unfinished run.

    Attributes:
        root: The work directory. Its subdirectory `SHARD_STAGE_NAME` is kept after a failure.
    """

    root: Path

    @property
    def directory(self) -> Path:
        """The directory whose files are moved to the output directory on commit."""
        return self.root / "output"


@contextmanager
def stage_output(output_directory: Path, inputs: Iterable[Path] = ()) -> Iterator[StagingArea]:
    """Lock `output_directory`, yield a staging area, and commit its files on success.

    The directory must have no other files, because readers treat all of it as one corpus.

    Args:
        output_directory: A new or empty directory, or that of a run that was interrupted or kept
            no pairs.
        inputs: Paths that must not contain `output_directory`.

    Raises:
        DataError: `output_directory` is a file, is inside an input, is not empty or is locked, or
            the disk is full.
    """
    existed = output_directory.exists()
    if existed and not output_directory.is_dir():
        raise DataError(output_directory, "this is a file", _EMPTY_DIRECTORY_HINT)
    for path in inputs:
        if output_directory.resolve().is_relative_to(path.resolve()):
            problem = f"this is inside the input {path}"
            raise DataError(output_directory, problem, "Pass another directory to --out")
    if not (output_directory / STATE_DIRECTORY_NAME).exists():
        _check_empty(output_directory)  # Before the lock file is created.
    output = Output(output_directory, "curate", marker=FUNNEL_FILE)
    with (
        handle_disk_full(output_directory, _DISK_FULL_HINT),
        output.lock(blocking=False) as work_directory,
    ):
        staging = StagingArea(work_directory.absolute())
        _check_reusable(output_directory, staging)
        remove_path(staging.directory)
        staging.directory.mkdir(parents=True)
        try:
            # A full disk must be detected before the clean-up below frees space.
            with handle_disk_full(output_directory, _DISK_FULL_HINT):
                yield staging
        except BaseException:
            _clean_up_failed_run(staging, output_directory, existed)
            raise
        output.commit(staging.directory)
        remove_path(staging.root)


def _has_files(output_directory: Path) -> bool:
    return any(entry.name != STATE_DIRECTORY_NAME for entry in output_directory.glob("*"))


def _check_empty(output_directory: Path) -> None:
    if _has_files(output_directory):
        is_finished = (output_directory / FUNNEL_FILE).exists()
        state = "contains a finished run" if is_finished else "is not empty"
        raise DataError(output_directory, f"this directory {state}", _EMPTY_DIRECTORY_HINT)


def _check_reusable(output_directory: Path, staging: StagingArea) -> None:
    """Accept an empty directory, an interrupted run, or a finished run that kept no pairs."""
    funnel_path = output_directory / FUNNEL_FILE
    if funnel_path.exists():
        remove_path(staging.root)  # It remains if the process was killed after its commit.
        if read_json(funnel_path, Funnel, _EMPTY_DIRECTORY_HINT).kept == 0:
            return
    if not staging.root.exists():
        _check_empty(output_directory)


def _clean_up_failed_run(staging: StagingArea, output_directory: Path, existed: bool) -> None:
    """Keep any finished shards. If there are none, restore the state from before the run."""
    if any(staging.root.glob(f"{SHARD_STAGE_NAME}/[!.]*")):
        remove_path(staging.directory)
        print_notice(
            f"Finished shards are kept in {staging.root}. Run the same command again to resume."
        )
        return
    remove_path(staging.root)
    if not _has_files(output_directory):
        remove_path(output_directory / STATE_DIRECTORY_NAME)
    if not existed:
        with suppress(OSError):
            output_directory.rmdir()
