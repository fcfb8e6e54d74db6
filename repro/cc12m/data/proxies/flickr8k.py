"""Partitions Flickr8k into disjoint proxy datasets for COCO, CC3M, CC12M and nocaps."""

import random
import re
from collections.abc import Iterable
from dataclasses import replace

from cc12m.data.dataset import Domain, Sample
from cc12m.data.datasets.flickr import Flickr8k
from cc12m.data.datasets.layout import EVALUATION_SPLITS, DataLayout
from cc12m.data.formats.shard_writer import write_shards
from cc12m.data.proxies.coco_writer import write_coco_dataset
from cc12m.errors import DataError

VERSION = 1
"""The cached stage's version. Increment it with any change to the generated data."""

# The concepts that are excluded from the fine-tuning set. They were selected by hand, as objects
# that Flickr8k mentions often enough to measure. Each entry lists the words for one concept.
NOVEL_CONCEPTS = (
    "bicycle bike biker bicyclist cyclist biking bmx",
    "motorcycle motorbike motorcyclist",
    "skateboard skateboarder skateboarding",
    "snowboard snowboarder snowboarding",
    "ski skier skiing",
    "surfboard surfer surf surfing",
    "horse pony horseback",
    "bird",
    "cow bull",
    "sheep",
    "boat",
    "kayak kayaker canoe",
    "car racecar",
    "truck",
    "bus",
    "train subway",
    "frisbee",
    "football",
    "soccer",
    "basketball",
    "baseball",
    "hockey",
    "guitar",
    "umbrella",
    "swing",
    "slide",
    "trampoline",
    "fountain",
    "tent",
    "sled",
)
_NOVEL_WORDS = " ".join(NOVEL_CONCEPTS).split()
_NOVEL_WORD_PATTERN = re.compile(rf"\b(?:{'|'.join(_NOVEL_WORDS)})(?:e?s)?\b", re.IGNORECASE)

_FINETUNE_FRACTION = 1 / 4  # 1,500 of the 6,000 training images. Not from the paper.
# The two pre-training proxies have the same size ratio as the real corpora.
_CC3M_PAIR_COUNT = 3_318_333
_CC12M_PAIR_COUNT = 12_423_374
_CC3M_FRACTION = _CC3M_PAIR_COUNT / (_CC3M_PAIR_COUNT + _CC12M_PAIR_COUNT)
_MIN_OUT_OF_DOMAIN_FRACTION = 0.8  # Of an image's captions, which must mention a novel concept.


def build_datasets(layout: DataLayout, flickr: Flickr8k) -> None:
    """Write the proxies for COCO, CC3M, CC12M and nocaps to their paths in `layout`.

    The training split is divided into a fine-tuning set without novel concepts and two
    pre-training corpora. The dev and test splits become the evaluation sets.

    Raises:
        DataError: The training split is too small to divide.
    """
    train = _merge_duplicates(flickr.iter_samples("train"))
    random.Random(0).shuffle(train)
    without_novel_concepts = [sample for sample in train if _count_novel_captions(sample) == 0]
    finetune = without_novel_concepts[: round(len(train) * _FINETUNE_FRACTION)]
    finetune_ids = {sample.id for sample in finetune}
    pretrain = [sample for sample in train if sample.id not in finetune_ids]
    cc3m_size = round(len(pretrain) * _CC3M_FRACTION)
    if not finetune or cc3m_size == 0:
        problem = f"its {len(train)} training photos are too few to divide into three sets"
        raise DataError(flickr.directory, problem, "Use a complete copy of the dataset")
    write_coco_dataset(*layout.coco, finetune)
    write_shards(layout.cc3m, pretrain[:cc3m_size])
    write_shards(layout.cc12m, pretrain[cc3m_size:])
    for split in EVALUATION_SPLITS:
        samples = list(flickr.iter_samples(split))
        domains = [classify_domain(sample) for sample in samples]
        write_coco_dataset(*layout.get_nocaps_paths(split), samples, domains)


def classify_domain(sample: Sample) -> Domain:
    """Return the nocaps domain of `sample`, from how many captions mention a novel concept.

    It is in-domain if none does, out-of-domain if at least 80% do, and otherwise near-domain.
    """
    novel_count = _count_novel_captions(sample)
    if novel_count == 0:
        return "in-domain"
    novel_fraction = novel_count / len(sample.captions)
    return "out-domain" if novel_fraction >= _MIN_OUT_OF_DOMAIN_FRACTION else "near-domain"


def _count_novel_captions(sample: Sample) -> int:
    return sum(1 for caption in sample.captions if _NOVEL_WORD_PATTERN.search(caption))


def _merge_duplicates(samples: Iterable[Sample]) -> list[Sample]:
    """Merge the captions of samples whose images are byte-identical.

    One image is in the training split twice, and must not appear in two proxy datasets.
    """
    merged: dict[object, Sample] = {}
    for sample in samples:
        key = sample.image or sample.id  # A sample without image bytes is keyed by its unique id.
        first = merged.setdefault(key, sample)
        if first is not sample:
            merged[sample.image] = replace(first, captions=first.captions + sample.captions)
    return list(merged.values())
