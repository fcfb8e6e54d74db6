"""Times the text rules against the same rules in datatrove, and checks that their outputs agree.

Both read Parquet, and write the kept pairs and the rejects with their reasons.
"""

import itertools
import math
import os
from functools import cache, partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from baselines import datatrove_pipeline
from baselines.datatrove_pipeline import UNSUPPORTED_RULES
from baselines.timing import OURS, run_benchmark, run_cc12m, run_python
from cc12m.curation.pipeline import curate
from cc12m.curation.preset import Preset
from fixtures.alt_text import generate_captions, read_datatrove_outcomes, read_outcomes

SMALL_ROW_COUNT = 1000
LARGE_ROW_COUNT = int(os.environ.get("CC12M_BENCHMARK_ROWS", 200_000))


@pytest.fixture(scope="module")
def get_crawl(tmp_path_factory):
    """Return a function that writes a synthetic crawl of `row_count` rows, once for each size.

    A large crawl has one file per core, because datatrove parallelizes over files.
    """

    @cache
    def write_crawl(row_count):
        directory = tmp_path_factory.mktemp("crawl")
        ids = [str(row) for row in range(row_count)]
        urls = [f"https://images.example.com/uploads/2020/{row}.jpg" for row in ids]
        table = pa.table({"id": ids, "url": urls, "caption": generate_captions(row_count)})
        rows_per_file = max(SMALL_ROW_COUNT, math.ceil(row_count / os.cpu_count()))
        for index, start in enumerate(range(0, row_count, rows_per_file)):
            pq.write_table(table.slice(start, rows_per_file), directory / f"{index:03d}.parquet")
        return directory

    return write_crawl


def run_command(preset_name, input_directory, output_directory):
    options = ["--preset", preset_name, "--skip", ",".join(UNSUPPORTED_RULES)]
    run_cc12m("curate", input_directory, *options, "--out", output_directory)


def run_function(preset_name, input_directory, output_directory):
    curate(input_directory, output_directory, Preset.load(preset_name).without(UNSUPPORTED_RULES))


ENTRY_POINTS = {
    "cc12m curate": {
        OURS: run_command,
        "datatrove": partial(run_python, datatrove_pipeline.__file__),
    },
    "curate": {OURS: run_function, "datatrove": datatrove_pipeline.run_pipeline},
}


@pytest.mark.parametrize("implementation", [OURS, "datatrove"])
@pytest.mark.parametrize(
    ("entry_point", "preset_name", "row_count"),
    [
        *itertools.product(ENTRY_POINTS, ["cc12m"], [SMALL_ROW_COUNT, LARGE_ROW_COUNT]),
        ("curate", "cc3m", LARGE_ROW_COUNT),
    ],
)
def test_text_rules(
    benchmark, get_crawl, tmp_path, entry_point, preset_name, row_count, implementation
):
    input_directory = get_crawl(row_count)
    run_indices = itertools.count()

    def run_implementation(name):
        output_directory = tmp_path / str(next(run_indices))
        ENTRY_POINTS[entry_point][name](preset_name, input_directory, output_directory)
        return output_directory

    group = f"`{entry_point}`, {preset_name.upper()}'s text rules, {row_count:,} synthetic rows"
    rounds = 2 if implementation == OURS else 1
    if row_count == SMALL_ROW_COUNT:
        rounds = 3
    function = partial(run_implementation, implementation)
    output_directory = run_benchmark(benchmark, group, implementation, function, rounds)
    if implementation != OURS:
        assert read_datatrove_outcomes(output_directory) == read_outcomes(run_implementation(OURS))
