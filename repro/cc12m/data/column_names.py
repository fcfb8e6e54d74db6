"""The names of a table's id, image and caption columns, as requested or as read."""

from collections.abc import Iterable
from dataclasses import dataclass

from cc12m.errors import UserError


@dataclass(frozen=True)
class ColumnNames:
    """Names the columns of one input. A reader detects each column whose name is None.

    Readers return the same type, with the names of the columns that they read.

    Attributes:
        id_column: The column of image ids.
        image_column: The column of image paths, URLs or encoded images.
        caption_column: The column of captions. Separate several columns with commas.
        allow_missing: Detect a named column that the input lacks, instead of raising an error.
            Use it for names that several inputs share, and then call `check_columns_found`.
    """

    id_column: str | None = None
    image_column: str | None = None
    caption_column: str | None = None
    allow_missing: bool = False

    def to_dict(self) -> dict[str, str]:
        """Return the names that are set, under the keys `id`, `image` and `caption`."""
        names = {"id": self.id_column, "image": self.image_column, "caption": self.caption_column}
        return {role: name for role, name in names.items() if name is not None}


NO_COLUMNS = ColumnNames()
"""As a request, detects every column. As a result, describes an input without columns."""


def check_columns_found(requested: Iterable[ColumnNames], actual: Iterable[ColumnNames]) -> None:
    """Raise `UserError` if a column in `requested` was read from none of the inputs."""
    actual_items = {item for columns in actual for item in columns.to_dict().items()}
    for columns in requested:
        for role, name in columns.to_dict().items():
            if (role, name) not in actual_items:
                detected = sorted(repr(other) for key, other in actual_items if key == role)
                alternative = f", or omit it to read {', '.join(detected)}" if detected else ""
                raise UserError(
                    f"No input has the column {name!r}. Check --{role}-column{alternative}."
                )
