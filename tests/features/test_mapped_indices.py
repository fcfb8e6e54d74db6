"""Memory-mapped index arrays, compared with NumPy's in-memory functions."""

import numpy as np
import pytest

from cc12m.features.mapped_indices import delete_indices, permute_indices

pytestmark = pytest.mark.parametrize("size", [0, 1, 1000, 65_536, 150_001])
SEED = [1, 2]


def test_permuting_a_range_matches_numpy(size):
    expected = np.random.default_rng(SEED).permutation(size)
    np.testing.assert_array_equal(permute_indices(range(size), SEED), expected)


def test_permuting_an_array_matches_numpy_and_does_not_modify_it(size):
    values = np.arange(size) * 3
    expected = np.random.default_rng(SEED).permutation(values)
    np.testing.assert_array_equal(permute_indices(values, SEED), expected)
    np.testing.assert_array_equal(values, np.arange(size) * 3)


def test_deleting_matches_numpy_and_does_not_modify_the_input(size):
    values = np.arange(size) * 3
    positions = np.flatnonzero(np.random.default_rng(0).random(size) < 0.3)
    np.testing.assert_array_equal(delete_indices(values, positions), np.delete(values, positions))
    np.testing.assert_array_equal(values, np.arange(size) * 3)
