"""Helpers that the templates call to position interval bars and to highlight words."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Self

from markupsafe import Markup

from cc12m.results import Estimate

_WORD_PATTERN = re.compile(r"([^\W\d_]+)")


@dataclass(frozen=True)
class IntervalAxis:
    """The horizontal axis, from `low` to `high`, that a column of interval bars shares."""

    low: float
    high: float

    @classmethod
    def from_estimates(cls, estimates: Iterable[Estimate], include_zero: bool = False) -> Self:
        """Return the shortest axis that covers all `estimates`, and 0 if `include_zero`."""
        values = []
        for estimate in estimates:
            values += [estimate.low, estimate.value, estimate.high]
        if include_zero:
            values.append(0.0)
        return cls(min(values, default=0), max(values, default=0))

    def format_position(self, value: float) -> str:
        """Return the position of `value` on the axis as a CSS percentage."""
        fraction = (value - self.low) / (self.high - self.low) if self.high > self.low else 0.5
        return f"{fraction:.1%}"

    def format_style(self, estimate: Estimate) -> str:
        """Return the CSS properties `--value`, `--low` and `--high`, which site.css draws."""
        return ";".join(f"--{name}:{self.format_position(value)}" for name, value in estimate)


def highlight_words(text: str, words: Collection[str]) -> Markup:
    """Escape `text` as HTML, wrapping each word whose lower-case form is in `words` in `<mark>`."""
    mark = Markup("<mark>{}</mark>")
    parts = _WORD_PATTERN.split(text)
    return Markup().join(mark.format(part) if part.lower() in words else part for part in parts)
