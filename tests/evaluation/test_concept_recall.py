"""Concept counting, and concept recall by training frequency."""

from collections import Counter

import pytest

from cc12m.evaluation.concept_recall import ConceptRecallScorer, find_nouns

REFERENCES = [
    ["A dog runs on the grass.", "Two brown DOGS on grass", "A dog with a ball"],
    ["A man eats a durian", "Men with a durian", "Some durians"],
    ["The dog and the bus"],
]


@pytest.fixture
def scorer():
    return ConceptRecallScorer(find_nouns(REFERENCES), REFERENCES)


def test_a_caption_counts_once_per_noun_in_singular_or_plural(scorer):
    captions = ["Dogs, dogs and a dog", "brown buses on the grass", "a hotdog", "men"]
    assert scorer.count_concepts(captions) == {"dog": 1, "bus": 1, "grass": 1, "man": 1}


def test_recall_is_grouped_by_frequency_and_averaged_over_seeds(scorer):
    frequency = Counter(dog=10, man=99, grass=9, bus=1, ball=5000)
    runs = [["dogs", "a man", "a bus and a durian"], ["a ball", "durians", "a bus"]]
    bands = scorer.compute_recall(runs, frequency)
    # Each band is (min frequency, max frequency, concept count, mention count).
    assert [(band.least, band.most, band.concepts, band.mentions) for band in bands] == [
        (0, 0, 1, 1),  # durian
        (1, 9, 2, 2),  # grass and bus. "ball" is excluded, because only one reference has it.
        (10, 99, 2, 3),  # dog twice, and man
    ]
    assert [round(band.recall.value, 1) for band in bands] == [50, 50, 33.3]
