"""The interface between the rules and `execution/rule_runner.py`, which runs them."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, ClassVar, Protocol, runtime_checkable

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import AfterValidator, Field

from cc12m.config import Settings
from cc12m.curation.nlp.words import BoolArray
from cc12m.curation.rules.batch import PairBatch
from cc12m.curation.rules.model_provider import ModelProvider


def _validate_pattern(pattern: str) -> str:
    try:
        matches_empty_string = pc.match_substring_regex(pa.array([""]), pattern)[0].as_py()
    except pa.ArrowInvalid as error:
        raise ValueError(str(error)) from error
    if matches_empty_string:
        raise ValueError("this pattern matches every caption")
    return pattern


Patterns = tuple[Annotated[str, AfterValidator(_validate_pattern)], ...]
"""Case-insensitive regular expressions in RE2 syntax."""

UnitInterval = Annotated[float, Field(ge=0, le=1)]

RuleFunction = Callable[[PairBatch], BoolArray | pa.Array]
"""Returns one value per pair.

A rewrite returns the new captions. A filter returns True to keep, False to reject, or null if the
input lacks what it needs; such a pair is kept and counted as not applied.
"""


@runtime_checkable
class TwoPassRuleFunction(Protocol):
    """A `RuleFunction` that needs statistics of the whole corpus."""

    def observe(self, batch: PairBatch) -> None:
        """Accumulate statistics. Called on every batch before the first `__call__`."""

    def __call__(self, batch: PairBatch) -> BoolArray | pa.Array: ...


@runtime_checkable
class ExplainingRuleFunction(Protocol):
    """A filter that can name the cause of each rejection."""

    def explain(self, rejected: PairBatch) -> pa.Array:
        """Return a string for each pair in `rejected`, for the `problem` column of the log."""

    def __call__(self, batch: PairBatch) -> BoolArray | pa.Array: ...


class Rule(Settings):
    """The settings of one rule. Its field name in `Preset` is the `reason` in rejected.csv."""

    enabled: bool
    uses_model: ClassVar[bool] = False
    needs_images: ClassVar[bool] = False

    @property
    @abstractmethod
    def summary(self) -> str:
        """A short description for the funnel report."""

    @property
    def not_applied_reason(self) -> str:
        """The explanation in the funnel report for pairs whose result is null."""
        return ""

    @abstractmethod
    def build_function(self, models: ModelProvider) -> RuleFunction:
        """Load the rule's resources, and return the function that applies it to a batch.

        Raises:
            UserError: A model or another resource is unavailable.
        """


class StatelessRule(Rule):
    """A rule that has no resources to load."""

    @abstractmethod
    def apply(self, batch: PairBatch) -> BoolArray | pa.Array:
        """Return one result per pair, as described for `RuleFunction`."""

    def build_function(self, models: ModelProvider) -> RuleFunction:
        return self.apply
