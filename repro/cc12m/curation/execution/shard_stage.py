"""Runs rules on every shard of an input, on workers, and caches each shard's result."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from cc12m import __version__
from cc12m.cache import Cache
from cc12m.cache.fingerprints import compute_fingerprint
from cc12m.curation.execution.rule_runner import RuleRunner, build_runners
from cc12m.curation.execution.sharding import InputSchema, InputShard, iter_shards
from cc12m.curation.preset import Preset
from cc12m.curation.rules.model_provider import ModelProvider
from cc12m.data.pairs import PairFile
from cc12m.files import refresh_lookups
from cc12m.progress import track_progress
from cc12m.workers import Workers, count_usable_cores

_CORES_PER_MODEL_WORKER = 4  # One worker per core would keep too many copies of the weights.
_TARGET_TEXT_WORKERS = 4  # The reader is the bottleneck beyond this, so more only use memory.
_MIN_PARALLEL_TEXT_ROWS = 300_000  # Fewer rows take less time than starting the workers.


class ShardStage(ABC):
    """A picklable function from a shard to its result. Each worker's copy loads the models once.

    Args:
        presets: The rules to run. All presets use the models that the first one names.
        schema: The columns of the input.
        cache_directory: Where the results are stored.
        model_cache: Stores the label embeddings. The default is each worker's default cache.
        options: Any other JSON values that determine the result.
    """

    stage_name: ClassVar[str]
    stage_version: ClassVar[int]

    def __init__(
        self,
        presets: Sequence[Preset],
        schema: InputSchema,
        cache_directory: Path,
        model_cache: Cache | None = None,
        options: object = None,
    ) -> None:
        self.schema = schema
        self._presets = presets
        self._cache_directory = cache_directory
        self._model_cache = model_cache
        self._on_progress: Callable[[int], None] | None = None
        referenced_paths = {path for preset in presets for path in _iter_referenced_files(preset)}
        self._cache_key = [
            __version__,
            [preset.model_dump(mode="json") for preset in presets],
            schema.arrow_schema.to_string(),
            schema.output_names,
            compute_fingerprint(sorted(referenced_paths)),
            options,
        ]

    def __getstate__(self) -> dict[str, Any]:
        """Omit what holds loaded resources or refers to the main process."""
        state = vars(self) | {"_on_progress": None}
        omitted_names = ("runners_per_preset", "_models")
        return {name: value for name, value in state.items() if name not in omitted_names}

    @cached_property
    def _models(self) -> ModelProvider:
        return ModelProvider(self._presets[0].models, self._model_cache or Cache())

    @cached_property
    def runners_per_preset(self) -> list[list[RuleRunner]]:
        """The runners of each preset, in execution order."""
        has_images = self.schema.has_images
        return [build_runners(preset, self._models, has_images) for preset in self._presets]

    def __call__(self, shard: InputShard) -> Path:
        """Process `shard` unless its result is cached, and return the result's directory."""
        return Cache(self._cache_directory).build_stage(
            self.stage_name,
            self.stage_version,
            [self._cache_key, shard.cache_key],
            lambda directory: self._process_shard(shard, directory),
            label=str(shard),
        )

    def process_files(self, files: Sequence[PairFile], workers: Workers) -> list[Path]:
        """Process every shard of `files`, and return the results' directories in input order."""
        row_count = sum(file.row_count for file in files)
        cores_per_worker, gpu_count, is_small_job = 1, 0, False
        if any(runner.uses_model for runners in self.runners_per_preset for runner in runners):
            import torch

            cores_per_worker, gpu_count = _CORES_PER_MODEL_WORKER, torch.cuda.device_count()
        elif not self.schema.has_images:
            cores_per_worker = max(1, count_usable_cores() // _TARGET_TEXT_WORKERS)
            is_small_job = row_count < _MIN_PARALLEL_TEXT_ROWS
        directories, finished_rows, reported_rows = [], 0, 0
        with track_progress("Curating", row_count) as advance:

            def report_progress(new_rows: int) -> None:
                nonlocal reported_rows
                reported_rows += new_rows
                advance(new_rows)

            self._on_progress = report_progress
            results = workers.map(
                self,
                iter_shards(files, read_extra_columns=self.schema.has_carried_columns),
                cores_per_worker=cores_per_worker,
                gpu_count=gpu_count,
                prefer_in_process=is_small_job,
            )
            with closing(results):
                for directory in results:
                    refresh_lookups(directory)  # A worker on another node may have written it.
                    directories.append(directory)
                    finished_rows += self._count_input_rows(directory)
                    # Cached shards and those from other processes have not reported their rows.
                    report_progress(finished_rows - reported_rows)
        return directories

    def _report_progress(self, row_count: int) -> None:
        if self._on_progress:
            self._on_progress(row_count)

    @abstractmethod
    def _process_shard(self, shard: InputShard, directory: Path) -> None:
        """Write the result of `shard` into `directory`."""

    @abstractmethod
    def _count_input_rows(self, directory: Path) -> int:
        """Return the number of rows of the shard whose result is in `directory`."""


def _iter_referenced_files(preset: Preset) -> Iterator[Path]:
    """Yield the word counts that `preset` names, and the files of its local model directories."""
    if preset.rare_word.enabled and preset.rare_word.counts:
        yield preset.rare_word.counts.expanduser()
    model_names = [preset.models.entities, preset.models.image_text, preset.unsafe_image.classifier]
    for name in filter(None, model_names):
        yield from filter(Path.is_file, Path(name).glob("*"))
