"""The BPE tokenizer."""

from hypothesis import given, settings
from hypothesis import strategies as st

from cc12m.features.tokenizer import Vocabulary

VOCABULARY = Vocabulary.train(["image caption"] * 2, 300)


@settings(derandomize=True, deadline=None)
@given(st.text("abz <>.,'日本🙂", min_size=1) | st.just("<boundary>"))
def test_any_text_round_trips_and_never_encodes_to_the_boundary_token(text):
    (token_ids,) = VOCABULARY.encode([text.upper()])
    assert 0 not in token_ids
    assert VOCABULARY.decode([token_ids]) == [" ".join(text.split())]


def test_training_uses_only_the_prefix_of_a_very_long_caption():
    vocabulary = Vocabulary.train(["horse " * 700 + "zebra " * 700], 300)
    horse_ids, zebra_ids = vocabulary.encode(["horse", "zebra"])
    assert len(horse_ids) == 1
    assert len(zebra_ids) == len(" zebra")
