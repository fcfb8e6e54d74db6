"""The .npy header writer. tests/cli/test_recall.py covers reading array files."""

import numpy as np

from cc12m.features.array_files import build_npy_header


def test_numpy_loads_a_header_whose_shape_was_given_as_numpy_integers(tmp_path):
    expected = np.arange(6, dtype=np.int32).reshape(2, 3)
    header = build_npy_header(expected.dtype, (np.int64(2), np.int64(3)))
    (tmp_path / "array.npy").write_bytes(header + expected.tobytes())
    np.testing.assert_array_equal(np.load(tmp_path / "array.npy"), expected)
