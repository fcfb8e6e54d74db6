"""The cached stages that run pretrained vision models: image features, regions and tags."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch

from cc12m.cache import Cache
from cc12m.cache.fingerprints import compute_fingerprint
from cc12m.cache.locks import LockRegistry
from cc12m.data.datasets.coco import NocapsTestDataset
from cc12m.errors import DataError
from cc12m.experiments.datasets.catalog import DataSource
from cc12m.features.extraction import ExtractionJob
from cc12m.features.image_extractor import ImageFeatureExtractor
from cc12m.features.regions_and_tags import (
    build_bottom_up_regions,
    build_regions_and_tags,
    create_region_or_tag_task,
)
from cc12m.features.shard_extraction import ExtractionTask, OutputLocation
from cc12m.features.store import FeatureStore, build_feature_store
from cc12m.files import compute_digest, slugify
from cc12m.models.backbone import ImageInput
from cc12m.models.pretrained.detector_and_tagger import REGION_COUNT
from cc12m.models.runtime import Runtime
from cc12m.progress import print_notice
from cc12m.workers import Workers

_EXTRACTION_VERSION = 3
# Each process keeps up to three files open for each extraction that it searches.
_MAX_SEARCHED_EXTRACTIONS = 64


class FeatureStages:
    """Extracts each dataset's model inputs on first use, and caches them.

    A model runs once on an image. Other datasets that contain the same bytes copy its outputs.
    The detector and the tagger run in the backbone's pass over a dataset, but are cached as
    separate stages. They need their own pass only if the dataset's features were already cached.

    Args:
        settings: The backbone, and the optional detector, tagger and bottom-up regions.
        cache: Stores the results.
        runtime: The device and precision. Both are part of the cache keys.
        workers: The workers that process shards.
    """

    def __init__(
        self, settings: ImageInput, cache: Cache, runtime: Runtime, workers: Workers
    ) -> None:
        self.runtime = runtime
        self.extractor = ImageFeatureExtractor(settings, runtime)
        self._settings = settings
        self._cache = cache
        self._workers = workers
        runtime_key = [runtime.device.type, runtime.precision]
        backbone_key = {"backbone": settings.backbone, "side": settings.side, "grid": settings.grid}
        # What determines each model's outputs, by the name of its stage.
        self._model_keys = {
            "features": [backbone_key, self.extractor.backbone.revision, runtime_key]
        }
        for role, model in self.extractor.auxiliary_models.items():
            self._model_keys[role] = [model.name, model.revision, runtime_key]
        self._stores: dict[DataSource, FeatureStore] = {}

    def check_inputs(self, sources: Sequence[DataSource]) -> None:
        """Detect the errors that would otherwise appear only after the slow backbone pass.

        Raises:
            UserError: The workers are unreachable, one of `sources` has no bottom-up file, or the
                detector or tagger cannot run.
        """
        self._workers.check_connection()
        for source in sources:
            self._find_bottom_up_file(source.image_source)
        for model in self.extractor.auxiliary_models.values():
            model(np.zeros((1, model.image_size, model.image_size, 3), np.uint8))

    def get_store(self, source: DataSource) -> FeatureStore:
        """Return the backbone features of `source`, extracting them if they are not cached."""
        source = source.image_source
        if source in self._stores:
            return self._stores[source]
        inputs = [source.dataset.fingerprint, *self._model_keys["features"]]
        label = _format_label("features", source)
        directory = self._cache.build_resumable_stage(
            "features", _EXTRACTION_VERSION, inputs, partial(self._run_all_models, source), label
        )
        store = self._stores[source] = FeatureStore(directory)
        if store.skipped:
            counts = "; ".join(f"{reason}: {count:,}" for reason, count in store.skipped.items())
            print_notice(f"Skipped in {source.name}: {counts}. See {directory / 'skipped.jsonl'}")
        return store

    def get_region_and_tag_directories(self, source: DataSource) -> list[Path]:
        """Return the cache directories of the configured regions and tags, building missing ones.

        The list is empty if the settings name no bottom-up regions, detector or tagger.
        """
        source = source.image_source
        store = self.get_store(source)
        directories = []
        if tsv_path := self._find_bottom_up_file(source):
            build_regions = partial(
                build_bottom_up_regions,
                tsv_path=tsv_path,
                store=store,
                region_count=REGION_COUNT,
                file_names=getattr(source.dataset, "file_names", {}),
            )
            inputs = [store.directory.name, compute_fingerprint([tsv_path])]
            label = f"Regions, {source.name}"
            directories.append(self._cache.build_stage("regions", 2, inputs, build_regions, label))
        directories += [
            self._run_auxiliary_model(role, source, store)
            for role in self.extractor.auxiliary_models
        ]
        return directories

    def _find_bottom_up_file(self, source: DataSource) -> Path | None:
        if not self._settings.bottom_up:
            return None
        path = Path(self._settings.bottom_up).expanduser() / f"{slugify(source.name)}.tsv"
        if not path.is_file():
            hint = f"Save the bottom-up regions of {source.name} at this path"
            raise DataError(path, "no such file", hint)
        return path

    def _run_all_models(
        self, source: DataSource, store_directory: Path, scratch_directory: Path
    ) -> None:
        """Write the store of `source`, and cache the detector's and the tagger's outputs."""
        if source.parent:  # Built first, so that this store copies its features.
            self.get_store(source.parent)
        backbone, roles = self.extractor.backbone, self.extractor.auxiliary_models
        # An interrupted pass with other models must not be mistaken for a part of this one.
        scratch_directory = scratch_directory.joinpath(*map(self._compute_model_digest, roles))
        directories = {role: scratch_directory / role for role in roles}
        for directory in directories.values():
            directory.mkdir(parents=True, exist_ok=True)
        label = _format_label("features", source)
        with self._open_job(
            source, {"features": store_directory, **directories}, label, scratch_directory
        ) as (job, outputs):
            build_feature_store(
                outputs["features"],
                source.dataset,
                backbone,
                job,
                side=backbone.image_size,
                batch_size=backbone.batch_size,
                require_captions=not isinstance(source.dataset, NocapsTestDataset),
                other_tasks=[self._create_auxiliary_task(role, outputs[role]) for role in roles],
            )
        for role, directory in directories.items():
            inputs = [FeatureStore(store_directory).fingerprint, *self._model_keys[role]]
            # Copied, not moved: if this stage is interrupted, it resumes from these files.
            copy_outputs = partial(shutil.copytree, directory, dirs_exist_ok=True)
            label = _format_label(role, source)
            self._cache.build_stage(role, _EXTRACTION_VERSION, inputs, copy_outputs, label)

    def _run_auxiliary_model(self, role: str, source: DataSource, store: FeatureStore) -> Path:
        """Run the "detector" or "tagger" on `source` unless cached, and return the directory."""
        label = _format_label(role, source)

        def build_outputs(output_directory: Path, scratch_directory: Path) -> None:
            directories = {role: output_directory}
            with self._open_job(source, directories, label, scratch_directory) as (job, outputs):
                task = self._create_auxiliary_task(role, outputs[role])
                build_regions_and_tags(task, source.dataset, store, job)

        inputs = [store.fingerprint, *self._model_keys[role]]
        return self._cache.build_resumable_stage(
            role, _EXTRACTION_VERSION, inputs, build_outputs, label
        )

    def _create_auxiliary_task(self, role: str, output: OutputLocation) -> ExtractionTask:
        model = self.extractor.auxiliary_models[role]
        return create_region_or_tag_task(
            output, model, side=model.image_size, batch_size=model.batch_size
        )

    def _compute_model_digest(self, stage_name: str) -> str:
        return compute_digest([stage_name, _EXTRACTION_VERSION, self._model_keys[stage_name]])

    @contextmanager
    def _open_job(
        self,
        source: DataSource,
        output_directories: Mapping[str, Path],
        label: str,
        scratch_directory: Path,
    ) -> Iterator[tuple[ExtractionJob, dict[str, OutputLocation]]]:
        """Lock the directory of per-shard results, and yield a job that writes to it.

        That directory is keyed on the dataset's path, not its fingerprint. Runs that opened
        different versions of a dataset therefore share it, and the stage's lock does not cover it.

        Yields:
            The job, and the location for each stage name in `output_directories`.
        """
        model_digests = {name: self._compute_model_digest(name) for name in output_directories}
        inputs = [source.name, str(source.dataset.path.absolute()), *model_digests.values()]
        shards_directory = self._cache.get_stage_directory("shards", _EXTRACTION_VERSION, inputs)
        gpu_count = torch.cuda.device_count() if self.runtime.device.type == "cuda" else 0
        # A source with a parent copies the parent's features, so extra processes would not help.
        workers = Workers(1) if source.parent else self._workers
        job = ExtractionJob(label, scratch_directory, shards_directory, workers, gpu_count)
        locks = LockRegistry(self._cache.root)
        with locks.lock_stage(f"shards/{shards_directory.name}", f"{label} (unfinished)"):
            shards_directory.mkdir(parents=True, exist_ok=True)
            outputs = {}
            for name, directory in output_directories.items():
                index_name = f"{model_digests[name]}.index"
                index_paths = _reserve_indexes(self._cache.root / name, index_name, locks)
                outputs[name] = OutputLocation(directory, index_name, index_paths)
            yield job, outputs


def _format_label(stage_name: str, source: DataSource) -> str:
    if stage_name == "features":
        return f"Image features, {source.name}"
    return f"{stage_name.capitalize()} outputs, {source.name}"


def _reserve_indexes(directory: Path, index_name: str, locks: LockRegistry) -> list[Path]:
    """Return the newest index files of the stages in `directory`, and protect them from pruning."""
    modification_times = {}
    for stage_directory in directory.glob("[!.]*"):
        with suppress(OSError):  # The stage is of another model, or was pruned after the listing.
            index_path = stage_directory / index_name
            modification_times[index_path] = index_path.stat().st_mtime_ns
    newest_first = sorted(modification_times, key=lambda path: -modification_times[path])
    index_paths = newest_first[:_MAX_SEARCHED_EXTRACTIONS]
    for path in index_paths:
        locks.reserve(f"{directory.name}/{path.parent.name}")
    return index_paths
