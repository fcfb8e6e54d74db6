"""Runs all checks, or updates the committed files that they compare against."""

import difflib
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cc12m.cache import Cache
from cc12m.errors import UserError
from cc12m.experiments.datasets.catalog import open_catalog
from cc12m.experiments.scales import DEMO, FLICKR8K, Scale
from cc12m.experiments.tables import TABLES
from cc12m.files import write_text
from cc12m.progress import print_notice
from cc12m.results import Record, external
from cc12m_leaderboard.discovery import RecordFile, discover_results
from cc12m_leaderboard.markers import fill_marked_tables
from regression import ablation, loss_curves
from regression.check_log import CheckLog
from regression.consistency import check_consistency
from regression.published import check_published_scores, write_published_records
from regression.record_update import check_reproducible, copy_record
from regression.rescoring import check_rescoring
from regression.retraining import compare_records
from regression.training import train_tables

_COMMITTED_SEED_COUNT = 3


@dataclass(frozen=True)
class RegressionRunner:
    """The regression check of one checkout.

    Attributes:
        root: The root of the checkout.
        data_directory: The real datasets listed in docs/development.md.
        retrain_flickr8k: Retrain the `flickr8k` tables in addition to `demo`.
        table: The name of one table, or `all`.
        demo_directory: An empty directory in which to keep the `demo` run, for reuse by the tests.

    Raises:
        UserError: `root` is not a checkout, `table` is unknown, or the real data is missing.
    """

    root: Path
    data_directory: Path | None = None
    retrain_flickr8k: bool = False
    table: str = "all"
    demo_directory: Path | None = None

    def __post_init__(self) -> None:
        if not (self.root / "leaderboard").is_dir():
            raise UserError("Run the regression check from the root of a checkout.")
        if self.retrain_flickr8k and not self.data_directory:
            raise UserError("--flickr8k needs the real data. Set CC12M_TEST_DATA to its directory.")
        if self.table not in (*TABLES, "all"):
            raise UserError(f"There is no table {self.table!r}. Choose from {', '.join(TABLES)}.")

    def run_checks(self) -> CheckLog:
        """Run every check, fastest first, and return the log."""
        log = CheckLog()
        with _report_section("Records are internally consistent", log):
            for record_file in discover_results([self._results_directory]).records:
                check_consistency(record_file, log)
        with _report_section("Pages match the records", log):
            for page, actual, expected in self._iter_pages():
                diff = difflib.unified_diff(
                    actual.splitlines(), expected.splitlines(), n=0, lineterm=""
                )
                changes = list(diff)[2:]  # Skip the ---/+++ header lines.
                lines = ["its tables are out of date. Run with --pages", *changes]
                log.expect(actual == expected, str(page.relative_to(self.root)), "\n".join(lines))
        with _report_section("Loss curves match", log):
            for name, schedule in loss_curves.SCHEDULES.items():
                loss_curves.check_loss_curve(name, schedule, log)
        self._check_scale(DEMO, log)
        if self.data_directory:
            self._check_scale(FLICKR8K, log)
            with _report_section("Scores of published predictions match", log):
                records_directory = self._results_directory / external.EXTERNAL_SCALE
                check_published_scores(self.data_directory, records_directory, log)
        else:
            print_notice("Without CC12M_TEST_DATA, flickr8k and published systems are skipped.")
        return log

    def _check_scale(self, scale: Scale, log: CheckLog) -> None:
        committed = self._load_records(self._results_directory / scale.name)
        data_directory = self._get_data_directory(scale)
        with tempfile.TemporaryDirectory() as temporary_directory:
            working_directory = Path(temporary_directory)
            if scale is DEMO and self.demo_directory:
                working_directory = self.demo_directory
            if scale in self._retrained_scales:
                output_directory = train_tables(
                    working_directory, scale.name, self.table, data_directory=data_directory
                )
                with _report_section(f"Retrained {scale.name} scores are within tolerance", log):
                    max_tolerance_fraction = max(
                        compare_records(
                            file.record, Record.load(output_directory / file.path.name), log
                        )
                        for file in committed
                    )
                print(f"The largest difference is {max_tolerance_fraction:.0%} of its tolerance.")
            cache = Cache(working_directory / "cache")
            catalog = open_catalog(scale, data_directory, "test", cache)
            with _report_section(f"Scores of {scale.name} predictions match", log):
                for record_file in committed:
                    check_rescoring(record_file, catalog, log)

    def update_records(self, run_directories: Sequence[Path] = ()) -> None:
        """Replace the committed records, and regenerate the pages that show them.

        The published systems' records are regenerated too if `data_directory` is set.

        Args:
            run_directories: Output directories of `cc12m reproduce`. If empty, the tables are
                trained first.
        """
        with tempfile.TemporaryDirectory() as temporary_directory:
            if not run_directories:
                run_directories = [
                    train_tables(
                        Path(tempfile.mkdtemp(dir=temporary_directory)),
                        scale.name,
                        self.table,
                        _COMMITTED_SEED_COUNT,
                        self._get_data_directory(scale),
                    )
                    for scale in self._retrained_scales
                ]
            records = [file for path in run_directories for file in self._load_records(path)]
            if self.data_directory:
                paths = write_published_records(self.data_directory, Path(temporary_directory))
                records += map(RecordFile.load, paths)
            for record_file in records:
                check_reproducible(record_file)
            for record_file in records:
                copy_record(record_file, self._results_directory)
        print(f"Updated {len(records)} records in {self._results_directory}")
        self.update_pages()

    def check_ablation(self) -> CheckLog:
        """Repeat the committed ablation with one seed, and return the log."""
        log = CheckLog()
        path = self._results_directory / ablation.DIRECTORY_NAME / ablation.RECORD_NAME
        committed = Record.load(path)
        with tempfile.TemporaryDirectory() as directory:
            retrained = Record.load(self._run_ablation(Path(directory), seed_count=1))
        with _report_section("The retrained ablation is within tolerance", log):
            ablation.compare_pair_counts(committed, retrained, log)
            ablation.compare_model_free_rejections(committed, retrained, log)
            compare_records(committed, retrained, log)
        return log

    def update_ablation(self, run_directory: Path | None = None) -> None:
        """Replace the committed ablation with the one in `run_directory`, or with a new run."""
        with tempfile.TemporaryDirectory() as directory:
            if run_directory:
                path = run_directory / ablation.RECORD_NAME
            else:
                path = self._run_ablation(Path(directory), _COMMITTED_SEED_COUNT)
            copy_record(RecordFile.load(path), self._results_directory, ablation.DIRECTORY_NAME)
        self.update_pages()

    def _run_ablation(self, working_directory: Path, seed_count: int) -> Path:
        if not self.data_directory:
            raise UserError("--ablation needs the real data. Set CC12M_TEST_DATA to its directory.")
        return ablation.run_ablation(working_directory, self.data_directory, seed_count)

    def update_pages(self) -> None:
        """Regenerate the marked tables of README.md and docs/ from the committed records."""
        for page, current_text, generated_text in self._iter_pages():
            if current_text != generated_text:
                write_text(page, generated_text)
                print(f"Updated {page}")

    def _iter_pages(self) -> Iterator[tuple[Path, str, str]]:
        """Yield each page with its current text and its regenerated text."""
        for page in (self.root / "README.md", *sorted(self.root.glob("docs/*.md"))):
            yield page, page.read_text("utf-8"), fill_marked_tables(page, self._results_directory)

    def _load_records(self, directory: Path) -> list[RecordFile]:
        names = TABLES if self.table == "all" else [self.table]
        return [RecordFile.load(directory / f"{name}.json") for name in names]

    def _get_data_directory(self, scale: Scale) -> Path | None:
        if scale is DEMO or not self.data_directory:
            return None
        return self.data_directory.resolve() / scale.name

    @property
    def _results_directory(self) -> Path:
        return self.root / "leaderboard/results"

    @property
    def _retrained_scales(self) -> list[Scale]:
        return [DEMO, FLICKR8K] if self.retrain_flickr8k else [DEMO]


@contextmanager
def _report_section(title: str, log: CheckLog) -> Iterator[None]:
    """Print the section's failures when it ends, before the next, slower section starts."""
    initial_check_count, initial_failure_count = log.check_count, len(log.failures)
    yield
    failures = log.failures[initial_failure_count:]
    check_count = log.check_count - initial_check_count
    print(f"{title}: {check_count:,} checks, {len(failures):,} failed.", flush=True)
    for failure in failures:
        print(f"FAILED {failure}", flush=True)
