"""Runs vision models on one shard of a dataset, and writes the outputs atomically."""

import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from cc12m.data.chunking import iter_chunks
from cc12m.data.dataset import Dataset, Sample, normalize_caption
from cc12m.data.formats.shards import CorruptShardError
from cc12m.data.images import CorruptImageError, load_pixels, name_sample_on_error
from cc12m.data.sharded_dataset import ShardedDataset, WebDatasetShard
from cc12m.errors import DataError
from cc12m.features.image_index import CachedOutputs, NamedArrays, compute_content_digest
from cc12m.features.prefetch import prefetch_map, prefetch_one
from cc12m.files import (
    atomic_path,
    compute_digest,
    read_json,
    refresh_lookups,
    remove_path,
    write_json,
)

SAMPLES_FILE = "samples.jsonl"
SKIPPED_FILE = "skipped.jsonl"
DIGESTS_FILE = "digests.bin"
"""For each usable sample, the digest of its image and then that of its captions."""
SHARED_CACHE_HINT = "Set --cache to a directory that every worker mounts"

_SUMMARY_FILE = "shard.json"
_MAX_CHUNK_SAMPLES = 1000  # Our choice: about as many as in a small shard.
_MAX_BATCH_IMAGES = 10_000  # Bounds the memory of a batch whose images are nearly all cached.


@dataclass(frozen=True)
class ImageChunk:
    """Consecutive samples of an unsharded dataset. They are sent to a worker with their images."""

    name: str
    fingerprint: str
    samples: list[Sample]

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.samples)

    def __str__(self) -> str:
        return self.name


Shard = WebDatasetShard | ImageChunk
"""The unit of work of one worker call."""


def iter_shards(dataset: Dataset) -> Iterable[Shard]:
    """Return the shards of `dataset`, or chunks of its samples if it is not sharded."""
    if isinstance(dataset, ShardedDataset):
        return map(WebDatasetShard, dataset.shards)
    return prefetch_one(_iter_image_chunks(dataset))


def _iter_image_chunks(dataset: Dataset) -> Iterator[ImageChunk]:
    chunks = iter_chunks(dataset, _MAX_CHUNK_SAMPLES, lambda sample: len(sample.image or b""))
    for index, samples in enumerate(chunks):
        name = f"{dataset.path}, images {samples[0].id} to {samples[-1].id}"
        yield ImageChunk(name, compute_digest([dataset.fingerprint, index]), samples)


@dataclass(frozen=True)
class OutputLocation:
    """Where a model's outputs are written, and where its earlier outputs can be found.

    Attributes:
        directory: Receives the output files and their image index.
        index_name: The file name of that index.
        cached_index_paths: The image indexes of finished extractions with the same model. The
            outputs of their images are copied instead of computed.
    """

    directory: Path
    index_name: str = "images.index"
    cached_index_paths: Sequence[Path] = ()


@dataclass(frozen=True)
class ExtractionTask:
    """One model's computation on each image.

    Attributes:
        extract: Maps pixels `[batch, image_size, image_size, 3]` to the rows to append to each
            output file, keyed by file name. Tasks that run together must use different names.
        load_outputs: Memory-maps the output files in a finished extraction's directory, by name.
        image_size: The height and width of the model's input, in pixels.
        batch_size: The maximum number of images per call of `extract`.
        output: Where the outputs are stored.
    """

    extract: Callable[[NDArray[np.uint8]], NamedArrays]
    load_outputs: Callable[[Path], NamedArrays]
    image_size: int
    batch_size: int
    output: OutputLocation


class ExtractionSummary(BaseModel):
    """Counts and file sizes for one shard. Adding summaries describes the concatenated shards.

    Attributes:
        shards: The number of shards.
        samples: The number of samples read, including skipped ones.
        images: The number of images written.
        captions: The number of captions written.
        skipped: The number of skipped samples or captions, by reason.
        rows: The dtype and the shape of one image's row, by file name.
        sizes: The size in bytes, by file name.
        task_indices: The index of the task that wrote each file in `rows`. The default is 0.
    """

    shards: int = 0
    samples: int = 0
    images: int = 0
    captions: int = 0
    skipped: dict[str, int] = {}
    rows: dict[str, tuple[str, tuple[int, ...]]] = {}
    sizes: dict[str, int] = {}
    task_indices: dict[str, int] = {}

    def __add__(self, other: "ExtractionSummary") -> "ExtractionSummary":
        return ExtractionSummary(
            shards=self.shards + other.shards,
            samples=self.samples + other.samples,
            images=self.images + other.images,
            captions=self.captions + other.captions,
            skipped=dict(Counter(self.skipped) + Counter(other.skipped)),
            rows=self.rows | other.rows,
            sizes=dict(Counter(self.sizes) + Counter(other.sizes)),
            task_indices=self.task_indices | other.task_indices,
        )


def read_summary(path: Path) -> ExtractionSummary:
    """Read a summary from a JSON file. Raises `DataError` if it is missing or malformed."""
    return read_json(path, ExtractionSummary, f"Delete {path.parent}")


def validate_shard_output(directory: Path) -> ExtractionSummary | None:
    """Return the summary of a complete shard output. Delete an incomplete one, and return None."""
    refresh_lookups(directory / _SUMMARY_FILE)
    if not directory.is_dir():
        return None
    try:
        summary = read_summary(directory / _SUMMARY_FILE)
        if all((directory / name).stat().st_size == size for name, size in summary.sizes.items()):
            return summary
    except (DataError, FileNotFoundError):
        pass
    remove_path(directory)
    return None


class ProgressCounter:
    """Counts samples, and passes each increment to `advance`.

    Pickling drops `advance`, so a worker process reports nothing. The main process then advances
    the progress bar once per finished shard.
    """

    def __init__(self, advance: Callable[[int], object] | None = None) -> None:
        self._advance = advance
        self.count = 0

    def add(self, sample_count: int) -> None:
        """Increase the count by `sample_count`."""
        self.count += sample_count
        if self._advance is not None:
            self._advance(sample_count)

    def __reduce__(self) -> tuple[object, ...]:
        return ProgressCounter, ()


class _SkippedSample(NamedTuple):
    reason: str
    detail: str = ""


class _TaskInput(NamedTuple):
    """What one task has for an image: either its pixels or its cached outputs."""

    pixels: NDArray[np.uint8] | None = None
    cached_outputs: NamedArrays | None = None


class _UsableImage(NamedTuple):
    digest: bytes
    task_inputs: list[_TaskInput]


class _ImageBatch(NamedTuple):
    """Consecutive images. `pixels` stacks those whose entry in `cached_outputs` is None."""

    task_index: int
    cached_outputs: list[NamedArrays | None]
    pixels: NDArray[np.uint8] | None


class _BatchBuilder:
    """Groups a task's inputs so that its model gets `batch_size` images, however many are cached.

    Each task has its own batches, so its rounding does not depend on the other tasks.
    """

    def __init__(self, task_index: int, batch_size: int) -> None:
        self._task_index = task_index
        self._batch_size = batch_size
        self._cached_outputs: list[NamedArrays | None] = []
        self._pixels: list[NDArray[np.uint8]] = []

    @property
    def is_full(self) -> bool:
        has_all_pixels = len(self._pixels) == self._batch_size
        return has_all_pixels or len(self._cached_outputs) == _MAX_BATCH_IMAGES

    def append(self, task_input: _TaskInput) -> None:
        self._cached_outputs.append(task_input.cached_outputs)
        if task_input.pixels is not None:
            self._pixels.append(task_input.pixels)

    def pop_batch(self) -> _ImageBatch:
        pixels = np.stack(self._pixels) if self._pixels else None
        batch = _ImageBatch(self._task_index, self._cached_outputs, pixels)
        self._cached_outputs, self._pixels = [], []
        return batch


@dataclass(frozen=True)
class ShardExtractor:
    """A picklable worker function that writes a shard's outputs under `shards_directory`.

    It reads each image once, and decodes it once for all tasks with the same `image_size`.

    Attributes:
        tasks: The computations to run.
        require_captions: Whether to skip images without a caption.
        shards_directory: Receives a directory for each shard.
        progress: Counts the samples.
    """

    tasks: Sequence[ExtractionTask]
    require_captions: bool
    shards_directory: Path
    progress: ProgressCounter

    def __call__(self, shard: Shard) -> ExtractionSummary | DataError:
        """Run the tasks on `shard`.

        Returns:
            The shard's summary. If the shard is corrupt, the error is returned and not raised, so
            that the other shards continue.

        Raises:
            DataError: This worker cannot see `shards_directory`.
            UserError: Decoding a sample raised an unexpected exception.
        """
        refresh_lookups(self.shards_directory)
        if not self.shards_directory.is_dir():
            problem = "this directory does not exist on a worker"
            raise DataError(self.shards_directory, problem, SHARED_CACHE_HINT)
        try:
            # The output already exists if a worker died after the rename and before it replied.
            with atomic_path(self.shards_directory / shard.fingerprint) as temporary_directory:
                temporary_directory.mkdir()
                summary = self._write_outputs(shard, temporary_directory)
                write_json(temporary_directory / _SUMMARY_FILE, summary)
        except CorruptShardError as error:
            return error
        return summary

    @cached_property
    def _cached_outputs(self) -> list[CachedOutputs]:
        return [
            CachedOutputs(task.output.cached_index_paths, task.load_outputs) for task in self.tasks
        ]

    def _write_outputs(self, shard: Shard, directory: Path) -> ExtractionSummary:
        summary = ExtractionSummary(shards=1)
        images = self._iter_usable_images(shard, directory, summary)
        batch_lists = prefetch_one(_iter_image_batches(images, self.tasks))
        with ExitStack() as stack:
            files = {}
            for batch in itertools.chain.from_iterable(batch_lists):
                for outputs in self._iter_outputs(batch):
                    for name, array in outputs.items():
                        if name not in files:
                            files[name] = stack.enter_context((directory / name).open("wb"))
                            summary.rows[name] = array.dtype.str, array.shape[1:]
                            summary.task_indices[name] = batch.task_index
                        files[name].write(array.tobytes())
                if batch.task_index == 0:  # Counting on decode would run ahead of the model.
                    self.progress.add(len(batch.cached_outputs))
        summary.sizes = {file.name: file.stat().st_size for file in directory.iterdir()}
        return summary

    def _iter_outputs(self, batch: _ImageBatch) -> Iterator[NamedArrays]:
        """Run the model on the batch's pixels, and yield each image's outputs in order."""
        task = self.tasks[batch.task_index]
        computed_outputs = {} if batch.pixels is None else task.extract(batch.pixels)
        row = 0
        for cached_outputs in batch.cached_outputs:
            if cached_outputs is None:
                yield {name: array[row : row + 1] for name, array in computed_outputs.items()}
                row += 1
            else:
                yield cached_outputs

    def _iter_usable_images(
        self, shard: Shard, directory: Path, summary: ExtractionSummary
    ) -> Iterator[_UsableImage]:
        """Yield each usable image, write the sample lists and digests, and update `summary`."""
        skipped_counts: Counter[str] = Counter()
        decode = partial(self._decode_sample, shard_name=str(shard))
        prefetch_count = max(task.batch_size for task in self.tasks)
        with (
            (directory / SAMPLES_FILE).open("w") as samples_file,
            (directory / SKIPPED_FILE).open("w") as skipped_file,
            (directory / DIGESTS_FILE).open("wb") as digests_file,
        ):
            for sample, decoded in prefetch_map(decode, shard, prefetch_count):
                summary.samples += 1
                if isinstance(decoded, _SkippedSample):
                    skipped_counts[decoded.reason] += 1
                    entry = {"id": sample.id, "reason": decoded.reason, "detail": decoded.detail}
                    print(json.dumps(entry), file=skipped_file)
                    continue
                captions = [text for text in map(normalize_caption, sample.captions) if text]
                skipped_counts["blank caption"] += len(sample.captions) - len(captions)
                summary.images += 1
                summary.captions += len(captions)
                print(json.dumps([sample.id, captions]), file=samples_file)
                captions_digest = compute_content_digest(json.dumps(captions).encode())
                digests_file.write(decoded.digest + captions_digest)
                yield decoded
        summary.skipped = {reason: count for reason, count in skipped_counts.items() if count > 0}

    def _decode_sample(
        self, sample: Sample, shard_name: str
    ) -> tuple[Sample, _UsableImage | _SkippedSample]:
        if sample.image is None:
            return sample, _SkippedSample("missing image")
        if self.require_captions and not any(map(normalize_caption, sample.captions)):
            return sample, _SkippedSample("no readable caption")
        digest = compute_content_digest(sample.image)
        load_pixels_once = cache(partial(load_pixels, sample.image))
        task_inputs = []
        for task, cached_outputs in zip(self.tasks, self._cached_outputs, strict=True):
            if outputs := cached_outputs.find(digest):
                task_inputs.append(_TaskInput(cached_outputs=outputs))
                continue
            try:
                with name_sample_on_error(f"{sample.id!r} of {shard_name}"):
                    task_inputs.append(_TaskInput(load_pixels_once(task.image_size)))
            except CorruptImageError as error:
                return sample, _SkippedSample("damaged image", str(error))
        return sample, _UsableImage(digest, task_inputs)


def _iter_image_batches(
    images: Iterable[_UsableImage], tasks: Sequence[ExtractionTask]
) -> Iterator[list[_ImageBatch]]:
    """Yield the batches that each image completes, and finally every task's remaining images."""
    builders = [_BatchBuilder(index, task.batch_size) for index, task in enumerate(tasks)]
    for image in images:
        for builder, task_input in zip(builders, image.task_inputs, strict=True):
            builder.append(task_input)
        if batches := [builder.pop_batch() for builder in builders if builder.is_full]:
            yield batches
    yield [builder.pop_batch() for builder in builders]
