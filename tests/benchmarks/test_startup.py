"""Measures start-up time with new processes that do almost no work."""

from functools import partial

import pytest

from baselines.timing import OURS, run_benchmark, run_cc12m, run_python

FIRST_SCORE_SCRIPT = """
from {package}.cider.cider import Cider

references = {{n: [f"a dog {{n % 7}} on the lawn {{n % 3}}", f"dog {{n}}"] for n in range(50)}}
print(Cider().compute_score(references, {{n: [f"a dog {{n % 7}}"] for n in references}})[0])
"""
PACKAGES_BY_IMPLEMENTATION = {OURS: "cc12m.cocoeval", "pycocoevalcap": "pycocoevalcap"}


def score_in_subprocess(implementation):
    script = FIRST_SCORE_SCRIPT.format(package=PACKAGES_BY_IMPLEMENTATION[implementation])
    return float(run_python("-c", script))


def test_help(benchmark):
    benchmark.extra_info["note"] = "none"
    function = partial(run_cc12m, "--help")
    output = run_benchmark(benchmark, "Start-up, `cc12m --help`", OURS, function, rounds=7)
    assert "score" in output


@pytest.mark.parametrize("implementation", PACKAGES_BY_IMPLEMENTATION)
def test_import_and_first_score(benchmark, implementation):
    group = "Start-up, import and CIDEr of 50 images"
    function = partial(score_in_subprocess, implementation)
    actual = run_benchmark(benchmark, group, implementation, function, rounds=7)
    assert actual == pytest.approx(score_in_subprocess(OURS))
