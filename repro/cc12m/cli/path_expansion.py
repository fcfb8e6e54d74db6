"""Expands `~` in path arguments. The shell does not, in `--out=~/results` or in a quoted glob."""

import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path


def expand_user_paths(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` so that `~` is expanded in each of its `Path` and `list[Path]` arguments."""

    @wraps(command)
    def run_command(**arguments: object) -> None:
        command(**{name: _expand_user(value) for name, value in arguments.items()})

    return run_command


def _expand_user(value: object) -> object:
    if isinstance(value, list):
        return [_expand_user(item) for item in value]
    if isinstance(value, Path):
        # `Path.expanduser` raises for a file name such as `~backup.csv`.
        return Path(os.path.expanduser(value))  # noqa: PTH111
    return value
