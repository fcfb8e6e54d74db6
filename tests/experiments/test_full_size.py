"""The `paper` scale's real settings, with only the step counts reduced. Skipped by default."""

import json
import math
import os
import subprocess
import sys

import pytest
from safetensors import safe_open

from cc12m.config import flatten_settings
from cc12m.experiments.scales import PAPER, configured
from cc12m.experiments.tables import TABLES
from cc12m.results import Record

pytestmark = pytest.mark.skipif(
    not os.environ.get("CC12M_TEST_FULL_SIZE"), reason="set CC12M_TEST_FULL_SIZE=1"
)

FEW_STEPS_CONFIG = """
pretrain.steps = 3
finetune.steps = 1
adapt.steps = 2
matching.pretrain.steps = 3
matching.finetune.steps = 1
"""
# Twelve layers, each with at least self-attention and a feed-forward block.
MIN_PARAMETER_COUNT = 12 * (4 * 512 * 512 + 2 * 512 * 2048)


def count_parameters(model_directory):
    with safe_open(model_directory / "model.safetensors", "np") as weights:
        names = weights.keys()
        return sum(math.prod(weights.get_slice(name).get_shape()) for name in names)


def test_paper_settings_produce_every_table(
    full_data_directory, cache_directory, output_directory, tmp_path
):
    config_path = tmp_path / "few_steps.toml"
    config_path.write_text(FEW_STEPS_CONFIG)
    defaults = flatten_settings(PAPER.model_dump())
    overridden = flatten_settings(configured(PAPER, config_path).model_dump())
    assert all(key.endswith(".steps") for key in defaults if overridden[key] != defaults[key])

    command = [sys.executable, "-m", "cc12m", "reproduce", "all", "--scale", "paper"]
    command += ["--data", full_data_directory, "--config", config_path]
    command += ["--out", output_directory, "--cache", cache_directory]
    subprocess.run(command, check=True)

    for table, row_count in zip(TABLES, [6, 4, 3, 2, 11], strict=True):
        record = Record.load(output_directory / f"{table}.json")
        assert (record.scale, len(record.rows)) == ("paper", row_count)
        assert record.claims
        assert (output_directory / f"{table}.md").stat().st_size
        for row in record.rows:
            assert all(math.isfinite(estimate.value) for estimate in row.metrics.values())
            model_directory = output_directory / row.runs[0].model
            dimensions = json.loads((model_directory / "config.json").read_text())["dimensions"]
            assert (dimensions["feature_width"], dimensions["tag_classes"]) == (768, 1000)
            parameter_count = count_parameters(model_directory)
            assert parameter_count > MIN_PARAMETER_COUNT
        print(f"{table}: {row_count} rows, {parameter_count:,} parameters")
