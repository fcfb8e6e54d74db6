"""The tokenizer against pycocoevalcap's, at scale. `pytest -s` prints each agreement."""

import itertools
import json
import random
import string
import tarfile
from functools import partial
from pydoc_data.topics import topics

import pytest

from cc12m.metrics import tokenize
from oracles.coco import LINE_BREAK_PATTERN, needs_java, run_tokenizer, tokenize_with_oracle

pytestmark = needs_java

FRAGMENTS = [
    *string.punctuation,
    *"..''--,,    \t\xa0\xad\u0301\u200b\u2009\u3000\x85\x92éß中’’‘“”„–—…½²°€£😀‐⁄٣、",
    *"abdlnostxyABDIOS012",
    *("dog", "Dog", "DOG", "The", "can", "not", "n't", "'s", "re", "em", "12", "345", "2020"),
    *("Mr", "Inc", "no", "etc", "U.S", "com", "www.", "http://", "jpg", "1/2", "<a", '="', ":)"),
    *("&amp;", "&quot;", "&apos;", "&nbsp;", "&lt;", "&eacute;", "&#39;"),
]


def read_coco(path):
    content = json.loads(path.read_bytes())
    rows = content["annotations"] if isinstance(content, dict) else content
    return [row["caption"] for row in rows]


def read_tsv(path, column, has_header=False):
    lines = path.read_text(encoding="utf-8").rstrip("\n").split("\n")
    if has_header:
        lines = lines[1:]
    return [line.split("\t")[column] for line in lines]


def read_shard(path):
    with tarfile.open(path) as shard:
        return [
            shard.extractfile(member).read().decode()
            for member in shard
            if member.name.endswith(".txt")
        ]


def read_parquet(path):
    table = pytest.importorskip("pyarrow.parquet").read_table(path)
    return table["TEXT"].drop_null().to_pylist()


READERS_BY_FILE = {
    "coco/captions_val2017.json": read_coco,
    "coco/coco_karpathy_test_gt.json": read_coco,
    "coco/viecap_predictions.json": read_coco,
    "nocaps/nocaps_val_4500_captions.json": read_coco,
    "nocaps/viecap_predictions.json": read_coco,
    "flickr30k/test.token": partial(read_tsv, column=1),
    "flickr30k/viecap_predictions.json": read_coco,
    "flickr8k/Flickr8k_text/Flickr8k.token.txt": partial(read_tsv, column=1),
    "cc3m/Validation_GCC-1.1.0-Validation.tsv": partial(read_tsv, column=0),
    "cc3m/cc3m_1000.tsv": partial(read_tsv, column=0, has_header=True),
    "cc12m/c12m_10samples.tsv": partial(read_tsv, column=1, has_header=True),
    "cc12m/cc12m-train-0000.tar": read_shard,
    "alttext/web_10000.parquet": read_parquet,
}


def assert_agreement(label, captions, oracle_tokens, min_agreement=1.0):
    """Check the fraction of captions whose tokens match. Return the captions that differ."""
    triples = zip(captions, oracle_tokens, tokenize(captions), strict=True)
    differences = [
        (caption, expected, actual) for caption, expected, actual in triples if actual != expected
    ]
    print(f"\n{label}: {len(differences)} of {len(captions):,} differ", end=" ")
    assert 1 - len(differences) / len(captions) >= min_agreement, differences[:10]
    return [caption for caption, _, _ in differences]


@pytest.mark.parametrize("name", READERS_BY_FILE)
def test_real_captions_match_oracle(real_data, name):
    captions = READERS_BY_FILE[name](real_data / name)
    (oracle_tokens,) = run_tokenizer(
        [[LINE_BREAK_PATTERN.sub(" ", caption) for caption in captions]]
    )
    min_agreement = 0.995 if name.startswith("alttext") else 0.9998
    mismatched_captions = assert_agreement(name, captions, oracle_tokens, min_agreement)

    # In one batch, pycocoevalcap keeps or drops some final periods depending on the next caption.
    if mismatched_captions:
        assert_agreement(
            "mismatches, tokenised separately",
            mismatched_captions,
            tokenize_with_oracle(mismatched_captions),
        )


def test_technical_prose_matches_oracle():
    paragraphs = [part for topic in topics.values() for part in topic.split("\n\n")]
    assert_agreement(
        "Python's reference manual", paragraphs, tokenize_with_oracle(paragraphs), 0.999
    )


def test_random_words_and_punctuation_match_oracle():
    rng = random.Random(0)
    captions = ["".join(rng.choices(FRAGMENTS, k=2 + index % 11)) for index in range(50_000)]
    assert_agreement("random mixes", captions, tokenize_with_oracle(captions), 0.9998)


def test_every_basic_plane_code_point_matches_oracle():
    characters = (chr(code) for code in range(0x10000) if not 0xD800 <= code <= 0xDFFF)
    captions = [f"{char} a{char}b 1{char}2 #{char} a-{char}" for char in characters]
    assert_agreement("code points", captions, tokenize_with_oracle(captions))


def test_every_short_word_before_period_matches_oracle():
    letter_tuples = (itertools.product(string.ascii_lowercase, repeat=n) for n in (1, 2, 3))
    words = map("".join, itertools.chain.from_iterable(letter_tuples))
    captions = [
        f"{word}. x {word.title()}. 5 {word.upper()}.x B. {word.title()} 1.{word}" for word in words
    ]
    assert_agreement("short words", captions, tokenize_with_oracle(captions))
