"""Runs the rules on one shard, and caches the result on disk."""

import itertools
import json
from pathlib import Path
from typing import Self

import pyarrow as pa
from pydantic import BaseModel

from cc12m.curation.execution.rule_log import REJECT_SCHEMA, REWRITE_SCHEMA, RuleLog
from cc12m.curation.execution.rule_runner import RuleRunner, run_rules, split_runners
from cc12m.curation.execution.shard_stage import ShardStage
from cc12m.curation.execution.sharding import InputSchema, InputShard, add_image_metadata
from cc12m.curation.execution.staging import SHARD_STAGE_NAME
from cc12m.curation.funnel import RuleCounts
from cc12m.curation.nlp.words import to_numpy_mask
from cc12m.curation.preset import Preset
from cc12m.curation.rules.batch import PairBatch, format_row_location
from cc12m.data.formats.shard_writer import AddSample, open_shard_writer
from cc12m.errors import UserError
from cc12m.files import read_json, write_json

# Input rows per call of the model rules: enough to fill batches, few enough to report progress.
_MODEL_CHUNK_ROWS = 1024
_COUNTS_FILE = "counts.json"
_KEPT_FILE, _REJECTS_FILE, _REWRITES_FILE = "kept.arrow", "rejected.arrow", "rewrites.arrow"


class CurationCounts(BaseModel):
    """The counts of one shard, or their sum over several.

    Attributes:
        pairs: All input rows.
        unreadable: The rows that could not be read.
        first_unreadable: The location and cause of the first of those.
        rules: The counts of each rule, by name.
        model_revisions: The revision of each model that was loaded, by name.
    """

    pairs: int = 0
    unreadable: int = 0
    first_unreadable: str = ""
    rules: dict[str, RuleCounts]
    model_revisions: dict[str, str] = {}

    @classmethod
    def from_runners(cls, runners: list[RuleRunner]) -> Self:
        """Return zeroed counts for `runners`."""
        return cls(rules={runner.name: runner.create_counts() for runner in runners})

    def add(self, other: "CurationCounts") -> None:
        """Add the counts of a later shard, in place.

        Raises:
            UserError: The shards were processed with different revisions of a model.
        """
        for name, revision in other.model_revisions.items():
            if self.model_revisions.setdefault(name, revision) != revision:
                raise UserError(
                    f"Not all shards were processed with the same revision of {name}. Set the same "
                    "HF_HOME on every node, and run again with an empty --out."
                )
        self.pairs += other.pairs
        self.unreadable += other.unreadable
        self.first_unreadable = self.first_unreadable or other.first_unreadable
        for name, rule_counts in other.rules.items():
            self.rules[name].add(rule_counts)


def read_readable_pairs(source: pa.RecordBatch, counts: CurationCounts, log: RuleLog) -> PairBatch:
    """Decode the images of `source`, and return its readable pairs. Updates `counts` and `log`."""
    source = add_image_metadata(source)
    batch = PairBatch.from_source(source)
    is_unreadable = to_numpy_mask(source["problem"].is_valid())
    log.add_rejects(batch, is_unreadable, "unreadable")
    counts.pairs += len(source)
    counts.unreadable += int(is_unreadable.sum())
    if is_unreadable.any() and not counts.first_unreadable:
        index = int(is_unreadable.argmax())
        location = format_row_location(source, index)
        counts.first_unreadable = f"{location}: {source['problem'][index].as_py()}"
    return batch[~is_unreadable]


class ShardResult:
    """Reads the `directory` that `ShardProcessor` wrote for one shard.

    Its `row` values start at 0, because the sizes of earlier shards are unknown when it is written.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.counts = read_json(directory / _COUNTS_FILE, CurationCounts, f"Remove {directory}")

    @property
    def tar_paths(self) -> list[Path]:
        """The WebDataset files of the kept images, in order."""
        return sorted(self.directory.glob("*.tar"))

    def read_kept(self) -> list[PairBatch]:
        """Return the pairs that passed the per-shard rules, without their images."""
        return list(map(PairBatch.from_serialized, _read_batches(self.directory / _KEPT_FILE)))

    def read_log(self) -> RuleLog:
        """Return the rejected and unreadable rows, and the rewrites if they were logged."""
        return RuleLog(
            rejects=_read_batches(self.directory / _REJECTS_FILE),
            rewrites=_read_batches(self.directory / _REWRITES_FILE),
        )


class ShardProcessor(ShardStage):
    """Applies one preset to a shard, and writes a directory for `ShardResult`.

    Args:
        preset: The rules to run.
        schema: The columns of the input.
        cache_directory: Where the results are stored.
        logs_rewrites: Whether to store each caption before and after each rewrite.
    """

    stage_name = SHARD_STAGE_NAME
    stage_version = 4

    def __init__(
        self, preset: Preset, schema: InputSchema, cache_directory: Path, logs_rewrites: bool
    ) -> None:
        super().__init__([preset], schema, cache_directory, options=logs_rewrites)
        self._logs_rewrites = logs_rewrites

    @property
    def runners(self) -> list[RuleRunner]:
        """All runners, in execution order."""
        return self.runners_per_preset[0]

    def _count_input_rows(self, directory: Path) -> int:
        return ShardResult(directory).counts.pairs

    def _process_shard(self, shard: InputShard, directory: Path) -> None:
        runners, _ = split_runners(self.runners)
        cheap_runners = list(itertools.takewhile(lambda runner: not runner.uses_model, runners))
        model_runners = runners[len(cheap_runners) :]  # From the first rule that uses a model.
        counts = CurationCounts.from_runners(self.runners)
        kept: list[pa.RecordBatch] = []
        log = RuleLog(self._logs_rewrites)
        with open_shard_writer(directory) as add_sample:
            for source in self.schema.read_shard(shard):
                batch = read_readable_pairs(source, counts, log)
                batch = run_rules(cheap_runners, batch, counts.rules, log)

                chunk_rows = _MODEL_CHUNK_ROWS if model_runners else len(source)
                for start in range(0, len(source), chunk_rows):
                    stop = min(start + chunk_rows, len(source))
                    chunk = batch[(start <= batch.row_indices) & (batch.row_indices < stop)]
                    chunk = run_rules(model_runners, chunk, counts.rules, log)
                    kept.append(chunk.serialize())
                    if self.schema.has_images:
                        self._write_samples(chunk, add_sample)
                    self._report_progress(stop - start)
        kept_schema = PairBatch.get_serialized_schema(self.schema.arrow_schema)
        _write_batches(directory / _KEPT_FILE, kept, kept_schema)
        _write_batches(directory / _REJECTS_FILE, log.rejects, REJECT_SCHEMA)
        _write_batches(directory / _REWRITES_FILE, log.rewrites, REWRITE_SCHEMA)
        counts.model_revisions = self._models.revisions
        write_json(directory / _COUNTS_FILE, counts)

    def _write_samples(self, batch: PairBatch, add_sample: AddSample) -> None:
        """Write each pair as a WebDataset sample: the image, its metadata and its caption."""
        records = self.schema.build_output_table(batch).drop_columns("row").to_pylist()
        extensions, images = batch.get_column("format"), batch.get_column("image")
        for record, extension, image in zip(records, extensions, images, strict=True):
            members = {
                extension.as_py(): image.as_py(),
                "json": json.dumps(record, default=str).encode(),
                "txt": record["caption"].encode(),
            }
            add_sample(record["sample"], members)


def _read_batches(path: Path) -> list[pa.RecordBatch]:
    with pa.OSFile(str(path)) as file:
        return list(pa.ipc.open_stream(file))


def _write_batches(path: Path, batches: list[pa.RecordBatch], schema: pa.Schema) -> None:
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, schema) as writer:
        for batch in batches:
            if len(batch):
                writer.write_batch(batch)
