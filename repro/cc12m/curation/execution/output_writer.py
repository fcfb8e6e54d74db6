"""Merges the shard results, in input order, into kept.parquet, rejected.csv and kept/*.tar."""

from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from cc12m.curation.execution.rule_log import (
    PUBLIC_REJECT_SCHEMA,
    REJECT_SCHEMA,
    REWRITE_SCHEMA,
    RuleLog,
    remove_text,
)
from cc12m.curation.execution.shard_processor import ShardResult
from cc12m.curation.execution.sharding import InputSchema
from cc12m.curation.execution.staging import StagingArea
from cc12m.curation.rules.batch import PairBatch
from cc12m.data.formats.shard_writer import open_shard_writer
from cc12m.data.formats.shards import open_shard
from cc12m.files import atomic_path, link_or_copy, remove_path

_MIN_ROW_GROUP_ROWS = 65_536


class CuratedCorpusWriter(ExitStack):
    """A context manager that writes a run's output.

    Args:
        staging: Receives the files of the output directory.
        schema: The columns of the kept pairs.
        rejects_path: If given, a CSV file that receives the rejected rows with their text.
        rewrites_path: If given, a CSV file that receives the logged rewrites.

    Attributes:
        kept_count: The number of kept pairs added so far.
    """

    def __init__(
        self,
        staging: StagingArea,
        schema: InputSchema,
        rejects_path: Path | None,
        rewrites_path: Path | None,
    ) -> None:
        super().__init__()
        self.kept_count = 0
        self._staging = staging
        self._schema = schema
        self._row_offset = 0
        self._tar_count = 0
        self._buffer = schema.output_schema.empty_table()
        self._reject_writer = self.enter_context(
            pyarrow.csv.CSVWriter(str(staging.directory / "rejected.csv"), PUBLIC_REJECT_SCHEMA)
        )
        self._reject_text_writer = self._open_log(rejects_path, REJECT_SCHEMA)
        self._rewrite_writer = self._open_log(rewrites_path, REWRITE_SCHEMA)
        self._kept_writer = self.enter_context(
            pyarrow.parquet.ParquetWriter(staging.directory / "kept.parquet", schema.output_schema)
        )
        self.callback(self._flush)

    def _open_log(self, path: Path | None, schema: pa.Schema) -> pyarrow.csv.CSVWriter | None:
        if path is None:
            return None
        temporary_path = self.enter_context(atomic_path(path))
        return self.enter_context(pyarrow.csv.CSVWriter(str(temporary_path), schema))

    def add_shard(self, shard: ShardResult, kept: list[PairBatch], deferred_log: RuleLog) -> None:
        """Append the next shard in input order.

        Args:
            shard: The result of the per-shard rules.
            kept: Its pairs that also passed the deferred rules.
            deferred_log: The log of the deferred rules.
        """
        log = shard.read_log()
        rejects = self._sort_log_rows(log.rejects + deferred_log.rejects, REJECT_SCHEMA)
        self._reject_writer.write(remove_text(rejects))
        if self._reject_text_writer:
            self._reject_text_writer.write(rejects)
        if self._rewrite_writer:
            self._rewrite_writer.write(self._sort_log_rows(log.rewrites, REWRITE_SCHEMA))
        tables = [self._add_row_offset(self._schema.build_output_table(batch)) for batch in kept]
        self.kept_count += sum(map(len, tables))
        self._buffer = pa.concat_tables([self._buffer, *tables])
        if len(self._buffer) >= _MIN_ROW_GROUP_ROWS:
            self._flush()
        self._row_offset += shard.counts.pairs

        tar_paths = shard.tar_paths
        if tar_paths and deferred_log.rejects:
            kept_keys = {key for table in tables for key in table["sample"].to_pylist()}
            copy_directory = self._staging.root / "copies" / shard.directory.name
            remove_path(copy_directory)  # An interrupted merge may have left it.
            tar_paths = _copy_samples(tar_paths, kept_keys, copy_directory)
        for tar_path in tar_paths:
            # The shard keeps its file, so that a run that is killed from here on can resume.
            target_path = self._staging.directory / f"kept/{self._tar_count:05d}.tar"
            target_path.parent.mkdir(exist_ok=True)
            link_or_copy(tar_path, target_path)
            self._tar_count += 1

    def _sort_log_rows(self, batches: list[pa.RecordBatch], schema: pa.Schema) -> pa.Table:
        """Return `batches` in input order. One pair's rows stay in the order of the rules."""
        rows = pa.Table.from_batches(batches, schema).combine_chunks()
        return self._add_row_offset(rows.sort_by("row"))

    def _add_row_offset(self, table: pa.Table) -> pa.Table:
        """Convert the `row` column from an index in the shard to an index in the whole input."""
        column_index = table.schema.get_field_index("row")
        return table.set_column(column_index, "row", pc.add(table["row"], self._row_offset))

    def _flush(self) -> None:
        self._kept_writer.write_table(self._buffer)
        self._buffer = self._buffer.schema.empty_table()


def _copy_samples(tar_paths: list[Path], keys: Collection[str], directory: Path) -> list[Path]:
    """Copy the samples named in `keys` to new tar files in `directory`, and return their paths."""
    with open_shard_writer(directory) as add_sample:
        for tar_path in tar_paths:
            with open_shard(tar_path) as samples:
                for key, readers in samples:
                    if key in keys:
                        add_sample(key, {extension: read() for extension, read in readers.items()})
    return sorted(directory.iterdir())
