import re

import numpy as np
import pytest

from cc12m.data.dataset import Sample
from cc12m.data.datasets.coco import CocoDataset, NocapsDataset
from cc12m.data.datasets.flickr import Flickr8k
from cc12m.data.datasets.layout import DataLayout
from cc12m.data.proxies import demo, flickr8k
from cc12m.data.sharded_dataset import ShardedDataset

SIZES = demo.DemoSizes(coco=30, cc3m=5, cc12m=10, per_domain=20)
NOVEL_CONCEPTS = set(demo.CONCEPTS) - set(demo.COMMON_CONCEPTS)
NOVEL_OBJECT_PATTERN = re.compile(rf"\ban? ({'|'.join(NOVEL_CONCEPTS)})\b")


def test_real_flickr8k_is_partitioned_into_disjoint_proxies(real_data, tmp_path):
    layout = DataLayout(tmp_path)
    flickr8k.build_datasets(layout, Flickr8k(real_data / "flickr8k"))
    datasets = [
        list(dataset)
        for dataset in (
            CocoDataset(*layout.coco),
            ShardedDataset(layout.cc3m),
            ShardedDataset(layout.cc12m),
        )
    ]
    assert [len(samples) for samples in datasets] == [1500, 948, 3551]
    assert len({sample.image for samples in datasets for sample in samples}) == 5999
    assert sum(len(sample.captions) for samples in datasets for sample in samples) == 30_000
    finetune_captions = [text for sample in datasets[0] for text in sample.captions]
    words = {word for text in finetune_captions for word in text.lower().split()}
    assert not words & {"bike", "bikes", "horse", "surfer", "skis", "buses"}


@pytest.mark.parametrize(
    ("novel_count", "domain"),
    [(0, "in-domain"), (1, "near-domain"), (3, "near-domain"), (4, "out-domain")],
)
def test_domain_depends_on_the_number_of_captions_with_a_novel_concept(novel_count, domain):
    captions = ["Two Horses ."] * novel_count + ["A scarf in the sky ."] * (5 - novel_count)
    assert flickr8k.classify_domain(Sample("a", None, tuple(captions))) == domain


@pytest.fixture(scope="module")
def demo_layout(tmp_path_factory):
    layout = DataLayout(tmp_path_factory.mktemp("demo"))
    demo.build_datasets(layout, SIZES)
    return layout


def test_demo_scenes_are_deterministic(demo_layout, tmp_path):
    rebuilt = DataLayout(tmp_path)
    demo.build_datasets(rebuilt, SIZES)
    assert list(ShardedDataset(rebuilt.cc12m)) == list(ShardedDataset(demo_layout.cc12m))


def test_demo_domains_match_the_number_of_novel_objects(demo_layout):
    dataset = NocapsDataset(*demo_layout.get_nocaps_paths())
    novel_counts = {
        (dataset.domains[sample.id], len(NOVEL_OBJECT_PATTERN.findall(sample.captions[0].lower())))
        for sample in dataset
    }
    assert novel_counts == {("in-domain", 0), ("near-domain", 1), ("out-domain", 2)}


def test_demo_fine_tuning_set_has_no_novel_objects(demo_layout):
    captions = [" ".join(sample.captions).lower() for sample in CocoDataset(*demo_layout.coco)]
    assert not any(map(NOVEL_OBJECT_PATTERN.search, captions))


def test_every_demo_concept_has_a_distinct_visible_sprite():
    sprites = [np.asarray(demo._render_sprite(name)) for name in demo.CONCEPTS]
    assert len({sprite.tobytes() for sprite in sprites}) == len(sprites) > 200
    assert all((sprite[..., 3] > 0).mean() > 0.03 for sprite in sprites)
