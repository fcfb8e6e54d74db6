"""Options shared by the commands that read tables."""

from collections.abc import Sequence
from typing import Annotated

from typer import Option

from cc12m.data.column_names import ColumnNames
from cc12m.errors import UserError

_METAVAR = "[NAME=]COLUMN"

IdColumnOption = Annotated[
    list[str] | None,
    Option(metavar=_METAVAR, help="The column of image ids, in every input or in input NAME."),
]
ImageColumnOption = Annotated[
    list[str] | None,
    Option(metavar=_METAVAR, help="The column of image paths, URLs or encoded images."),
]
CaptionColumnOption = Annotated[
    list[str] | None,
    Option(metavar=_METAVAR, help="The column of captions. Separate several with commas."),
]


def parse_column_options(
    input_names: Sequence[str],
    id_column: Sequence[str] | None,
    image_column: Sequence[str] | None,
    caption_column: Sequence[str] | None,
) -> dict[str, ColumnNames]:
    """Distribute the values of the three column options among a command's inputs.

    `NAME=COLUMN` applies to one input. A bare `COLUMN` applies to every input that has it, so a
    command with several inputs must call `check_columns_found` after it opens them.

    Returns:
        The requested columns of each of `input_names`.

    Raises:
        UserError: A `NAME` is not in `input_names`, or an option is repeated for one input.
    """
    options = [
        _parse_option("--id-column", id_column, input_names),
        _parse_option("--image-column", image_column, input_names),
        _parse_option("--caption-column", caption_column, input_names),
    ]
    columns = {}
    for name in input_names:
        id_name, image_name, caption_name = (option.get(name, option.get("")) for option in options)
        is_shared = len(input_names) > 1 and any("" in option for option in options)
        columns[name] = ColumnNames(id_name, image_name, caption_name, allow_missing=is_shared)
    return columns


def _parse_option(
    option: str, values: Sequence[str] | None, input_names: Sequence[str]
) -> dict[str, str]:
    """Map each input name to its column. The key of a value without `NAME=` is empty."""
    columns: dict[str, str] = {}
    for value in values or ():
        name, _, column = value.rpartition("=")
        if name and name not in input_names:
            raise UserError(f"{option} names {name!r}. Use one of: {', '.join(input_names)}.")
        if name in columns:
            raise UserError(f"{option} is given twice for one input. Use NAME=COLUMN for each.")
        columns[name] = column
    return columns
