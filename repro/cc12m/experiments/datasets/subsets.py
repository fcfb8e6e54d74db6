"""Subsets of a corpus, which share its image features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from cc12m.data.dataset import ImageId
from cc12m.experiments.datasets.catalog import DataSource
from cc12m.results.record import CurationSummary


@dataclass(frozen=True, eq=False, kw_only=True)
class CorpusSubset(DataSource):
    """A training set that reads the feature store of `corpus`. Build one with `create`.

    Subsets with the same `corpus` and `captions` hold out the same images. At the same `offset`,
    each one's training images include those of every smaller one.

    Attributes:
        corpus: The source of the images.
        captions: The selected images' captions, by sample id. None selects every image with its
            own captions.
        size_limits: Reduces the number of training images to that of the smallest of these.
        fraction: Then reduces it to this fraction.
        offset: The fraction of the reduced images to skip before `fraction` is taken.
        weight: This subset's fraction of each batch, if it is part of a `Mixture`.
        curation: The rules that selected the captions, for the report.
    """

    corpus: DataSource
    captions: Mapping[ImageId, Sequence[str]] | None = None
    size_limits: Sequence["CorpusSubset"] = ()
    fraction: float = 1
    offset: float = 0
    weight: float | None = None
    curation: CurationSummary | None = None

    @classmethod
    def create(
        cls,
        corpus: DataSource,
        name: str,
        description: str,
        *,
        captions: Mapping[ImageId, Sequence[str]] | None = None,
        curation: CurationSummary | None = None,
    ) -> Self:
        """Return a subset of `corpus`. The arguments are the attributes of the same names."""
        return cls(
            name, description, corpus.dataset, corpus=corpus, captions=captions, curation=curation
        )

    @property
    def image_source(self) -> DataSource:
        return self.corpus


@dataclass(frozen=True)
class Mixture:
    """A training set whose batches draw on each of `components` in proportion to its `weight`."""

    name: str
    components: Sequence[CorpusSubset]
