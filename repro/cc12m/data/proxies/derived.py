"""Derives the other tables' proxy datasets from the proxies for COCO and nocaps."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from cc12m.data.dataset import Sample
from cc12m.data.datasets.coco import CocoDataset, NocapsDataset
from cc12m.data.datasets.layout import DataLayout
from cc12m.data.datasets.narratives import write_narratives
from cc12m.data.formats.shard_writer import write_shards
from cc12m.data.proxies.coco_writer import write_coco_dataset
from cc12m.files import write_bytes, write_json

VERSION = 1
"""The cached stage's version. Increment it with any change to the generated data."""

_SENTENCES_PER_NARRATIVE = 3  # Three of Flickr8k's captions give about 35 words.


def build_datasets(layout: DataLayout, coco: CocoDataset, nocaps: NocapsDataset) -> None:
    """Write the proxies for COCO val, CC3M dev, Flickr30K and Localized Narratives.

    Args:
        layout: Gives the output paths.
        coco: The source of every training set.
        nocaps: The source of every evaluation set. The in-domain images replace COCO val, and
            the other images replace Open Images.
    """
    train = [replace(sample, id=f"train-{sample.id}") for sample in coco]
    test = [replace(sample, id=f"test-{sample.id}") for sample in nocaps]
    test_with_domains = list(zip(test, nocaps.domains.values(), strict=True))
    in_domain = [sample for sample, domain in test_with_domains if domain == "in-domain"]
    novel = [sample for sample, domain in test_with_domains if domain != "in-domain"]

    write_coco_dataset(*layout.coco_val, in_domain)
    single_reference = (replace(sample, captions=sample.captions[:1]) for sample in test)
    write_shards(layout.cc3m_dev, single_reference)
    _write_flickr30k(layout.flickr30k, train, test)

    _write_images(layout["coco_train_images"], train)
    _write_images(layout.open_images, novel)
    for name in ("coco_train", "flickr30k_train"):
        all_narratives = ((sample.id, build_narratives(sample.captions)) for sample in train)
        write_narratives(layout.get_narratives_stem(name), all_narratives)
    test_sets = {"coco_val": in_domain, "open_images_validation": novel, "flickr30k_test": test}
    for name, samples in test_sets.items():
        first_narrative = ((sample.id, build_narratives(sample.captions)[:1]) for sample in samples)
        write_narratives(layout.get_narratives_stem(name), first_narrative)


def build_narratives(captions: Sequence[str]) -> list[str]:
    """Return one narrative per caption: that caption and the next two, wrapping around."""
    sentences = [f"{caption.rstrip(' .')}." for caption in captions]
    length = min(_SENTENCES_PER_NARRATIVE, len(sentences))
    wrapped = sentences + sentences
    return [" ".join(wrapped[start : start + length]) for start in range(len(sentences))]


def _write_flickr30k(directory: Path, train: list[Sample], test: list[Sample]) -> None:
    """Write the images, and their captions and splits in Karpathy's format."""
    _write_images(directory / "flickr30k-images", train + test)
    entries = [
        {
            "filename": f"{sample.id}.jpg",
            "split": split,
            "sentences": [{"raw": caption} for caption in sample.captions],
        }
        for split, samples in (("train", train), ("test", test))
        for sample in samples
    ]
    write_json(directory / "dataset_flickr30k.json", {"images": entries})


def _write_images(directory: Path, samples: Iterable[Sample]) -> None:
    for sample in samples:
        if sample.image is not None:
            write_bytes(directory / f"{sample.id}.jpg", sample.image)
