"""The scorer's warning class, and formatting shared by its errors and warnings."""

import inspect
import reprlib
import warnings
from collections.abc import Sequence

_MAX_LISTED_ITEMS = 5
# `functools` is on the stack when a `cached_property` warns.
_INTERNAL_MODULE_PREFIXES = ("cc12m.", "functools")


class ScoringWarning(UserWarning):
    """A score was computed, but the input may make it misleading."""


def emit_scoring_warning(message: str) -> None:
    """Emit a `ScoringWarning` that is attributed to the first caller outside `cc12m`."""
    frame, stack_level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(_INTERNAL_MODULE_PREFIXES):
        frame, stack_level = frame.f_back, stack_level + 1
    warnings.warn(message, ScoringWarning, stacklevel=stack_level)


def describe_value(value: object) -> str:
    """Return the type and a shortened repr of `value`, such as `the float nan`."""
    if value is None:
        return "None"
    return f"the {type(value).__name__} {reprlib.repr(value)}"


def format_truncated_list(items: Sequence[str]) -> str:
    """Join the first few `items` with commas, and append the number of omitted ones."""
    text = ", ".join(items[:_MAX_LISTED_ITEMS])
    if len(items) > _MAX_LISTED_ITEMS:
        text += f" and {len(items) - _MAX_LISTED_ITEMS} more"
    return text
