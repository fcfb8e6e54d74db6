"""Options shared by the commands that train models."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from cc12m.errors import UserError

if TYPE_CHECKING:
    from cc12m.experiments.scales import Scale

ScaleName = Literal["demo", "flickr8k", "paper"]

ConfigOption = Annotated[
    Path | None, Option(metavar="FILE.toml", help="Override some of the scale's settings.")
]
SeedsOption = Annotated[int, Option(min=1, metavar="N", help="Train each row with N seeds.")]
ModelScaleOption = Annotated[
    ScaleName, Option(case_sensitive=False, help="Use this scale's model sizes and schedules.")
]
TaskOption = Annotated[
    Literal["retrieval", "captioning"],
    Option(case_sensitive=False, help="Compare dual encoders by R@10, or captioners by CIDEr."),
]
EvalOption = Annotated[
    list[str] | None,
    Option("--eval", metavar="NAME=DATASET", help="Score on this evaluation set. Repeatable."),
]


def load_scale(name: ScaleName, config: Path | None) -> "Scale":
    """Return the scale that `--scale` and `--config` select."""
    from cc12m.experiments.scales import SCALES, configured

    return configured(SCALES[name], config) if config else SCALES[name]


def parse_named_values(option: str, values: Iterable[str] | None, usage: str) -> dict[str, str]:
    """Parse the `NAME=VALUE` arguments of `option`. `usage` describes a valid one.

    Raises:
        UserError: An argument has no name or no value, or a name is repeated.
    """
    values_by_name = {}
    for argument in values or ():
        name, _, value = map(str.strip, argument.partition("="))
        if not (name and value):
            raise UserError(f"{option} takes {usage}, got {argument!r}.")
        if name in values_by_name:
            raise UserError(f"{option} has the name {name!r} twice. Give each a unique name.")
        values_by_name[name] = value
    return values_by_name


def parse_named_paths(option: str, values: Iterable[str] | None) -> dict[str, Path]:
    """Parse the `NAME=PATH` arguments of `option`, with the errors of `parse_named_values`."""
    paths = parse_named_values(option, values, "NAME=PATH, such as mine=photos.csv")
    # `Path.expanduser` raises for a file name such as `~backup.csv`.
    return {name: Path(os.path.expanduser(path)) for name, path in paths.items()}  # noqa: PTH111
