"""The lexicon, which parses TextBlob's data files, agrees with TextBlob's public API."""

import pytest
import wordfreq
from textblob.sentiments import PatternAnalyzer
from textblob.taggers import PatternTagger

from cc12m.curation.nlp import lexicon

FREQUENT_WORDS = [word for word in wordfreq.top_n_list("en", 10_000) if word.isalpha()]
UNKNOWN_WORD_SUFFIXES = (
    "ing ly s is ss ous able al ful ible ient ish ive less tic ed ate ify ise ize"
)


def tag_with_textblob(word):
    ((_, tag),) = PatternTagger().tag(word, tokenize=False)
    return tag


def test_tags_of_known_words_match_textblob():
    words = [word for word in FREQUENT_WORDS if lexicon.is_common_word(word)]
    assert len(words) > 5000
    assert list(map(lexicon.get_tag, words)) == list(map(tag_with_textblob, words))


def test_tags_of_unknown_words_match_textblob():
    suffixes = ["", *UNKNOWN_WORD_SUFFIXES.split()]
    words = [stem + suffix for stem in ("xqzvk", "xq-zvk", "98.7/65") for suffix in suffixes]
    assert list(map(lexicon.get_tag, words)) == list(map(tag_with_textblob, words))


def test_polarities_match_textblob():
    analyzer = PatternAnalyzer()
    expected = [round(100 * analyzer.analyze(word).polarity) for word in FREQUENT_WORDS]
    assert sum(polarity != 0 for polarity in expected) > 500
    assert list(map(lexicon.get_polarity, FREQUENT_WORDS)) == expected


@pytest.mark.parametrize(
    ("noun", "expected"),
    [("shoes", "shoe"), ("cookies", "cookie"), ("dog's", "dog"), ("<person>", "person")],
)
def test_stem_is_the_singular_without_a_possessive(noun, expected):
    assert lexicon.get_stem(noun) == expected
