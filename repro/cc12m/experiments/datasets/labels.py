"""The names, descriptions and caveats that reports show for each scale's datasets.

Every mapping is keyed by the dataset's attribute name in `DataCatalog`.
"""

from typing import NamedTuple

from cc12m.data.datasets.flickr import SplitAuthor
from cc12m.data.proxies import demo, flickr8k


class DatasetLabel(NamedTuple):
    """A dataset's display name, and the description that reports print after it."""

    name: str
    description: str


PUBLISHED_IMAGE_COUNTS = {
    "cc3m": 3_318_333,
    "cc12m": 12_423_374,
    "coco": 118_287,
    "nocaps": 4_500,
    "nocaps_test": 10_600,
    "coco_val": 5_000,
    "cc3m_dev": 15_840,
    "locnar_coco_train": 118_287,
    "locnar_coco_val": 5_000,
    "locnar_open_images": 41_620,
    "flickr30k_test": 1_000,
}
"""As stated by each dataset's authors. The size of Flickr30K train depends on the split."""

PAPER_LABELS = {
    "cc3m": DatasetLabel(
        "CC3M", f"the training pairs that were on disk, of {PUBLISHED_IMAGE_COUNTS['cc3m']:,}."
    ),
    "cc12m": DatasetLabel(
        "CC12M", f"the pairs that were on disk, of {PUBLISHED_IMAGE_COUNTS['cc12m']:,}."
    ),
    "coco": DatasetLabel("COCO", "the captions of train2017."),
    "nocaps": DatasetLabel(
        "nocaps", "the validation split, with the domains of its annotation file."
    ),
    "nocaps_test": DatasetLabel("nocaps test", "the test images, whose references are not public."),
    "coco_val": DatasetLabel("COCO val", "the captions of val2017."),
    "cc3m_dev": DatasetLabel(
        "CC3M dev",
        f"the validation pairs that were on disk, of {PUBLISHED_IMAGE_COUNTS['cc3m_dev']:,}.",
    ),
    "locnar_coco_train": DatasetLabel("LocNar COCO train", "the narratives of train2017."),
    "locnar_coco_val": DatasetLabel("LocNar COCO val", "the narratives of val2017."),
    "locnar_open_images": DatasetLabel(
        "LocNar Open Images", "the narratives of its validation split."
    ),
    "flickr30k_train": DatasetLabel("Flickr30K train", "the training split."),
    "flickr30k_test": DatasetLabel("Flickr30K test", "the test split."),
    "locnar_flickr30k_train": DatasetLabel(
        "LocNar Flickr30K train", "the training split's narratives."
    ),
    "locnar_flickr30k_test": DatasetLabel("LocNar Flickr30K test", "the test split's narratives."),
}
_FLICKR30K_SPLIT_DESCRIPTIONS: dict[SplitAuthor, str] = {
    "Karpathy": "as defined by Karpathy and Fei-Fei",
    "Entities": "as defined by Flickr30K Entities, and not comparable with Karpathy's split",
}
PAPER_CAVEAT = (
    "The paper's datasets, with open image features in place of its internal ones. Many corpus "
    "URLs are dead, so compare orderings with the paper's, not absolute scores."
)

_PROXY_NARRATIVE_NOTE = "made by concatenating three captions, not by narration"
_DERIVED_LABELS = {
    "coco_val": ("familiar set", "The evaluation set's in-domain images"),
    "cc3m_dev": ("one-reference set", "The evaluation set, with each image's first reference"),
    "locnar_coco_train": (
        "fine-tuning narratives",
        f"The fine-tuning set's images, with texts {_PROXY_NARRATIVE_NOTE}",
    ),
    "locnar_coco_val": (
        "familiar narratives",
        f"The evaluation set's in-domain images, each with one text {_PROXY_NARRATIVE_NOTE}",
    ),
    "locnar_open_images": (
        "novel narratives",
        f"The evaluation set's other images, each with one text {_PROXY_NARRATIVE_NOTE}",
    ),
    "flickr30k_train": ("retrieval training set", "The fine-tuning set"),
    "flickr30k_test": ("retrieval test set", "The evaluation set"),
    "locnar_flickr30k_train": (
        "retrieval training narratives",
        f"The fine-tuning set's images, with texts {_PROXY_NARRATIVE_NOTE}",
    ),
    "locnar_flickr30k_test": (
        "retrieval test narratives",
        f"The evaluation set's images, each with one text {_PROXY_NARRATIVE_NOTE}",
    ),
}


def _build_proxy_labels(
    *, cc3m: str, cc12m: str, coco: str, nocaps: str
) -> dict[str, DatasetLabel]:
    """Label a scale's proxy datasets. Each argument describes the proxy for that dataset."""
    base_labels = {
        "cc3m": ("small corpus", cc3m),
        "cc12m": ("large corpus", cc12m),
        "coco": ("fine-tuning set", coco),
        "nocaps": ("evaluation set", nocaps),
    }
    return {
        key: DatasetLabel(name, f"proxy for {PAPER_LABELS[key].name}. {description}.")
        for key, (name, description) in (base_labels | _DERIVED_LABELS).items()
    }


DEMO_LABELS = _build_proxy_labels(
    cc3m="Synthetic scenes of the frequent concepts, with one clean caption each",
    cc12m=f"Synthetic scenes of all {len(demo.CONCEPTS)} concepts, with noisy alt-text",
    coco=f"Synthetic scenes of the {len(demo.COMMON_CONCEPTS)} most frequent concepts",
    nocaps="Synthetic scenes in which none, one or both objects are novel concepts",
)
DEMO_CAVEAT = (
    "Synthetic data, drawn with OpenMoji (CC BY-SA 4.0). Pre-training helps by construction, so "
    "this table tests the pipeline and is no evidence about the paper."
)


def build_flickr30k_label(key: str, split_author: SplitAuthor) -> DatasetLabel:
    """Label the Flickr30K dataset `key` with the author of its split."""
    name, description = PAPER_LABELS[key]
    split_description = _FLICKR30K_SPLIT_DESCRIPTIONS[split_author]
    return DatasetLabel(
        f"{name} ({split_author})", f"{description.removesuffix('.')}, {split_description}."
    )


def build_flickr8k_labels(split: str) -> dict[str, DatasetLabel]:
    """Label the proxy datasets built from Flickr8k, which is evaluated on `split`."""
    novel_count = len(flickr8k.NOVEL_CONCEPTS)
    return _build_proxy_labels(
        cc3m="Flickr8k training photos outside the fine-tuning set",
        cc12m="The remaining training photos. The corpus sizes have the ratio of CC12M to CC3M",
        coco=f"Flickr8k training photos whose captions name none of {novel_count} novel concepts",
        nocaps=f"Flickr8k's {split} split. A photo is in-domain if no reference names a novel "
        "concept, and out-of-domain if four in five do",
    )


def build_flickr8k_caveat(unlisted_image_count: int) -> str:
    """Build the `flickr8k` caveat. `unlisted_image_count` photos are in no official split."""
    return (
        "Proxy datasets built from Flickr8k (Hodosh et al., 2013; its splits exclude "
        f"{unlisted_image_count} captioned photos). They can show the effect of corpus size and "
        "concept coverage, not that of relaxed filters or web text, and the scores are not "
        "comparable with the paper's."
    )
