"""Each rule without a model, on both sides of the thresholds in the presets."""

import pyarrow as pa
import pytest

from cc12m.curation.execution.sharding import BASE_SCHEMA
from cc12m.curation.preset import Preset
from cc12m.curation.rules.batch import PairBatch

PRESETS = {name: Preset.load(name) for name in ("cc12m", "cc3m")}


def make_batch(*pairs):
    """Each pair is a caption, or a dict of column values."""
    rows = [{"caption": pair} if isinstance(pair, str) else pair for pair in pairs]
    return PairBatch.from_source(pa.RecordBatch.from_pylist(rows, BASE_SCHEMA))


def apply_rule(rule, *pairs):
    assert rule.enabled
    function = rule.build_function(models=None)
    return pa.array(function(make_batch(*pairs))).to_pylist()


def make_caption(word_count):
    return " ".join(f"w{index}" for index in range(word_count))


def make_size(width, height):
    return {"width": width, "height": height}


@pytest.mark.parametrize(
    ("preset_name", "rule_name", "kept", "rejected"),
    [
        ("cc12m", "image_size", [make_size(401, 401)], [make_size(400, 900), make_size(900, 400)]),
        ("cc3m", "image_size", [make_size(401, 401)], [make_size(400, 401)]),
        (
            "cc12m",
            "aspect_ratio",
            [make_size(1250, 500), make_size(500, 1250)],
            [make_size(500, 1251)],
        ),
        (
            "cc3m",
            "aspect_ratio",
            [make_size(1000, 500)],
            [make_size(1001, 500), make_size(500, 1001)],
        ),
        (
            "cc12m",
            "image_format",
            [{"url": "http://x/a.JPG?w=1"}, {"format": "jpg"}, {"image_path": "#2.jpeg"}],
            [
                {"url": "http://x/a.png"},
                {"url": "http://x/a.png#b.jpg"},
                {"url": "http://x/a.png", "format": "jpg"},
                {"url": "http://x/a", "format": "png"},
                {"image_path": "a.jpg", "format": "webp"},
            ],
        ),
        (
            "cc12m",
            "length",
            [make_caption(3), make_caption(256)],
            ["", "a dog !", make_caption(257), "- - -"],
        ),
        ("cc12m", "length", ["a red dog".ljust(4096, "!")], ["a red dog".ljust(4097, "!")]),
        (
            "cc12m",
            "determiner",
            ["the dog", "Dogs On A Beach", "(this dog)"],
            ["dogs on beaches", "pills of vitamin A", "Sonata No. 5", "theme parks"],
        ),
        (
            "cc12m",
            "noun",
            ["a dog", "a brown bear", "an orange", "the <PERSON>", "a mangosteen", "The Watch"],
            ["this is very quickly", "the and of", "all of these are"],
        ),
        ("cc3m", "preposition", ["a dog on grass", "A Way To Go"], ["a dog barks because"]),
        (
            "cc3m",
            "capitalisation",
            ["A dog on grass", '"A dog"', "A dog in New York"],
            ["a dog on grass", "A Dog in New York", "A DOG ON GRASS"],
        ),
        ("cc3m", "noun_ratio", ["a dog food bowl"], ["a dog food bowl mat"]),
        ("cc3m", "variety", ["a dog on a dog"], ["a dog on a dog on", "a dog food"]),
        (
            "cc12m",
            "repetition",
            ["dog sees Dog. in park", "a man with a dog in a park", "<PERSON>, <PERSON> and me"],
            ["dog sees Dog. outside", "the the the dog", "a dog a dog"],
        ),
        (
            "cc12m",
            "rare_word",
            ["Luffy's mangosteen", "an 8GB café, 1990", "cafe\u0301 isn’t well-lit", "<PERSON>"],
            ["a xqzvk dog", "a well-xqzvk dog", "IMG_xqzvk01"],
        ),
        (
            "cc3m",
            "polarity",
            ["the best great dog", "the worst and best dog"],
            ["the best excellent dog", "a horrible, disgusting dog"],
        ),
        (
            "cc3m",
            "profanity",
            ["Scunthorpe in Essex", "a blue tit", "an analyst"],
            ["oh SHIT!", "free-porn site", "bastards"],
        ),
        (
            "cc3m",
            "boilerplate",
            ["A face in profile", "A profile photographer"],
            ["Ann's Profile Photo", "Embedded image permalink"],
        ),
    ],
)
def test_filter_keeps_and_rejects(preset_name, rule_name, kept, rejected):
    results = apply_rule(PRESETS[preset_name].rules[rule_name], *kept, *rejected)
    assert results == [True] * len(kept) + [False] * len(rejected)


@pytest.mark.parametrize(
    ("rule_name", "pair"),
    [
        ("image_size", make_size(None, 900)),
        ("image_size", make_size(0, 0)),
        ("aspect_ratio", make_size(900, 0)),
        ("image_format", {"url": "http://x/photo?id=1"}),
        ("image_format", {"url": "http://x/a.png?format=jpeg"}),
        ("image_format", {"url": "http://x/photo", "format": "jpg"}),
    ],
)
def test_filter_returns_null_if_the_input_lacks_its_data(rule_name, pair):
    assert apply_rule(PRESETS["cc12m"].rules[rule_name], pair) == [None]


@pytest.mark.parametrize(
    ("rule_name", "caption", "expected"),
    [
        ("markup", "a\tdog\r\n on  <b>grass</b>", "a dog on grass"),
        ("markup", "<PERSON> &amp;amp; me, R&D, 1 < 2 > 0", "<PERSON> & me, R&D, 1 < 2 > 0"),
        ("markup", '"The ""Fit"" talk in <cite>Vogue</cite>"', 'The "Fit" talk in Vogue'),
        ("markup", '"Sit" or "stay", ""he"" said', '"Sit" or "stay", ""he"" said'),
        pytest.param("markup", *[f"&#{'1' * 5000};"] * 2, id="5,000-digit character reference"),
        ("crop", "A save in a game. (AP Photo/Al Ray)", "A save in a game."),
        ("modifiers", "A poet (1899-1986) at a desk (1950)", "A poet at a desk"),
        ("crop", "A dog on grass — Royalty Free Stock Photo #12", "A dog on grass"),
        ("crop", "Stock photo: A dog. (Click to enlarge)", "A dog."),
        ("crop", "A dog on grass Photo by Al Ray", "A dog on grass"),
        ("crop", "A dog on grass (photo by al ray)", "A dog on grass"),
        ("crop", "A man takes a picture by Lake Como", "A man takes a picture by Lake Como"),
        ("crop", "A framed photograph by the bed", "A framed photograph by the bed"),
        ("crop", "A stock photo of livestock photos", "A stock photo of livestock photos"),
        ("modifiers", "Two dogs on a beach on May 5, 2019.", "dogs on a beach."),
        ("modifiers", "A 12 x 16 inch oil painting from 1890", "An oil painting"),
        ("modifiers", "An 8-year-old boy waits for 3 hours", "A boy waits"),
        ("modifiers", "Fans at the 29th festival on Monday", "Fans at the festival"),
        ("modifiers", "One of the two in March of the band", "One of the two of the band"),
        ("modifiers", "A house built a century after a year", "A house built a century"),
        ("modifiers", "It uses 30 percent of the corn", "It uses 30 percent of the corn"),
        ("modifiers", "A 3d model may march", "A 3d model may march"),
        ("modifiers", "Top 10 Marching bands", "Top Marching bands"),
        ("modifiers", "In May 1,000 people march", "In May people march"),
        ("lower_case", "A Café", "a café"),
    ],
)
def test_rewrite_gives_the_expected_caption(rule_name, caption, expected):
    assert apply_rule(PRESETS["cc3m"].rules[rule_name], caption) == [expected]


def test_concept_must_occur_over_100_times_as_singular_or_plural():
    rule = PRESETS["cc3m"].concept_count.model_copy(update={"min_pairs": 0})
    function = rule.build_function(models=None)
    function.observe(make_batch(*["a dog and a cat"] * 100))
    function.observe(make_batch("the dogs"))
    results = function(make_batch("a dog", "a cat", "a dog and a cat"))
    assert results.to_pylist() == [True, False, False]


def test_word_count_file_replaces_the_reference_counts(tmp_path):
    (tmp_path / "counts.tsv").write_text("xqzvk\t15\nXqzvk\t5\ndog\t19\n")
    rule = PRESETS["cc12m"].rare_word.model_copy(update={"counts": tmp_path / "counts.tsv"})
    assert apply_rule(rule, "xqzvk", "dog", "cat") == [True, False, False]
