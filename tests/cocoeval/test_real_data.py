"""A full evaluation on real data, in a subprocess. `pytest -s` prints its peak memory."""

import json
import subprocess
import sys

import pytest

from cc12m.cocoeval import Meteor
from fixtures.caption_sets import PUBLISHED_SCORES, read_evaluation_set, write_coco_files

# It reads VmHWM, because the peak that `getrusage` reports is inherited from the parent process.
EVALUATION_SCRIPT = """
import json, re, sys
from pycocotools.coco import COCO
from cc12m.cocoeval import COCOEvalCap

coco = COCO(sys.argv[1])
evaluator = COCOEvalCap(coco, coco.loadRes(sys.argv[2]))
evaluator.evaluate()
peak_kilobytes = int(re.search(r"VmHWM:\\s*(\\d+) kB", open("/proc/self/status").read())[1])
print(json.dumps([evaluator.eval, peak_kilobytes * 1024 / 1e6]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize("name", PUBLISHED_SCORES)
def test_published_scores_are_reproduced_in_under_300_mb(real_data, tmp_path, name):
    # Build METEOR's index first, because that one-time step needs more memory than scoring.
    Meteor().compute_score({0: ["a"]}, {0: ["a"]})
    paths = write_coco_files(tmp_path, *read_evaluation_set(real_data, name))
    output = subprocess.check_output([sys.executable, "-c", EVALUATION_SCRIPT, *paths])

    scores, peak_megabytes = json.loads(output.splitlines()[-1])
    print(f"\n{name}: {peak_megabytes:.0f} MB", end=" ")
    assert peak_megabytes < 300
    for metric, published in PUBLISHED_SCORES[name].items():
        assert 100 * scores[metric] == pytest.approx(published, abs=0.05)
