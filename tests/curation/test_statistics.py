"""`describe` and `long_tail`, against independent implementations and CC3M's validation file."""

import re
import statistics
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import wordcloud
from hypothesis import given, settings
from hypothesis import strategies as st

from baselines.token_counting import count_with_counter
from cc12m.curation.statistics import LongTailWord, describe, long_tail
from cc12m.errors import DataError

CC3M_VALIDATION = "cc3m/Validation_GCC-1.1.0-Validation.tsv"
FRAGMENTS = [*"aQé東7.,-$' \xa0\xad", "'s", "'d", "don't ", " can't", "Mr.", "<PERSON>"]
CAPTION_STRATEGY = st.lists(st.sampled_from(FRAGMENTS), max_size=8).map("".join)


@pytest.fixture(scope="module")
def describe_captions(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "pairs.parquet"

    def describe_captions(captions, tokenizing="auto"):
        pq.write_table(pa.table({"caption": pa.array(captions, pa.string())}), path)
        return describe(path, tokenizing)

    return describe_captions


def detokenize(caption):
    text = re.sub(r" ([.,:;!?]|'[a-z]+)(?= |$)", r"\1", caption)
    return text.replace(" - ", "-").capitalize()


def test_detokenized_cc3m_captions_give_the_original_tokens(real_data, describe_captions):
    lines = (real_data / CC3M_VALIDATION).read_text().splitlines()
    captions = [line.split("\t")[0] for line in lines]
    result = describe_captions(list(map(detokenize, captions)))
    expected = Counter(" ".join(captions).split())
    actual = Counter(result.get_top_tokens(result.types))
    assert result.tokenized
    assert (expected - actual).total() < 0.001 * expected.total()
    assert result.types == pytest.approx(10_900, rel=0.005)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.text("ab c\t\n", max_size=9), min_size=1, max_size=30))
def test_counts_and_lengths_match_the_standard_library(describe_captions, captions):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cc12m.data.formats.parquet_reader._BATCH_ROWS", 4)
        patch.setattr("cc12m.curation.statistics._BATCH_BYTES", 1)
        patch.setattr("cc12m.curation.counting.token_counter._MIN_COMPACTION_ROWS", 1)
        result = describe_captions(captions)
    counts = Counter(" ".join(captions).split())
    lengths = [len(caption.split()) for caption in captions]
    assert list(result.get_top_tokens(1000).items()) == sorted(
        counts.items(), key=lambda item: (-item[1], item[0])
    )
    assert (result.pairs, result.tokens, result.types) == (len(captions), sum(lengths), len(counts))
    reductions = statistics.mean, statistics.pstdev, statistics.median, max
    assert result.length == pytest.approx([reduction(lengths) for reduction in reductions])


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(CAPTION_STRATEGY, min_size=1, max_size=9))
def test_tokens_match_those_of_another_regex_engine(tmp_path_factory, captions):
    path = tmp_path_factory.getbasetemp() / "engine.tsv"
    lines = [f"https://example.org/a\t{caption}\n" for caption in captions]
    path.write_text("".join(lines), encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cc12m.curation.statistics._BATCH_BYTES", 1)
        result = describe(path, "always")
    token_counts, length_counts = count_with_counter(path)
    assert result.get_top_tokens(1000) == token_counts
    assert {length: count for length, count in enumerate(result.lengths) if count} == length_counts


def test_raw_and_tokenized_text_give_equal_statistics(describe_captions):
    raw = describe_captions(["A dog's bone.", "", "Dog, T-shirt \u200b"]).as_dict()
    pretokenized = describe_captions(["a dog 's bone .", "", "dog , t - shirt"]).as_dict()
    assert (raw.pop("tokenized"), pretokenized.pop("tokenized")) == (True, False)
    assert raw == pretokenized
    assert raw["length_counts"] == {"0": 1, "5": 2}
    assert raw["top_words"] == {"dog": 2, "bone": 1, "shirt": 1}


def test_top_words_exclude_wordclouds_stop_words(describe_captions):
    result = describe_captions([*wordcloud.STOPWORDS, "dog"], "never")
    assert result.get_top_words() == {"dog": 1}


@pytest.mark.parametrize(
    ("unchanged_word_count", "tokenizing", "expected_count"),
    [(199, "auto", 1), (198, "auto", 0), (199, "always", 0), (0, "never", 1)],
)
def test_text_counts_as_tokenized_if_at_most_one_word_in_200_would_change(
    describe_captions, unchanged_word_count, tokenizing, expected_count
):
    result = describe_captions(unchanged_word_count * ["a"] + ["park."], tokenizing)
    assert result.count("park.") == expected_count


def test_long_tail_is_normalized_by_corpus_size(describe_captions):
    small = describe_captions(["dog " * 10, "cat " * 10, "sumo", "quiche"])
    large = describe_captions(
        ["dog " * 100, "cat " * 10, "sumo " * 60, "luffy " * 40, "keto keto 7 7 7"]
    )
    assert long_tail(large, small) == [LongTailWord("luffy", 40, 0), LongTailWord("sumo", 60, 1)]
    assert long_tail(small, large) == []


def test_corpus_without_a_readable_row_is_an_error(tmp_path):
    (tmp_path / "a.tsv").write_text("url\tcaption\nbroken\n")
    with pytest.raises(DataError, match=r"no row can be read.*line 2"):
        describe(tmp_path / "a.tsv")
