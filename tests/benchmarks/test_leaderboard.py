"""Benchmarks building the site. There is no baseline, because no other tool reads these records."""

from functools import partial

import numpy as np
import pytest

from baselines.timing import OURS, run_benchmark, run_cc12m
from cc12m_leaderboard.site import build
from fixtures.synthetic_records import COMMITTED_RESULTS, write_record

COMMAND = "`cc12m leaderboard`"
FUNCTION = "Leaderboard's `build`"
ENTRY_POINTS = {
    COMMAND: lambda results, site: run_cc12m("leaderboard", results, "--out", site),
    FUNCTION: lambda results, site: build([results], site),
}


def test_committed_records(benchmark, tmp_path):
    benchmark.extra_info["note"] = "none exists"
    build_site = partial(ENTRY_POINTS[COMMAND], COMMITTED_RESULTS, tmp_path)
    run_benchmark(benchmark, f"{COMMAND}, the committed records, with plots", OURS, build_site, 2)
    assert any(tmp_path.glob("*.svg"))


@pytest.mark.parametrize(
    ("entry_point", "record_count", "table_count"),
    [
        (COMMAND, 10, 1),
        (COMMAND, 1000, 1),
        (FUNCTION, 10, 1),
        (FUNCTION, 100, 1),
        (FUNCTION, 1000, 1),
        (FUNCTION, 1000, 1000),
    ],
)
def test_synthetic_records_of_1000_images(
    benchmark, tmp_path, entry_point, record_count, table_count
):
    rng = np.random.default_rng(0)
    for index in range(record_count):
        rows = {f"system {index}": rng.normal(index / 20, 30, 1000)}
        write_record(tmp_path / f"in/{index}.json", rows, data=str(index % table_count))
    tables = "1 table" if table_count == 1 else f"{table_count:,} tables"
    group = f"{entry_point}, {record_count:,} synthetic records in {tables}"
    build_site = partial(ENTRY_POINTS[entry_point], tmp_path / "in", tmp_path / "site")
    run_benchmark(benchmark, group, OURS, build_site, 1 if record_count == 1000 else 3)
    if benchmark.stats:
        ms_per_record = 1e3 * benchmark.stats.stats.median / record_count
        benchmark.extra_info["note"] = f"none exists; {ms_per_record:.1f} ms per record"
    assert len(list(tmp_path.glob("site/*.csv"))) == table_count
