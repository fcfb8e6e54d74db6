"""A row-by-row implementation of the text rules in datatrove: test oracle and benchmark baseline.

It shares the thresholds and the single-word lexicon with cc12m. All rules are in one filter, which
splits each caption once and memoizes each word. That is the fastest form that datatrove allows.

    python datatrove_pipeline.py PRESET PARQUET_DIRECTORY OUTPUT_DIRECTORY
"""

import re
import sys
import unicodedata
from collections import Counter
from functools import cache
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.filters.base_filter import BaseFilter
from datatrove.pipeline.readers import ParquetReader
from datatrove.pipeline.writers import ParquetWriter

from cc12m.curation.nlp.lexicon import (
    DETERMINERS,
    PREPOSITIONS,
    PartOfSpeech,
    get_part_of_speech,
    get_polarity,
)
from cc12m.curation.nlp.rewriting import strip_markup
from cc12m.curation.nlp.word_counts import load_reference_counts, split_letter_runs
from cc12m.curation.preset import Preset

UNSUPPORTED_RULES = [
    *("image_format", "image_size", "aspect_ratio", "unsafe_image", "agreement", "person_names"),
    *("hypernyms", "modifiers", "lower_case", "rewritten_length", "concept_count"),
]
_NOUN_PHRASE_OPENERS = (PartOfSpeech.DETERMINER, PartOfSpeech.ADJECTIVE, PartOfSpeech.NUMBER)

_split_letter_runs = cache(split_letter_runs)


@cache
def _parse_word(token):
    """Return `(lower-case word, is_capitalised, has_trailing_punctuation)`, or None."""
    # One Unicode category per character: L is a letter, N a number and M a combining mark.
    categories = "".join(unicodedata.category(character)[0] for character in token)
    match = re.search("[LN](.*[LNM])?", categories)
    if not match:
        return None
    word = token[match.start() : match.end()]
    lower_case = "<person>" if "<PERSON>" in token else word.replace("İ", "i").lower()
    return lower_case.replace("’", "'"), word[0].isupper(), match.end() < len(token)


def _tag_words(words, determiner_mask):
    """Return the part of speech of each result of `_parse_word` in one caption."""
    lexicon_parts = [get_part_of_speech(word) for word, _, _ in words]
    lexicon_parts = [
        PartOfSpeech.OTHER if part == PartOfSpeech.DETERMINER and not is_determiner else part
        for part, is_determiner in zip(lexicon_parts, determiner_mask, strict=True)
    ]
    next_parts = [*lexicon_parts[1:], None]
    parts = []
    in_phrase = False
    for part, next_part, (_, _, punctuated) in zip(lexicon_parts, next_parts, words, strict=True):
        opens_phrase = part in _NOUN_PHRASE_OPENERS and not punctuated
        ends_phrase = punctuated or next_part in (None, PartOfSpeech.PREPOSITION)
        if part == PartOfSpeech.NOUN_OR_VERB:
            part = PartOfSpeech.NOUN if in_phrase else PartOfSpeech.VERB
        elif in_phrase and ends_phrase and part in (PartOfSpeech.ADJECTIVE, PartOfSpeech.VERB):
            part = PartOfSpeech.NOUN
        parts.append(part)
        in_phrase = opens_phrase
    return parts


class TextRuleFilter(BaseFilter):
    """Applies the text rules of the preset `preset_name`, and names the first that rejects."""

    name = "Conceptual Captions text rules"

    def __init__(self, preset_name, exclusion_writer=None):
        super().__init__(exclusion_writer)
        self.preset = preset = Preset.load(preset_name)
        # Loaded before the fork. As an attribute, datatrove would copy and log it.
        load_reference_counts()
        self.blocklist = {*preset.profanity.words, *(word + "s" for word in preset.profanity.words)}
        separator = r"[\s,:;|/#–—-]"
        flags = re.IGNORECASE | re.ASCII
        starts, ends = "|".join(preset.crop.starts), "|".join(preset.crop.ends)
        self.boilerplate = re.compile(rf"\b({'|'.join(preset.boilerplate.patterns)})\b", flags)
        self.prefix = re.compile(rf"^([(\[]?({starts})[)\]]?{separator}+)+", flags)
        self.suffix = re.compile(rf"({separator}*[(\[]?\b({ends})[)\].!]*)+$", flags)
        self.suffix_prefilter = re.compile(
            r"stock|royalty|click|tap|vector|free|photo|image|picture|credit"
        )

    def filter(self, doc):
        text = doc.text.strip()
        if "<" in text or "&" in text or '""' in text:
            text = strip_markup(text)
        text = " ".join(text.split())
        if self.preset.boilerplate.enabled and self.boilerplate.search(text):
            return False, "boilerplate"
        if self.preset.crop.enabled:
            text = self.prefix.sub("", text)
            if self.suffix_prefilter.search(text.lower()):
                text = self.suffix.sub("", text)
        if len(text) > self.preset.length.max_characters:
            return False, "length"
        words = [word for word in map(_parse_word, text.split()) if word]
        if reason := self._find_reject_reason(words):
            return False, reason
        doc.text = text
        return True

    def _find_reject_reason(self, words):
        """Return the name of the first rule that rejects the parsed `words`, or None."""
        preset = self.preset
        length = len(words)
        if not preset.length.min_words <= length <= preset.length.max_words:
            return "length"
        determiner_mask = [
            word in DETERMINERS and not punctuated for word, _, punctuated in words[:-1]
        ]
        determiner_mask.append(False)
        if not any(determiner_mask):
            return "determiner"
        texts = [word for word, _, _ in words]
        if preset.preposition.enabled and PREPOSITIONS.isdisjoint(texts):
            return "preposition"
        if preset.capitalisation.enabled:
            first_is_capitalised, *others = (is_capitalised for _, is_capitalised, _ in words)
            max_fraction = preset.capitalisation.max_share
            if not first_is_capitalised or others.count(True) / len(others) > max_fraction:
                return "capitalisation"
        word_counts = Counter(
            word
            for word, is_determiner, next_word in zip(
                texts, determiner_mask, [*texts[1:], ""], strict=True
            )
            if word != "<person>" and not (is_determiner and next_word not in DETERMINERS)
        )
        repeat_count = max(word_counts.values(), default=1) - 1
        if repeat_count / length > preset.repetition.max_share:
            return "repetition"
        letter_runs = [run for word in texts for run in _split_letter_runs(word)]
        reference_counts = load_reference_counts()
        if any(reference_counts.get(run, 0) < preset.rare_word.min_count for run in letter_runs):
            return "rare_word"
        parts = _tag_words(words, determiner_mask)
        noun_count = parts.count(PartOfSpeech.NOUN)
        if noun_count == 0:
            return "noun"
        if preset.noun_ratio.enabled and noun_count / length > preset.noun_ratio.max_share:
            return "noun_ratio"
        if preset.variety.enabled and (
            len(set(texts)) / length < preset.variety.min_distinct_share
            or len(set(parts)) < preset.variety.min_parts_of_speech
        ):
            return "variety"
        # `get_polarity` returns hundredths.
        if preset.polarity.enabled and (
            abs(sum(map(get_polarity, texts))) / 100 > preset.polarity.max_sum
        ):
            return "polarity"
        return None if self.blocklist.isdisjoint(letter_runs) else "profanity"


def run_pipeline(preset_name, input_directory, output_directory):
    """Write Parquet files to kept/ and rejected/, using one worker per input file."""
    worker_count = len(list(Path(input_directory).iterdir()))
    reject_writer = ParquetWriter(f"{output_directory}/rejected", batch_size=10_000)
    steps = [
        ParquetReader(str(input_directory), text_key="caption"),
        TextRuleFilter(preset_name, reject_writer),
        ParquetWriter(f"{output_directory}/kept", batch_size=10_000),
    ]
    LocalPipelineExecutor(
        steps,
        tasks=worker_count,
        workers=worker_count,
        start_method="fork",
        logging_dir=f"{output_directory}/logs",
    ).run()


if __name__ == "__main__":
    run_pipeline(*sys.argv[1:])
