"""Names the systems and the inputs of `cc12m score`."""

import itertools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from cc12m.errors import UserError


def list_prediction_inputs(file_count: int) -> list[str]:
    """Return the name of each file of predictions in the column options."""
    if file_count <= 1:
        return ["predictions"]
    return [f"predictions{number}" for number in range(1, file_count + 1)]


def build_system_names(paths: Sequence[Path], given_names: Sequence[str]) -> list[str]:
    """Return a distinct name for each of `paths`, starting with `given_names`.

    The default is the file's stem. If stems repeat, it is the part in which the paths differ, so
    `runs/a/captions.json` and `runs/b/captions.json` are `a` and `b`.

    Raises:
        UserError: `given_names` has a blank or repeated name.
    """
    for name, count in Counter(given_names).items():
        if count > 1 or not name.strip():
            raise UserError(f"--name {name!r} is blank or repeated. Give each system its own name.")
    names = list(given_names)
    for default_name in _build_default_names(paths)[len(given_names) :]:
        numbered_names = (f"{default_name} ({number})" for number in itertools.count(2))
        candidates = itertools.chain([default_name], numbered_names)
        names.append(next(name for name in candidates if name not in names))
    return names


def _build_default_names(paths: Sequence[Path]) -> list[str]:
    stems = [path.stem for path in paths]
    if len(set(stems)) == len(stems):
        return stems
    part_lists = [[*path.absolute().parent.parts, path.stem] for path in paths]
    prefix_length = _count_common_parts(part_lists)
    suffix_length = _count_common_parts([parts[::-1] for parts in part_lists])
    return [
        "/".join(parts[prefix_length : len(parts) - suffix_length]) or parts[-1]
        for parts in part_lists
    ]


def _count_common_parts(part_lists: Sequence[Sequence[str]]) -> int:
    """Return the length of the longest prefix that all of `part_lists` share."""
    is_shared = (len(set(parts)) == 1 for parts in zip(*part_lists, strict=False))
    return len(list(itertools.takewhile(bool, is_shared)))
