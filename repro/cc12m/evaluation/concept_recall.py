"""Concept recall: how often predictions mention the references' nouns, by training frequency."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cc12m.metrics.bootstrap import average_over_seeds, resample
from cc12m.metrics.scores import POINTS_SCALE, FloatArray, Scores
from cc12m.results.record import ConceptBand

_WORD_PATTERN = re.compile(r"[^\W\d_]{2,}")  # Two or more letters.
# Two references must agree, because a single one may be wrong or may mention a minor detail.
_MIN_REFERENCES_PER_CONCEPT = 2

_Mention = tuple[int, str]
"""An image index and one of that image's concepts."""


@dataclass(frozen=True, eq=False)
class FrequencyBand:
    """The mentions of the concepts whose frequency is from `least` to `most`, inclusive."""

    least: int
    most: int
    mentions: list[_Mention]

    def describe(self) -> dict[str, int]:
        """Return the bounds, and the numbers of distinct `concepts` and of `mentions`."""
        return {
            "least": self.least,
            "most": self.most,
            "concepts": len({concept for _, concept in self.mentions}),
            "mentions": len(self.mentions),
        }


def find_nouns(references: Iterable[Sequence[str]]) -> dict[str, str]:
    """Map the singular and the plural of each noun in `references` to the singular.

    A word is a noun if TextBlob's lexicon tagger, which ignores context, tags it NN (singular) or
    NNS (plural).
    """
    from textblob.en import inflect, tag  # Imported here because it takes about 1 s.

    words = {word for texts in references for text in texts for word in _split_words(text)}
    tags = dict(tag(" ".join(sorted(words)), tokenize=False))
    singular_nouns = [word for word, word_tag in tags.items() if word_tag == "NN"]
    nouns = {inflect.pluralize(word, classical=False): word for word in singular_nouns}
    for word, word_tag in tags.items():
        if word_tag == "NNS" and word not in nouns:
            singular = inflect.singularize(word)
            nouns[word] = nouns[singular] = singular
    return nouns | {word: word for word in singular_nouns}


class ConceptRecallScorer:
    """Computes concept recall on one evaluation set.

    An image's concepts are the nouns in at least two of its references, or in its only reference.

    Args:
        nouns: The result of `find_nouns`.
        references: The reference captions of each image.
    """

    def __init__(self, nouns: Mapping[str, str], references: Sequence[Sequence[str]]) -> None:
        self.nouns = nouns
        self._concepts_by_image = [self.select_concepts(texts) for texts in references]

    def count_concepts(self, captions: Iterable[str]) -> Counter[str]:
        """Return, for each concept, the number of `captions` that mention it."""
        return Counter(concept for text in captions for concept in self._extract_concepts(text))

    def select_concepts(self, references: Sequence[str]) -> list[str]:
        """Return the concepts of the image that has these `references`."""
        min_count = min(_MIN_REFERENCES_PER_CONCEPT, len(references))
        counts = self.count_concepts(references)
        return [concept for concept, count in counts.items() if count >= min_count]

    def compute_recall(
        self, runs: Sequence[Sequence[str]], frequency: Counter[str]
    ) -> list[ConceptBand]:
        """Compute recall in the frequency bands 0, 1 to 9, 10 to 99, and so on.

        Args:
            runs: For each seed, one predicted caption per image.
            frequency: The number of training captions that mention each concept.

        Returns:
            The non-empty bands in increasing order, with recall averaged over seeds.
        """
        bands = self.group_by_frequency(frequency)
        if not bands:
            return []
        resampled_runs = [resample(self.score_bands(bands, predictions)) for predictions in runs]
        return [
            ConceptBand(
                **band.describe(),
                recall=average_over_seeds([run[band] for run in resampled_runs]).estimate,
            )
            for band in bands
        ]

    def group_by_frequency(self, frequency: Counter[str]) -> list[FrequencyBand]:
        """Return the non-empty bands of `compute_recall`, in increasing order."""
        # A band is identified by the number of decimal digits of its frequencies, and 0 has none.
        mentions_by_band: dict[int, list[_Mention]] = {}
        for image_index, concepts in enumerate(self._concepts_by_image):
            for concept in concepts:
                digit_count = len(str(frequency[concept])) if frequency[concept] > 0 else 0
                mentions_by_band.setdefault(digit_count, []).append((image_index, concept))
        return [
            FrequencyBand(
                least=10 ** (digit_count - 1) if digit_count > 0 else 0,
                most=10**digit_count - 1,
                mentions=mentions,
            )
            for digit_count, mentions in sorted(mentions_by_band.items())
        ]

    def score_bands(
        self, bands: Sequence[FrequencyBand], predictions: Sequence[str]
    ) -> dict[FrequencyBand, Scores]:
        """Return the recall of `predictions`, one per image, in each of `bands`."""
        predicted_concepts = [self._extract_concepts(text) for text in predictions]
        return {band: self._score_mentions(band.mentions, predicted_concepts) for band in bands}

    def _extract_concepts(self, text: str) -> set[str]:
        return {self.nouns[word] for word in _split_words(text) if word in self.nouns}

    def _score_mentions(
        self, mentions: Iterable[_Mention], predicted_concepts: Sequence[set[str]]
    ) -> Scores:
        statistics = np.zeros((len(self._concepts_by_image), 2))  # Hits and mentions per image.
        for image_index, concept in mentions:
            if concept in predicted_concepts[image_index]:
                statistics[image_index, 0] += 1
            statistics[image_index, 1] += 1
        return Scores(statistics, _compute_hit_rate, "concept recall")


def _split_words(text: str) -> list[str]:
    return _WORD_PATTERN.findall(text.lower())


def _compute_hit_rate(totals: FloatArray) -> FloatArray:
    """Return the percentage of hits, from `totals` of shape `[..., 2]`: hits and mentions."""
    return POINTS_SCALE * totals[..., 0] / np.maximum(totals[..., 1], 1)
