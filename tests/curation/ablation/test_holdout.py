"""The selection of a pool's evaluation set."""

import random
from collections import Counter
from itertools import compress

import pytest

from cc12m.curation.ablation.holdout import MAX_HELD_OUT_PAIRS, select_held_out
from cc12m.errors import UserError


@pytest.mark.parametrize("seed", range(5))
def test_whole_groups_are_held_out_in_any_row_order(seed):
    rng = random.Random(seed)
    groups = [rng.choice([None, f"page {rng.randrange(60)}"]) for _ in range(600)]
    sizes, fraction = Counter(filter(None, groups)), rng.uniform(0.05, 0.5)
    held_out = Counter(compress(groups, select_held_out(groups, fraction)))
    assert held_out == {group: sizes[group] for group in held_out}
    assert 0 <= held_out.total() - fraction * sizes.total() < max(sizes.values())
    rng.shuffle(groups)
    assert Counter(compress(groups, select_held_out(groups, fraction))) == held_out


def test_a_large_pool_holds_out_a_bounded_number_of_pairs():
    groups = list(map(str, range(3 * MAX_HELD_OUT_PAIRS)))
    assert select_held_out(groups, 0.5).sum() == MAX_HELD_OUT_PAIRS


@pytest.mark.parametrize("site", "abcdefgh")
def test_a_huge_group_is_not_held_out(site):
    groups = [site] * 600 + [f"page {index // 10}" for index in range(400)]
    assert select_held_out(groups, 0.1).sum() == 100


@pytest.mark.parametrize(
    ("fraction", "message"), [(0.1, "No group can be held out"), (0.9, "No pair is left to train")]
)
def test_a_pool_with_one_group_is_an_error(fraction, message):
    with pytest.raises(UserError, match=message):
        select_held_out(["page"] * 10, fraction)
