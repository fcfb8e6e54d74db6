"""Fixtures that run the `paper` scale's code path on tiny datasets and a tiny random backbone."""

import pytest

from cc12m.cache import Cache
from cc12m.experiments.nocaps import nocaps
from cc12m.experiments.run import reproduce, reproduce_each
from cc12m.experiments.scales import PAPER, MatchingSettings
from cc12m.experiments.tables import TABLES
from cc12m.models.backbone import ImageInput
from cc12m.models.beam_search import Decoding
from fixtures import tiny_vision
from fixtures.paper_datasets import write_nocaps_table_datasets, write_remaining_datasets
from oracles.captioner import TINY_ARCHITECTURE


@pytest.fixture(scope="session")
def scale(tmp_path_factory):
    """The `paper` scale with tiny models and a few training steps."""

    def shorten_schedule(schedule, steps):
        return schedule.replace(steps=steps, warmup=1, learning_rate=0.02)

    backbone = tiny_vision.save_backbone(tmp_path_factory.mktemp("backbone"))
    return PAPER.model_copy(
        update={
            "image_input": ImageInput(backbone, side=56, grid=4),
            "architecture": TINY_ARCHITECTURE,
            "max_tokens": 32,
            "pretrain": shorten_schedule(PAPER.pretrain, 12),
            "finetune": shorten_schedule(PAPER.finetune, 1),
            "adapt": shorten_schedule(PAPER.adapt, 2),
            "decoding": Decoding(beams=2, length_penalty=1.0, max_tokens=8),
            "narratives": Decoding(beams=2, length_penalty=1.0, max_tokens=256),
            "matching": MatchingSettings(
                architecture=TINY_ARCHITECTURE,
                pretrain=shorten_schedule(PAPER.matching.pretrain, 4),
                finetune=shorten_schedule(PAPER.matching.finetune, 1),
            ),
        }
    )


@pytest.fixture
def data_directory(tmp_path):
    """A data directory with only the nocaps table's datasets."""
    return write_nocaps_table_datasets(tmp_path / "data")


@pytest.fixture
def full_data_directory(data_directory):
    """`data_directory`, extended with the datasets of all other tables."""
    return write_remaining_datasets(data_directory)


@pytest.fixture
def cache_directory(tmp_path):
    """The default cache of `run_table` and `run_all_tables`."""
    return tmp_path / "cache"


@pytest.fixture
def output_directory(tmp_path):
    """The default output directory of `run_table` and `run_all_tables`."""
    return tmp_path / "out"


@pytest.fixture
def run_table(scale, data_directory, cache_directory, output_directory):
    """`reproduce`, with the nocaps table and the fixtures above as defaults."""

    def run_table(
        table_factory=nocaps,
        *,
        scale=scale,
        cache_directory=cache_directory,
        out=output_directory,
        seeds=1,
        corpora=None,
    ):
        return reproduce(
            table_factory,
            scale,
            data=data_directory,
            out=out,
            cache=Cache(cache_directory),
            seeds=seeds,
            corpora=corpora,
        )

    return run_table


@pytest.fixture
def run_all_tables(scale, full_data_directory, cache_directory, output_directory):
    """A function that runs all five tables, and returns their records by table name."""

    def run_all_tables(corpora=None):
        records = reproduce_each(
            list(TABLES.values()),
            scale,
            data=full_data_directory,
            out=output_directory,
            cache=Cache(cache_directory),
            corpora=corpora,
        )
        return {record.table: record for record in records}

    return run_all_tables
