"""Reads `paths.toml`, which overrides the default dataset paths of a data directory."""

from pathlib import Path
from typing import Any

from pydantic import Field, create_model

from cc12m.config import Settings, apply_overrides
from cc12m.data.datasets.layout import DEFAULT_PATHS, DataLayout
from cc12m.errors import DataError

PATHS_FILE_NAME = "paths.toml"

_FIELDS: dict[str, Any] = {
    key: (str, Field(path, min_length=1)) for key, path in DEFAULT_PATHS.items()
}
_PathSettings = create_model("Paths", __base__=Settings, **_FIELDS)


def load_layout(root: Path) -> DataLayout:
    """Return the layout of the data directory `root`, applying its `paths.toml` if it has one.

    Raises:
        UserError: `paths.toml` is malformed, or has an unknown key or an invalid path.
    """
    paths_file = root / PATHS_FILE_NAME
    if not paths_file.exists():
        return DataLayout(root)
    overrides = apply_overrides(_PathSettings(), paths_file).model_dump()
    for key, path in overrides.items():
        if not path.isprintable():
            hint = "Use single quotes for a path that contains backslashes"
            raise DataError(paths_file, "this path has a control character", hint, location=key)
    return DataLayout(root, overrides)
