"""A board: a ranked table of records with one scale, evaluation set and metric signature."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from cc12m.results import external
from cc12m.results.record import ClaimResult, Estimate, Record, ResultColumn, RowResult
from cc12m_leaderboard.discovery import RecordFile
from cc12m_leaderboard.ranking import Ranking, RankRange, rank_rows

_DUPLICATE_DECIMALS = 6  # Reruns differ in the last bits of a score.
_EXTERNAL_CAVEAT = (
    "These systems were trained elsewhere, each on its own data, and scored here. "
    "Their ranks are not evidence about the paper's claims."
)


@dataclass(frozen=True)
class BoardEntry:
    """One ranked row of a board."""

    name: str
    """The row's name. If another row has the same name, `record_file.label` is appended."""
    row: RowResult
    record_file: RecordFile
    rank: RankRange
    tied_names: list[str]
    """The names of the rows in `rank.tied_indices`."""


@dataclass(eq=False)
class Board:
    """A ranked table of the rows of comparable records."""

    file_stem: str = ""
    """The file name of the board's page and exports, without the extension."""
    title: str = ""
    variant: str = ""
    """How this board's evaluation differs from that of others with the same name, if any."""
    record_files: list[RecordFile] = field(default_factory=list)
    metric_signatures: dict[str, str] = field(default_factory=dict)

    @property
    def record(self) -> Record:
        """The first record, which supplies the board's verdicts and plots."""
        return self.record_files[0].record

    @property
    def verdicts(self) -> list[ClaimResult]:
        """The paper's claims or, in a corpus comparison, the comparisons of its rows."""
        return self.record.comparisons if self.record.conclusion else self.record.claims

    @cached_property
    def primary_column(self) -> ResultColumn:
        """The column by which rows are ranked."""
        return get_primary_column(self.record)

    @cached_property
    def columns(self) -> list[ResultColumn]:
        """The columns of all records, starting with `primary_column`."""
        columns = [self.primary_column]
        for record_file in self.record_files:
            # Frequency bands depend on a record's corpora, so the page lists them separately.
            columns += [c for c in record_file.record.columns if not c.frequency_band]
        return list({column.name: column for column in columns}.values())

    @cached_property
    def _unique_rows(self) -> list[tuple[RecordFile, RowResult]]:
        """The rows without duplicates. Runs with different `--corpus` repeat the standard rows."""
        rows: dict[Hashable, tuple[RecordFile, RowResult]] = {}
        for record_file in self.record_files:
            for row in record_file.record.rows:
                rows.setdefault((row.name, _round_scores(row)), (record_file, row))
        return list(rows.values())

    @property
    def duplicate_row_count(self) -> int:
        """The number of rows omitted because an earlier row has the same name and scores."""
        row_count = sum(len(record_file.record.rows) for record_file in self.record_files)
        return row_count - len(self._unique_rows)

    @cached_property
    def _ranking(self) -> Ranking:
        return rank_rows(self._unique_rows, self.primary_column)

    @cached_property
    def entries(self) -> list[BoardEntry]:
        """The ranked rows, by descending score in `primary_column`."""
        name_counts = Counter(row.name for _, row in self._unique_rows)
        names = [
            f"{row.name} ({record_file.label})" if name_counts[row.name] > 1 else row.name
            for record_file, row in self._unique_rows
        ]
        entries = [
            BoardEntry(name, row, record_file, rank, [names[index] for index in rank.tied_indices])
            for name, (record_file, row), rank in zip(
                names, self._unique_rows, self._ranking.ranks, strict=True
            )
        ]
        return sorted(entries, key=lambda entry: -entry.row.metrics[self.primary_column.name].value)

    def get_estimates(self, column: ResultColumn) -> list[Estimate]:
        """Return the estimates in `column`, skipping the rows that have none."""
        rows = (row for _, row in self._unique_rows)
        return [row.metrics[column.name] for row in rows if column.name in row.metrics]

    @property
    def method_note(self) -> str:
        """The note under the table that explains its intervals and ranks."""
        seed_lists = (record_file.record.provenance.seeds for record_file in self.record_files)
        seed_counts = sorted({len(seeds) for seeds in seed_lists if seeds})
        if not seed_counts:
            seed_clause = ""
        elif seed_counts == [1]:
            seed_clause = ", for one seed"
        else:
            seed_clause = f" and {' or '.join(map(str, seed_counts))} seeds"
        note = f"Intervals are 95%, by bootstrap over images{seed_clause}."
        if len(self._unique_rows) == 1:
            return note
        if self._ranking.is_paired:
            tie_condition = "their paired difference is not significant"
        else:
            tie_condition = "their intervals overlap"
        return (
            f"{note} Ranks are by {self.primary_column.name}. "
            f"A range of ranks indicates a tie. Two rows tie if {tie_condition}."
        )

    @cached_property
    def caveats(self) -> list[str]:
        """The distinct caveats to show above the table."""
        if self.record.scale == external.EXTERNAL_SCALE:
            return [_EXTERNAL_CAVEAT]  # The page shows a record's caveat in each row's details.
        return list(dict.fromkeys(record_file.caveat for record_file in self.record_files))

    def select_external_boards(self, external_boards: Iterable["Board"]) -> list["Board"]:
        """Return the `external_boards` that have this board's evaluation set and primary metric.

        The result is empty if this board is itself external.
        """
        if self.record.scale == external.EXTERNAL_SCALE:
            return []
        evaluation_set = self.record.provenance.data[0]
        fingerprints = (evaluation_set.fingerprint, evaluation_set.references_digest)
        return [
            board
            for board in external_boards
            if board.primary_column.metric == self.primary_column.metric
            and board.record.provenance.data[0].fingerprint in fingerprints
        ]


def get_primary_column(record: Record) -> ResultColumn:
    """Return the column of the record's first metric over the whole main evaluation set.

    Falls back to the first column if the record reports that metric only for subsets.
    """
    first_column = record.columns[0]
    for column in record.columns:
        if column.metric == first_column.metric and _is_overall_column(column):
            return column
    return first_column


def get_subset_columns(record: Record) -> list[ResultColumn]:
    """Return the columns that score a subset of the images or another evaluation set."""
    return [column for column in record.columns if not _is_overall_column(column)]


def _round_scores(row: RowResult) -> Hashable:
    return frozenset(
        (column_name, *(round(number, _DUPLICATE_DECIMALS) for _, number in estimate))
        for column_name, estimate in row.metrics.items()
    )


def _is_overall_column(column: ResultColumn) -> bool:
    """Return whether `column` scores every image. Only such a column is named after its metric."""
    return column.name == column.metric
