"""Times token counting on a synthetic TSV. For CC12M's size, set CC12M_BENCHMARK_ROWS=12423374."""

import json
import os
import shutil
from functools import cache, partial
from itertools import product

import pytest

from baselines import token_counting
from baselines.timing import OURS, run_benchmark, run_cc12m, run_python
from cc12m.curation.statistics import describe
from synthetic_corpus import generate_sentences, write_corpus

SMALL_ROW_COUNT = 10_000
LARGE_ROW_COUNT = int(os.environ.get("CC12M_BENCHMARK_ROWS", 1_000_000))
ALL_IMPLEMENTATIONS = [OURS, *token_counting.BASELINES]
FAST_IMPLEMENTATIONS = [OURS, "polars"]
describe_cached = cache(describe)


@pytest.fixture(scope="module")
def corpus_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("statistics")
    sentences = generate_sentences()
    yield {
        row_count: write_corpus(directory / f"{row_count}.tsv", row_count, sentences)
        for row_count in (SMALL_ROW_COUNT, LARGE_ROW_COUNT)
    }
    shutil.rmtree(directory)


def get_round_count(row_count, implementation):
    if row_count == SMALL_ROW_COUNT:
        return 5
    return 1 if implementation == "Counter loop" else 2


@pytest.mark.parametrize(
    ("row_count", "implementation"),
    [
        *product([SMALL_ROW_COUNT], ALL_IMPLEMENTATIONS),
        *product([LARGE_ROW_COUNT], FAST_IMPLEMENTATIONS),
    ],
)
def test_command(benchmark, corpus_paths, row_count, implementation):
    path = corpus_paths[row_count]

    def run_command():
        if implementation == OURS:
            return json.loads(run_cc12m("stats", path, "--json"))["corpora"][0]
        return json.loads(run_python(token_counting.__file__, implementation, path))

    group = f"`cc12m stats`, {row_count:,} synthetic rows"
    rounds = get_round_count(row_count, implementation)
    actual = run_benchmark(benchmark, group, implementation, run_command, rounds)
    expected = describe_cached(path, "auto").as_dict()
    assert actual["types"] == expected["types"]
    assert actual["length_counts"] == expected["length_counts"]
    assert actual["top_tokens"].items() <= expected["top_tokens"].items()


@pytest.mark.parametrize(
    ("row_count", "tokenizing", "implementation"),
    [
        *product([SMALL_ROW_COUNT, LARGE_ROW_COUNT], ["auto"], ALL_IMPLEMENTATIONS),
        *product([LARGE_ROW_COUNT], ["never"], FAST_IMPLEMENTATIONS),
    ],
)
def test_function(benchmark, corpus_paths, row_count, tokenizing, implementation):
    path = corpus_paths[row_count]
    rounds = get_round_count(row_count, implementation)
    group = f"`describe`, {row_count:,} synthetic rows"
    if tokenizing == "never":
        group += ", only split"
    if implementation == OURS:
        function = partial(describe, path, tokenizing)
        assert run_benchmark(benchmark, group, implementation, function, rounds).pairs == row_count
        return
    function = partial(token_counting.BASELINES[implementation], path, tokenizing != "never")
    token_counts, length_counts = run_benchmark(benchmark, group, implementation, function, rounds)
    statistics = describe_cached(path, tokenizing)
    differences = statistics.get_top_tokens(statistics.types).items() ^ token_counts.items()
    assert not differences
    histogram = {length: count for length, count in enumerate(statistics.lengths) if count}
    assert histogram == length_counts
