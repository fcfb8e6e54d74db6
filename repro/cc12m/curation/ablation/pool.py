"""Applies many presets to one pool in a single pass, in which they share the models' outputs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cc12m.cache import Cache
from cc12m.curation.ablation.pool_images import compute_image_id
from cc12m.curation.execution.rule_log import REJECT_SCHEMA, RuleLog
from cc12m.curation.execution.rule_runner import (
    build_runners,
    observe_corpus,
    run_rules,
    split_runners,
)
from cc12m.curation.execution.shard_processor import CurationCounts, read_readable_pairs
from cc12m.curation.execution.shard_stage import ShardStage
from cc12m.curation.execution.sharding import MAX_SHARD_ROWS, InputSchema, InputShard
from cc12m.curation.nlp.words import BoolArray, to_numpy_mask
from cc12m.curation.preset import Preset
from cc12m.curation.rules.batch import PairBatch
from cc12m.curation.rules.model_provider import ModelProvider
from cc12m.data.pairs import PairFile
from cc12m.errors import DataError
from cc12m.files import read_json, write_json
from cc12m.workers import Workers

_PAIRS_FILE, _COUNTS_FILE = "pairs.parquet", "counts.json"


@dataclass(frozen=True)
class CuratedPairs:
    """What one preset keeps of a pool.

    Attributes:
        captions: The rewritten caption of each row of the pool, or null if it is not kept.
        rejected: The number of pairs that each rule rejected, in execution order, without zeros.
        not_applied: The reason for each rule that passed some pairs on without evaluating them.
    """

    captions: pa.ChunkedArray
    rejected: dict[str, int]
    not_applied: dict[str, str]

    def __len__(self) -> int:
        return int(len(self.captions) - self.captions.null_count)

    def sample(self, pair_count: int) -> "CuratedPairs":
        """Return `pair_count` of the pairs, chosen at random but identically in every run."""
        kept_rows = np.flatnonzero(to_numpy_mask(self.captions.is_valid()))
        is_selected = np.zeros(len(self.captions), bool)
        is_selected[np.random.default_rng(0).choice(kept_rows, pair_count, replace=False)] = True
        rejected = self.rejected | {"random subset": len(self) - pair_count}
        return replace(
            self, captions=pc.if_else(is_selected, self.captions, None), rejected=rejected
        )

    def count_differences(self, other: "CuratedPairs") -> int:
        """Count the pairs that only one of the two keeps, or that they rewrite differently."""
        is_kept_by_one = pc.xor(self.captions.is_valid(), other.captions.is_valid())
        differs = pc.or_kleene(is_kept_by_one, pc.not_equal(self.captions, other.captions))
        return int(to_numpy_mask(differs).sum())


class Pool:
    """Image-text pairs, with the result of several presets for each pair.

    The constructor runs the rules that process each pair independently, unless they are cached.

    Args:
        files: The pairs, with their images.
        presets: The presets that `curate` accepts. They must name the same models.
        cache: Stores the result of each shard, and the label embeddings.
        workers: The workers that process the shards.

    Attributes:
        image_ids: The `compute_image_id` of each row, or null if the row is unreadable.
        is_usable: Whether each row is readable and has a caption.
        model_revisions: The revision of each model that ran, by name.

    Raises:
        UserError: `files` are unreadable or have no images, or a rule's model cannot be loaded.
    """

    def __init__(
        self, files: Sequence[PairFile], presets: Sequence[Preset], cache: Cache, workers: Workers
    ) -> None:
        schema = InputSchema(files, carry=())
        if not schema.has_images:
            hint = "Download them with img2dataset, and give its output"
            raise DataError(files[0].path, "this pool has no images", hint)
        self._presets = list(presets)
        stage = _PoolStage(presets, schema, cache.root, model_cache=cache)
        self._directories = stage.process_files(files, workers)
        self._counts, *later_shard_counts = map(_read_counts, self._directories)
        for directory in self._directories:
            cache.reserve_stage(directory)
        for shard_counts in later_shard_counts:
            for total, counts in zip(self._counts, shard_counts, strict=True):
                total.add(counts)
        self.image_ids = self._read_column("image_id")
        self._captions = self._read_column("caption")
        has_caption = pc.not_equal(self._captions, "")
        self.is_usable = to_numpy_mask(pc.and_(self.image_ids.is_valid(), has_caption))
        self.model_revisions = self._counts[0].model_revisions

    def select(self, row_mask: BoolArray) -> CuratedPairs:
        """Return the rows in `row_mask`, with their original captions."""
        return CuratedPairs(pc.if_else(row_mask, self._captions, None), rejected={}, not_applied={})

    def curate(self, preset: Preset, row_mask: BoolArray) -> CuratedPairs:
        """Return what `curate` would keep, if its input were only the rows in `row_mask`."""
        index = self._presets.index(preset)
        captions = pc.if_else(row_mask, self._read_column(f"caption_{index}"), None)
        reasons = self._read_column(f"reason_{index}").filter(row_mask).drop_null()
        rejected = Counter(
            {entry["values"]: entry["counts"] for entry in reasons.value_counts().to_pylist()}
        )
        rule_counts = self._counts[index].model_copy(deep=True).rules

        _, deferred_runners = split_runners(
            build_runners(preset, ModelProvider(preset.models), has_images=True)
        )
        if deferred_runners:
            sources = _build_sources(captions)
            observe_corpus(deferred_runners, map(PairBatch.from_source, sources))
            is_kept = np.zeros(len(captions), bool)
            for batch in map(PairBatch.from_source, sources):
                kept = run_rules(deferred_runners, batch, rule_counts, RuleLog())
                is_kept[kept.get_column("row").to_numpy()] = True
            captions = pc.if_else(is_kept, captions, None)
            for runner in deferred_runners:
                rejected[runner.name] = rule_counts[runner.name].rejected
        return CuratedPairs(
            captions,
            rejected={name: rejected[name] for name in rule_counts if rejected[name]},
            not_applied={name: c.why_not for name, c in rule_counts.items() if c.why_not},
        )

    def _read_column(self, name: str) -> pa.ChunkedArray:
        paths = [directory / _PAIRS_FILE for directory in self._directories]
        return pq.read_table(paths, columns=[name], partitioning=None)[name]


def _build_sources(captions: pa.ChunkedArray) -> list[pa.RecordBatch]:
    """Return the non-null `captions` with their `row`, and nulls in the other logged columns."""
    columns = {field.name: pa.nulls(len(captions), field.type) for field in REJECT_SCHEMA}
    table = pa.table(columns | {"row": np.arange(len(captions)), "caption": captions})
    sources: list[pa.RecordBatch] = table.filter(captions.is_valid()).to_batches(MAX_SHARD_ROWS)
    return sources


class _PoolStage(ShardStage):
    """Writes one row for each input row. Preset `i` has the columns `caption_i` and `reason_i`.

    The first preset's counts also have the totals of the shard and the models' revisions.
    """

    stage_name = "pool"
    stage_version = 1

    def _process_shard(self, shard: InputShard, directory: Path) -> None:
        counts = list(map(CurationCounts.from_runners, self.runners_per_preset))
        names = ["image_id", "caption"]
        names += [
            f"{kind}_{index}" for index in range(len(counts)) for kind in ("caption", "reason")
        ]
        schema = pa.schema(dict.fromkeys(names, pa.string()))
        batches = [
            pa.record_batch(self._process_batch(source, counts), schema=schema)
            for source in self.schema.read_shard(shard)
        ]
        table = pa.Table.from_batches(batches, schema)
        pq.write_table(table, directory / _PAIRS_FILE, compression="zstd")
        counts[0].model_revisions = self._models.revisions
        write_json(directory / _COUNTS_FILE, counts)

    def _process_batch(
        self, source: pa.RecordBatch, counts_per_preset: list[CurationCounts]
    ) -> list[pa.Array]:
        def align_rows(values: pa.Array, rows: pa.Array) -> pa.Array:
            """Return `values` at their `rows` of `source`, with nulls elsewhere."""
            return values.take(pc.index_in(source["row"], rows))

        batch = read_readable_pairs(source, counts_per_preset[0], RuleLog())
        image_ids = [compute_image_id(image.as_py()) for image in batch.get_column("image")]
        columns = [
            align_rows(pa.array(image_ids, pa.string()), batch.get_column("row")),
            source["caption"],
        ]
        for runners, counts in zip(self.runners_per_preset, counts_per_preset, strict=True):
            log = RuleLog()
            per_shard_runners, _ = split_runners(runners)
            kept = run_rules(per_shard_runners, batch, counts.rules, log)
            rejects = pa.Table.from_batches(log.rejects, REJECT_SCHEMA)
            columns += [
                align_rows(kept.captions, kept.get_column("row")),
                align_rows(rejects["reason"].combine_chunks(), rejects["row"].combine_chunks()),
            ]
        self._report_progress(len(source))
        return columns

    def _count_input_rows(self, directory: Path) -> int:
        return _read_counts(directory)[0].pairs


def _read_counts(directory: Path) -> list[CurationCounts]:
    return read_json(directory / _COUNTS_FILE, list[CurationCounts], f"Remove {directory}")
