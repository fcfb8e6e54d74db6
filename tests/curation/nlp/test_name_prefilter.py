"""Which captions skip the named-entity model."""

import pytest

from cc12m.curation.nlp.casing import normalize_caption
from cc12m.curation.nlp.name_prefilter import may_contain_name


@pytest.mark.parametrize(
    "caption", ["A young man runs on the beach .", "Two dogs play in 3 inches of snow", "", "..."]
)
def test_dictionary_words_need_no_model(caption):
    assert not may_contain_name(normalize_caption(caption))


@pytest.mark.parametrize(
    "caption",
    [
        "A portrait of Rose",
        "Bush speaks at a dinner",
        "Turkey in the spring",
        "a photo of bill gates",
        "a photo of will smith",
        "a photo of frank sinatra",
        "a photo of xiaoming",
        "A SPEECH IN A HALL",
        "<PERSON> with a dog",
        "a photo of 毛泽东",
    ],
)
def test_a_possible_name_reaches_the_model(caption):
    assert may_contain_name(normalize_caption(caption))
