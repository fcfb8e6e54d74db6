"""Runs vision models over a dataset shard by shard, and concatenates the outputs.

Each shard's output is cached under the shard's own fingerprint. It therefore survives a killed run,
and the replacement of another shard. It is deleted as soon as it has been merged, so the disk never
stores the result twice.
"""

import itertools
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from cc12m.data.dataset import Dataset
from cc12m.errors import DataError
from cc12m.features.array_files import build_npy_header
from cc12m.features.image_index import DIGEST_BYTES, write_image_index
from cc12m.features.shard_extraction import (
    DIGESTS_FILE,
    SAMPLES_FILE,
    SHARED_CACHE_HINT,
    SKIPPED_FILE,
    ExtractionSummary,
    ExtractionTask,
    ProgressCounter,
    Shard,
    ShardExtractor,
    iter_shards,
    read_summary,
    validate_shard_output,
)
from cc12m.files import remove_path, remove_temporary_files, sync_file, write_json
from cc12m.progress import print_notice, track_progress
from cc12m.workers import Workers

# Our choices. A smaller dataset is processed in less time than workers need to load their models.
_MIN_SAMPLES_FOR_WORKERS = 50_000
_CORES_PER_CPU_WORKER = 4
_CORES_PER_GPU_WORKER = 8

_COPY_BUFFER_BYTES = 1 << 20


@dataclass(frozen=True)
class ExtractionJob:
    """Where an extraction runs.

    Both directories persist across interruptions. Only one job may use them at a time.

    Attributes:
        label: The description of the progress bar.
        scratch_directory: Stores the progress of the merge, and the samples' digests.
        shards_directory: Stores per-shard outputs. It must not depend on the dataset's
            fingerprint, so that the outputs of unchanged shards are reused.
        workers: Runs the shards.
        gpu_count: The number of local GPUs, or 0 to run on CPUs.
    """

    label: str
    scratch_directory: Path
    shards_directory: Path
    workers: Workers = field(default_factory=Workers)
    gpu_count: int = 0


def extract_dataset(
    dataset: Dataset,
    tasks: Sequence[ExtractionTask],
    job: ExtractionJob,
    sample_list_directory: Path,
    require_captions: bool,
) -> ExtractionSummary:
    """Run `tasks` on every usable sample of `dataset`, in one pass. An interrupted call resumes.

    Args:
        dataset: The samples to process.
        tasks: The computations to run on each image, with their output directories.
        job: The workers and their directories, which must be specific to `tasks`.
        sample_list_directory: Receives the lists of kept and skipped samples.
        require_captions: Whether to skip images without a caption. False only for a test set.

    Returns:
        The summary of all shards.

    Raises:
        DataError: A shard is corrupt, no sample is usable, or there is not enough disk space.
    """

    def get_output_path(name: str, summary: ExtractionSummary) -> Path:
        if name in (SAMPLES_FILE, SKIPPED_FILE):
            return sample_list_directory / name
        if name == DIGESTS_FILE:
            return job.scratch_directory / name
        return tasks[summary.task_indices.get(name, 0)].output.directory / name

    progress_path = job.scratch_directory / "joined.json"
    merged = read_summary(progress_path) if progress_path.exists() else ExtractionSummary()
    for name, size in merged.sizes.items():
        path = get_output_path(name, merged)
        if _get_file_size(path) < len(_build_header(name, merged)) + size:
            print_notice(f"{path} is truncated or missing, so the merged shards are recomputed.")
            merged = ExtractionSummary()
            remove_path(progress_path)
            break
    remove_temporary_files(job.shards_directory)
    unmerged_shards = _extract_shards(dataset, tasks, job, merged, require_captions)
    total = sum((summary for _, summary in unmerged_shards), merged)
    if total.images == 0:
        remove_path(job.shards_directory)
        counts = ", ".join(f"{reason}: {count:,}" for reason, count in total.skipped.items())
        raise DataError(dataset.path, f"no sample is usable ({counts})", "Download it again")
    for shard_directory, summary in unmerged_shards:
        for name in (SAMPLES_FILE, SKIPPED_FILE, DIGESTS_FILE, *total.rows):
            _append_file(
                destination=get_output_path(name, total),
                header=_build_header(name, total),
                merged_size=merged.sizes.get(name, 0),
                source=shard_directory / name,
                source_size=summary.sizes.get(name, 0),
            )
        merged += summary
        write_json(progress_path, merged)
        sync_file(progress_path)
        remove_path(shard_directory)
    remove_path(job.shards_directory)
    for task in tasks:
        image_digests = (digests[:DIGEST_BYTES] for digests in iter_sample_digests(job))
        write_image_index(task.output.directory / task.output.index_name, image_digests)
    return merged


def iter_sample_digests(job: ExtractionJob) -> Iterator[bytes]:
    """Yield the image digest followed by the captions digest, for each sample that `job` kept."""
    with (job.scratch_directory / DIGESTS_FILE).open("rb") as file:
        while digests := file.read(2 * DIGEST_BYTES):
            yield digests


def check_disk_space(directory: Path, required_bytes: int) -> None:
    """Raise `DataError` unless the disk of the cache stage `directory` has `required_bytes`."""
    free_bytes = shutil.disk_usage(directory).free
    if required_bytes > free_bytes:
        problem = (
            f"the features need {required_bytes / 1e9:,.1f} GB more, "
            f"and {free_bytes / 1e9:,.1f} GB is free"
        )
        cache_root = directory.parent.parent
        raise DataError(
            cache_root, problem, "Free disk space, or choose a larger disk with --cache"
        )


def _get_file_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _build_header(file_name: str, summary: ExtractionSummary) -> bytes:
    if not file_name.endswith(".npy"):
        return b""
    dtype, row_shape = summary.rows[file_name]
    return build_npy_header(dtype, (summary.images, *row_shape))


def _append_file(
    destination: Path, header: bytes, merged_size: int, source: Path, source_size: int
) -> None:
    """Rewrite the header of `destination`, and copy `source` after its `merged_size` data bytes.

    Any later bytes are left over from an interrupted call, and are overwritten.
    """
    offset = len(header) + merged_size
    if merged_size > 0:  # Seeking past the end of a truncated file would fill the gap with zeros.
        _check_file_size(destination, offset)
    _check_file_size(source, source_size)
    destination.touch()
    with destination.open("r+b") as file:
        file.write(header)
        file.seek(offset)
        file.truncate()
        if source_size > 0:
            with source.open("rb") as source_file:
                shutil.copyfileobj(source_file, file, _COPY_BUFFER_BYTES)
        file.flush()
        os.fsync(file.fileno())


def _check_file_size(path: Path, min_size: int) -> None:
    if _get_file_size(path) < min_size:
        raise DataError(path, "this file is truncated or missing", "Run the command again")


def _extract_shards(
    dataset: Dataset,
    tasks: Sequence[ExtractionTask],
    job: ExtractionJob,
    merged: ExtractionSummary,
    require_captions: bool,
) -> list[tuple[Path, ExtractionSummary]]:
    """Process the shards after those in `merged`, and return each one's directory and summary.

    A corrupt shard does not stop the others. Its error is raised after they have finished.
    """
    shard_directories: list[Path] = []
    errors: list[DataError] = []
    # Looking up a missing name would make an NFS client cache its absence, before a worker on
    # another node creates it.
    existing_directories = set(job.shards_directory.iterdir())

    with track_progress(job.label, dataset.sample_count, quiet_if_fast=True) as advance:
        progress = ProgressCounter(advance)
        finished_sample_count = merged.samples
        progress.add(finished_sample_count)

        def iter_unfinished_shards() -> Iterator[Shard]:
            nonlocal finished_sample_count
            for shard in itertools.islice(iter_shards(dataset), merged.shards, None):
                directory = job.shards_directory / shard.fingerprint
                shard_directories.append(directory)
                if directory in existing_directories and (
                    summary := validate_shard_output(directory)
                ):
                    finished_sample_count += summary.samples
                    progress.add(summary.samples)
                else:
                    yield shard

        results = job.workers.map(
            ShardExtractor(tasks, require_captions, job.shards_directory, progress),
            iter_unfinished_shards(),
            cores_per_worker=_CORES_PER_GPU_WORKER if job.gpu_count else _CORES_PER_CPU_WORKER,
            gpu_count=job.gpu_count,
            prefer_in_process=dataset.sample_count < _MIN_SAMPLES_FOR_WORKERS,
        )
        is_disk_space_checked = False
        with closing(results):
            for result in results:
                if isinstance(result, DataError):
                    print_notice(f"{result} Continuing with the other shards.")
                    errors.append(result)
                    continue
                finished_sample_count += result.samples
                # An in-process extractor has already counted the usable samples. A worker has not.
                progress.add(finished_sample_count - progress.count)
                if result.images > 0 and not is_disk_space_checked:
                    is_disk_space_checked = True
                    image_bytes = sum(result.sizes[name] for name in result.rows) // result.images
                    written_bytes = sum(merged.sizes.values()) + _sum_shard_output_bytes(job)
                    required_bytes = dataset.sample_count * image_bytes - written_bytes
                    check_disk_space(job.shards_directory, required_bytes)
    if errors:
        finished_count = len(shard_directories) - len(errors)
        print_notice(f"{job.label}: {finished_count:,} shards are finished, and stay in the cache.")
        raise errors[0]
    outputs = []
    for directory in shard_directories:
        summary = validate_shard_output(directory)
        if summary is None:
            raise DataError(directory, "a worker's output is missing", SHARED_CACHE_HINT)
        outputs.append((directory, summary))
    return outputs


def _sum_shard_output_bytes(job: ExtractionJob) -> int:
    """Sum the sizes of finished outputs. Temporary directories start with a dot."""
    return sum(file.stat().st_size for file in job.shards_directory.glob("[!.]*/*"))
