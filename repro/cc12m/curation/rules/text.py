"""Filters on the text of a caption."""

from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from cc12m.curation.nlp.lexicon import (
    DETERMINERS,
    PERSON_MASK,
    PREPOSITIONS,
    cache_per_word,
    get_polarity,
)
from cc12m.curation.nlp.word_counts import (
    load_reference_counts,
    read_word_counts,
    split_letter_runs,
)
from cc12m.curation.nlp.words import BoolArray, to_numpy_mask
from cc12m.curation.rules.base import Patterns, Rule, RuleFunction, StatelessRule, UnitInterval
from cc12m.curation.rules.batch import PairBatch
from cc12m.curation.rules.model_provider import ModelProvider


class BoilerplateFilter(StatelessRule):
    """Rejects captions in which one of `patterns` matches at word boundaries."""

    patterns: Patterns

    @property
    def summary(self) -> str:
        return f"none of {len(self.patterns)} boilerplate phrases, such as 'profile photo'"

    def apply(self, batch: PairBatch) -> BoolArray:
        if not self.patterns:
            return np.ones(len(batch), bool)
        pattern = rf"(?i)\b({'|'.join(self.patterns)})\b"
        return ~to_numpy_mask(pc.match_substring_regex(batch.captions, pattern))


class LengthFilter(StatelessRule):
    """Keeps captions with `min_words` to `max_words` words, in at most `max_characters`.

    Punctuation does not count as words, so a caption with few words can still be very long.
    `max_characters` limits the text that later rules must process.
    """

    min_words: PositiveInt
    max_words: PositiveInt
    max_characters: PositiveInt

    @model_validator(mode="after")
    def _validate_word_range(self) -> Self:
        if self.min_words > self.max_words:
            raise ValueError(f"min_words ({self.min_words}) exceeds max_words ({self.max_words})")
        return self

    @property
    def summary(self) -> str:
        return f"{self.min_words} to {self.max_words} words"

    def apply(self, batch: PairBatch) -> BoolArray:
        lengths = batch.words.lengths
        character_counts = pc.utf8_length(batch.captions)
        is_short_enough = to_numpy_mask(pc.less_equal(character_counts, self.max_characters))
        return (self.min_words <= lengths) & (lengths <= self.max_words) & is_short_enough


class DeterminerFilter(StatelessRule):
    """Keeps captions that have a determiner."""

    @property
    def summary(self) -> str:
        return "has a determiner"

    def apply(self, batch: PairBatch) -> BoolArray:
        return batch.words.count_per_caption(batch.words.is_determiner) > 0


class NounFilter(StatelessRule):
    """Keeps captions that have a noun."""

    @property
    def summary(self) -> str:
        return "has a noun"

    def apply(self, batch: PairBatch) -> BoolArray:
        return batch.words.count_per_caption(batch.words.is_noun) > 0


class PrepositionFilter(StatelessRule):
    """Keeps captions that have a preposition."""

    @property
    def summary(self) -> str:
        return "has a preposition"

    def apply(self, batch: PairBatch) -> BoolArray:
        return batch.words.count_per_caption(batch.words.is_in(PREPOSITIONS)) > 0


class CapitalisationFilter(StatelessRule):
    """Keeps captions whose first word is capitalised.

    At most the fraction `max_share` of the other words may be capitalised.
    """

    max_share: UnitInterval

    @property
    def summary(self) -> str:
        return f"first word capitalised, and at most {self.max_share:g} of the rest"

    def apply(self, batch: PairBatch) -> BoolArray:
        words = batch.words
        starts_capitalised = words.count_per_caption(words.is_capitalised & words.is_first) > 0
        other_capitalised_counts = words.count_per_caption(words.is_capitalised & ~words.is_first)
        fractions = other_capitalised_counts / np.maximum(words.lengths - 1, 1)
        return starts_capitalised & (fractions <= self.max_share)


class NounRatioFilter(StatelessRule):
    """Keeps captions in which at most the fraction `max_share` of the words are nouns."""

    max_share: UnitInterval

    @property
    def summary(self) -> str:
        return f"at most {self.max_share:g} of the words are nouns"

    def apply(self, batch: PairBatch) -> BoolArray:
        words = batch.words
        return words.normalize_by_length(words.count_per_caption(words.is_noun)) <= self.max_share


class VarietyFilter(StatelessRule):
    """Keeps captions with enough distinct words and enough distinct parts of speech.

    Attributes:
        min_distinct_share: The minimum of `distinct words / words`.
        min_parts_of_speech: The minimum number of distinct parts of speech.
    """

    min_distinct_share: UnitInterval
    min_parts_of_speech: PositiveInt

    @property
    def summary(self) -> str:
        return (
            f"at least {self.min_distinct_share:g} of the words distinct, "
            f"in {self.min_parts_of_speech} parts of speech"
        )

    def apply(self, batch: PairBatch) -> BoolArray:
        words = batch.words
        # `count_values` lists a caption's index once for each distinct value in that caption.
        word_caption_indices, _ = words.count_values(words.word_ids)
        part_caption_indices, _ = words.count_values(words.parts_of_speech)
        distinct_word_counts = np.bincount(word_caption_indices, minlength=len(batch))
        distinct_part_counts = np.bincount(part_caption_indices, minlength=len(batch))
        has_variety = words.normalize_by_length(distinct_word_counts) >= self.min_distinct_share
        return has_variety & (distinct_part_counts >= self.min_parts_of_speech)


class RepetitionFilter(StatelessRule):
    """Keeps captions where `(count of the most frequent word - 1) / length <= max_share`.

    The CC3M and CC12M papers give no formula for repetition, so this project defines one.
    """

    max_share: UnitInterval

    @property
    def summary(self) -> str:
        return f"one word's repeats are at most {self.max_share:g} of the words"

    def apply(self, batch: PairBatch) -> BoolArray:
        words = batch.words
        # Exempt words get unique ids. Each <PERSON> is a different name, and the determiners in
        # "a man with a dog in a park" are not repetition.
        next_is_determiner = np.roll(words.is_in(DETERMINERS), -1)
        starts_noun_phrase = words.is_determiner & ~next_is_determiner
        is_exempt = words.is_in([PERSON_MASK.lower()]) | starts_noun_phrase
        unique_ids = len(words.vocabulary) + np.arange(len(words.word_ids))
        word_ids = np.where(is_exempt, unique_ids, words.word_ids)
        caption_indices, counts = words.count_values(word_ids)
        max_repeats = np.zeros(len(batch), np.intp)
        np.maximum.at(max_repeats, caption_indices, counts - 1)
        return words.normalize_by_length(max_repeats) <= self.max_share


class _WordFilterFunction:
    """Rejects each caption that has a word for which `is_rejected` holds, and names the word."""

    def __init__(self, is_rejected: Callable[[str], bool]) -> None:
        self._is_rejected = cache_per_word(is_rejected)

    def __call__(self, batch: PairBatch) -> BoolArray:
        words = batch.words
        return np.asarray(words.count_per_caption(words.map_words(self._is_rejected, bool)) == 0)

    def explain(self, rejected: PairBatch) -> pa.Array:
        words = rejected.words
        word_mask = words.map_words(self._is_rejected, bool)
        _, first_indices = np.unique(words.caption_indices[word_mask], return_index=True)
        return words.vocabulary.take(words.word_ids[word_mask][first_indices])


class RareWordFilter(Rule):
    """Rejects captions with a word whose count in a reference corpus is below `min_count`.

    Each run of letters is looked up separately, so "8GB" counts as "gb" and "1990" is never rare.

    Attributes:
        counts: A file of words and their counts, to use instead of the `wordfreq` package.
    """

    min_count: NonNegativeInt
    counts: Path | None = None

    @property
    def summary(self) -> str:
        corpus = self.counts.name if self.counts else "wordfreq's English"
        return f"each word seen {self.min_count} times in {corpus}"

    def build_function(self, models: ModelProvider) -> RuleFunction:
        counts: Mapping[str, float] = (
            read_word_counts(self.counts) if self.counts else load_reference_counts()
        )

        def is_rare(word: str) -> bool:
            if word == PERSON_MASK.lower():
                return False
            return any(counts.get(run, 0) < self.min_count for run in split_letter_runs(word))

        return _WordFilterFunction(is_rare)


class PolarityFilter(StatelessRule):
    """Keeps captions whose word polarities, each in [-1, 1], sum to within ±`max_sum`.

    TextBlob takes the mean instead, which gives "a perfect circle" the maximum polarity.
    """

    max_sum: NonNegativeFloat

    @property
    def summary(self) -> str:
        return f"the words' polarities, each from -1 to 1, sum to within ±{self.max_sum:g}"

    def apply(self, batch: PairBatch) -> BoolArray:
        words = batch.words
        polarities = words.map_words(get_polarity, np.int8)  # From -100 to 100.
        sums = np.bincount(words.caption_indices, weights=polarities, minlength=len(batch))
        return np.asarray(np.abs(sums) / 100 <= self.max_sum)


class ProfanityFilter(Rule):
    """Rejects captions that contain one of `words`, with or without a final "s".

    Only whole runs of letters match, so "Scunthorpe" and "Essex" pass.
    """

    words: tuple[str, ...]

    @property
    def summary(self) -> str:
        return f"none of {len(self.words)} profane words"

    def build_function(self, models: ModelProvider) -> RuleFunction:
        blocklist = {word.lower() + suffix for word in self.words for suffix in ("", "s")}

        def is_profane(word: str) -> bool:
            return word in blocklist or not blocklist.isdisjoint(split_letter_runs(word))

        return _WordFilterFunction(is_profane)


class ConceptCountFilter(Rule):
    """Keeps captions whose concepts (stemmed nouns) all occur more than `over` times.

    Concepts are counted over all pairs that reach this rule.

    Attributes:
        min_pairs: The rule is not applied if fewer pairs reach it, because a threshold that suits
            millions of pairs would reject all of a few thousand.
    """

    over: NonNegativeInt
    min_pairs: NonNegativeInt

    @property
    def summary(self) -> str:
        return f"each concept occurs over {self.over} times"

    @property
    def not_applied_reason(self) -> str:
        return f"fewer pairs than concept_count.min_pairs ({self.min_pairs:,}) reached it"

    def build_function(self, models: ModelProvider) -> RuleFunction:
        return _ConceptCountFunction(self)


class _ConceptCountFunction:
    """Implements `TwoPassRuleFunction`: the first pass counts concepts, and the second filters."""

    def __init__(self, rule: ConceptCountFilter) -> None:
        self._rule = rule
        self._concept_counts: Counter[str] = Counter()
        self._pair_count = 0

    def observe(self, batch: PairBatch) -> None:
        self._pair_count += len(batch)
        self._concept_counts.update(
            concept for concepts in batch.words.get_concepts() for concept in concepts
        )

    def __call__(self, batch: PairBatch) -> pa.Array:
        if self._pair_count < self._rule.min_pairs:
            return pa.nulls(len(batch), pa.bool_())  # Null means that the rule was not applied.
        keep_mask = [
            all(self._concept_counts[concept] > self._rule.over for concept in concepts)
            for concepts in batch.words.get_concepts()
        ]
        return pa.array(keep_mask, pa.bool_())
