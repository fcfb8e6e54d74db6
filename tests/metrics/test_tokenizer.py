"""One example per tokenizer rule. test_tokenizer_oracle.py has the large-scale comparisons."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cc12m.errors import UserError
from cc12m.metrics import _scorer, tokenize
from oracles.coco import needs_java, tokenize_with_oracle

EXAMPLES = {
    "sentence punctuation is removed": ('A dog, "Rex"; a cat: -- gone...?', "a dog rex a cat gone"),
    "other punctuation is kept": ("wow!! what?! 5% * / & $", "wow !! what ?! 5 % * / & $"),
    "brackets are escaped": ("(a) [b] {c}", "-lrb- a -rrb- -lsb- b -rsb- -lcb- c -rcb-"),
    "clitics are split": ("can't DON’T dog's we’ll dogs'", "ca n't do n't dog 's we 'll dogs"),
    "contractions are split": ("cannot gonna y'all 'tis", "can not gon na y' all 't is"),
    "contractions in plain text": ("I GOTTA go so  gimme a hat", "i got ta go so gim me a hat"),
    "some apostrophes are kept": (
        "O'Neil ma'am rock'n'roll '90s",
        "o'neil ma'am rock 'n' roll '90s",
    ),
    "compounds are not split": (
        "well-known a/b dog.cat 1.5-inch",
        "well-known a/b dog.cat 1.5-inch",
    ),
    "numbers are not split": ("1,000 10:30 -2.5 3/4/2021", "1,000 10:30 -2.5 3/4/2021"),
    "an ampersand joins capitals only": ("AT&T at&t R&amp;B", "at&t at & t r&b"),
    "URLs and emails are not split": (
        "http://a.test/b?c=d, e@f.test",
        "http://a.test/b?c=d e@f.test",
    ),
    "tags are not split": ("#cats @cat <PERSON>'s <unk>", "#cats @cat <person> 's <unk>"),
    "spaces in a token become no-break spaces": ("3 1/2 <a b>", "3\xa01/2 <a\xa0b>"),
    "symbols are normalised": ("£5 €6 7¢ 1½ &lt;", "# 5 $ 6 7 cents 1 1/2 <"),
    "abbreviations keep their period": ("Mr. Li of the U.S. etc.", "mr. li of the u.s. etc."),
    "some abbreviations need a capital": ("Wash. or wash.", "wash. or wash"),
    "some abbreviations need a number": ("No. 5 or no. more", "no. 5 or no more"),
    "an initial can end a sentence": ("J. Doe has plan B. The end", "j. doe has plan b the end"),
    "a period is kept before a comma": ("5 lbs., or so", "5 lbs. or so"),
    "file names are not split": ("1.jpg 1.dog", "1.jpg 1 dog"),
    "emoticons are not split": (":) ^_^", ":-rrb- ^_^"),
    "emoji above U+FFFF are removed": ("a😀b ♥", "a b ♥"),
    "soft hyphens are removed": ("co\xadoperate", "cooperate"),
    "all scripts are lower-cased": ("CAFÉ МИР ΟΔΟΣ İ 猫", "café мир οδος i\u0307 猫"),
    "NUL separates tokens": ("a\0b", "a b"),
    "punctuation only": (" . ", ""),
    "empty caption": ("", ""),
}

TEXT_STRATEGY = st.text(
    st.characters(exclude_categories=()) | st.sampled_from("aB1 .,'-<>@&/\ud800")
)


@pytest.mark.parametrize(("caption", "expected"), EXAMPLES.values(), ids=EXAMPLES)
def test_tokenizer_rule(caption, expected):
    assert tokenize([caption]) == [expected]


@needs_java
def test_examples_match_oracle():
    captions, expected = zip(*EXAMPLES.values(), strict=True)
    assert tokenize_with_oracle(captions) == list(expected)


@pytest.mark.parametrize("line_break", "\n\r\v\f\u2028\u2029")
def test_line_break_is_treated_as_space(line_break):
    captions = [f"a{line_break}dog", f"3{line_break}1/2", "a cat"]
    assert tokenize(captions) == ["a dog", "3\xa01/2", "a cat"]


def test_final_period_does_not_depend_on_next_caption():
    assert tokenize(["plan B.", "The no.", "5 dogs"]) == ["plan b.", "the no", "5 dogs"]


def test_lone_surrogate_is_treated_like_emoji():
    assert tokenize(["a\ud83db", "http://a.test/\udc00b"]) == ["a b", "http://a.test/\udc00b"]


@settings(derandomize=True, deadline=None)
@given(st.lists(TEXT_STRATEGY))
def test_batched_tokens_equal_individual_tokens(captions):
    assert tokenize(captions) == [tokenize([caption])[0] for caption in captions]


@settings(derandomize=True, deadline=None)
@given(TEXT_STRATEGY)
def test_tokens_are_joined_by_single_spaces(caption):
    (tokens,) = tokenize([caption])
    assert not tokens or all(tokens.split(" "))


def test_every_code_point_is_accepted():
    planes = (range(start, start + 2**16) for start in range(0, sys.maxunicode, 2**16))
    actual = tokenize(["".join(map(chr, plane)) + " The end" for plane in planes])
    assert [tokens[-7:] for tokens in actual] == ["the end"] * 17


# Each repetition of `unit` starts a partial match that extends to the end of the caption and then
# fails. A scanner that backtracked to each of them would take hours.
@pytest.mark.parametrize(
    ("unit", "tokens"),
    [("a,", "a"), ("<!a ", "< a"), ("%", "%"), ("é;", "é"), ("1.a'", "1 a"), ("😀a", "a")],
)
def test_repeated_partial_matches_take_linear_time(unit, tokens):
    repeat_count = (
        500_000  # Over the length limit of `tokenize`, so this calls the extension directly.
    )
    captions = _scorer.TokenizedCaptions([unit * repeat_count], tokenized=False, thread_count=1)
    assert captions.tolist() == [" ".join([tokens] * repeat_count)]


def test_tokens_do_not_depend_on_thread_count():
    captions, expected = (list(column) * 200 for column in zip(*EXAMPLES.values(), strict=True))
    with ThreadPoolExecutor(3) as pool:
        results = pool.map(
            lambda count: _scorer.TokenizedCaptions(
                captions, tokenized=False, thread_count=count
            ).tolist(),
            [1, 2, 7],
        )
        assert list(results) == [expected] * 3


@pytest.mark.parametrize("container", [tuple, np.array])
def test_any_sequence_of_strings_is_accepted(container):
    assert tokenize(container(["A dog.", "Café!"])) == ["a dog", "café"]


@pytest.mark.parametrize(
    ("captions", "message"),
    [
        ("a dog", "captions is the str 'a dog'. Pass a list of captions."),
        (np.array("a dog"), "captions is the ndarray"),
        (["a dog", None], r"captions\[1\] is None. Pass each caption as a string."),
        ([b"a dog"], r"captions\[0\] is the bytes"),
        (["a" * 100_000, "a" * 100_001], r"captions\[1\] is over 100,000 characters long"),
    ],
)
def test_invalid_captions_are_rejected(captions, message):
    with pytest.raises(UserError, match=message):
        tokenize(captions)
