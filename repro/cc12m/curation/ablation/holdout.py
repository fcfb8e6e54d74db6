"""Selects the pairs of a pool that form its evaluation set."""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from cc12m.curation.nlp.words import BoolArray
from cc12m.data.pairs import PairFile
from cc12m.errors import DataError, UserError

MAX_HELD_OUT_PAIRS = 10_000
"""Our choice. Retrieval takes quadratic time, and more queries hardly narrow an interval."""
_MAX_OVERSHOOT = 0.25  # Our choice, as a fraction of the requested number of pairs.


def read_groups(files: Sequence[PairFile], column: str) -> list[str]:
    """Return the value of `column` in each row of `files`, or "" where it has none.

    Raises:
        DataError: A file has no such column.
    """
    groups: list[str] = []
    for file in files:
        names = [name for name in file.schema().names if name not in ("place", "problem")]
        if column not in names:
            hint = f"The columns that --group-column accepts are: {', '.join(names)}"
            raise DataError(file.path, f"no column is named {column!r}", hint)
        for batch in file.batches():
            groups += ["" if value is None else str(value) for value in batch[column].to_pylist()]
    return groups


def select_held_out(groups: Sequence[str | None], fraction: float) -> BoolArray:
    """Select whole groups, until they have `fraction` of the pairs or `MAX_HELD_OUT_PAIRS`.

    Groups are taken in the order of their digests, so the order of the rows has no effect. A group
    that would exceed the target by over `_MAX_OVERSHOOT` stays in the training set.

    Args:
        groups: The group of each row, or None for a row that must not be counted or selected.
        fraction: Between 0 and 1.

    Returns:
        True for each selected row.

    Raises:
        UserError: Every group is too large, or every group would be selected.
    """
    sizes = Counter(group for group in groups if group is not None)
    target_count = min(fraction * sizes.total(), MAX_HELD_OUT_PAIRS)
    max_count = math.ceil(target_count * (1 + _MAX_OVERSHOOT))
    selected_groups, selected_count = set(), 0
    for group in sorted(sizes, key=lambda group: hashlib.sha256(group.encode()).digest()):
        if selected_count < target_count and selected_count + sizes[group] <= max_count:
            selected_groups.add(group)
            selected_count += sizes[group]
    if sizes and not selected_groups:
        raise UserError(
            f"No group can be held out: the smallest has {min(sizes.values()):,} pairs, and the "
            f"target is {target_count:,.0f}. Raise --holdout, or choose a --group-column with more "
            "values."
        )
    if len(selected_groups) == len(sizes):
        raise UserError(
            f"No pair is left to train on: the pool has {sizes.total():,} usable pairs in "
            f"{len(sizes):,} groups. Lower --holdout, or choose a --group-column with more values."
        )
    return np.array([group in selected_groups for group in groups])
