"""Rules that rewrite captions."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from cc12m.curation.nlp.hypernyms import HypernymRewriter
from cc12m.curation.nlp.modifiers import MODIFIER_PREFILTER, drop_modifiers
from cc12m.curation.nlp.rewriting import EntityKind, mask_person_names, strip_markup
from cc12m.curation.rules.base import Patterns, Rule, RuleFunction, StatelessRule
from cc12m.curation.rules.batch import PairBatch
from cc12m.curation.rules.model_provider import ModelProvider

# Matches HTML, control characters, any whitespace except a single space, and CSV quoting.
_MARKUP_PREFILTER = r'[<&\p{Cc}]|[^\PZ ]|  |""'
_SEPARATOR = r"[\s,:;|/#–—-]"


def _rewrite_matching(
    captions: pa.Array, prefilter: str, rewrite: Callable[[str], str]
) -> pa.Array:
    """Apply `rewrite` only to captions that match `prefilter`, to limit Python overhead."""
    matches = pc.match_substring_regex(captions, prefilter)
    rewritten = [rewrite(caption) for caption in captions.filter(matches).to_pylist()]
    return pc.replace_with_mask(captions, matches, pa.array(rewritten, pa.string()))


def _remove_pattern(captions: pa.Array, pattern: str) -> pa.Array:
    # Matching is many times faster than replacing, and few captions match.
    matches = pc.match_substring_regex(captions, pattern)
    rewritten = pc.replace_substring_regex(captions.filter(matches), pattern, "")
    return pc.replace_with_mask(captions, matches, rewritten)


class MarkupRewrite(StatelessRule):
    """Removes HTML and CSV quoting, and collapses whitespace."""

    @property
    def summary(self) -> str:
        return "remove HTML, CSV quoting, tabs and line breaks"

    def apply(self, batch: PairBatch) -> pa.Array:
        return _rewrite_matching(batch.captions, _MARKUP_PREFILTER, strip_markup)


class CropRewrite(StatelessRule):
    """Removes the prefixes that match `starts` and the suffixes that match `ends`."""

    starts: Patterns
    ends: Patterns

    @property
    def summary(self) -> str:
        return "remove boilerplate prefixes and suffixes"

    def apply(self, batch: PairBatch) -> pa.Array:
        captions = batch.captions
        if self.starts:
            prefixes = rf"(?i)^(?:[(\[]?(?:{'|'.join(self.starts)})[)\]]?{_SEPARATOR}+)+"
            captions = _remove_pattern(captions, prefixes)
        if self.ends:
            suffixes = rf"(?i)(?:{_SEPARATOR}*[(\[]?\b(?:{'|'.join(self.ends)})[)\].!]*)+$"
            captions = _remove_pattern(captions, suffixes)
        return captions


class PersonNameRewrite(Rule):
    """Replaces names detected with a probability of at least `min_probability` by `<PERSON>`."""

    uses_model = True

    min_probability: float = Field(gt=0, le=1)

    @property
    def summary(self) -> str:
        return "replace people's names with <PERSON>"

    def build_function(self, models: ModelProvider) -> RuleFunction:
        finder = models.entity_finder

        def mask_captions(batch: PairBatch) -> pa.Array:
            captions = batch.captions.to_pylist()
            entities = finder.find_entities(captions, self.min_probability, batch.model_outputs)
            return pa.array(list(map(mask_person_names, captions, entities)), pa.string())

        return mask_captions


class HypernymRewrite(Rule):
    """Removes named entities, or replaces them with hypernyms.

    Attributes:
        kinds: The default hypernym for each kind of entity.
        heads: An entity that contains one of these nouns is replaced by that noun.
    """

    uses_model = True

    kinds: dict[EntityKind, str]
    heads: tuple[str, ...]

    @property
    def summary(self) -> str:
        return "remove names that are modifiers or locations; replace the rest with hypernyms"

    def build_function(self, models: ModelProvider) -> RuleFunction:
        finder = models.entity_finder
        rewriter = HypernymRewriter(self.kinds, set(self.heads))

        def rewrite_captions(batch: PairBatch) -> pa.Array:
            captions = batch.captions.to_pylist()
            entities = finder.find_entities(captions, cache=batch.model_outputs)
            return pa.array(list(map(rewriter.rewrite_caption, captions, entities)), pa.string())

        return rewrite_captions


class ModifierRewrite(StatelessRule):
    """Removes dates, durations, and the numbers and units that modify a noun."""

    @property
    def summary(self) -> str:
        return "remove dates, durations, numbers and units"

    def apply(self, batch: PairBatch) -> pa.Array:
        return _rewrite_matching(batch.captions, MODIFIER_PREFILTER, drop_modifiers)


class LowerCaseRewrite(StatelessRule):
    """Converts captions to lower case."""

    @property
    def summary(self) -> str:
        return "convert to lower case"

    def apply(self, batch: PairBatch) -> pa.Array:
        return pc.utf8_lower(batch.captions)
