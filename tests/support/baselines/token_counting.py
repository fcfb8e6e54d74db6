"""Baselines for `cc12m stats`: token counts and a length histogram of a TSV of URLs and captions.

    python token_counting.py BASELINE_NAME FILE

Like cc12m, they tokenize each distinct word once. Each imports only the library that it needs.
"""

import json
import sys
from collections import Counter
from functools import cache

WORD = r"[\pL\pN][\pL\pN\pM]*"
CLITIC = r"'(?:s|re|ve|ll|m|d)\b"
CONTRACTIONS = {r"\bcan't\b": "can not", r"\bwon't\b": "will not", r"\Bn't\b": " not"}
TOKEN = (
    rf"<PERSON>|{CLITIC}|(?:\pL\.){{2,}}|(?:mrs?|ms|dr|st|jr|vs|ft)\."
    rf"|\$?[0-9]+(?:[.,][0-9]+)+(?:{WORD})?|\$[0-9](?:{WORD})?"
    rf"|{WORD}(?:'{WORD})*|\.\.+|--+|\S\pM*"
)
INVISIBLE = "[\xad\u200b-\u200f\ufeff]"


def count_with_counter(path, tokenize=True):
    """Return the count of each token and of each caption length, from a Python loop."""
    import regex

    token_pattern = regex.compile(TOKEN)
    invisible_pattern = regex.compile(INVISIBLE)
    clitic_pattern = regex.compile(rf"\b({CLITIC})")

    @cache
    def tokenize_word(word):
        text = word.lower()
        if text.isalnum():
            return [text]
        text = invisible_pattern.sub("", text).replace("<person>", "<PERSON>")
        if "'" in text:
            for pattern, replacement in CONTRACTIONS.items():
                text = regex.sub(pattern, replacement, text)
            text = clitic_pattern.sub(r" \1", text)
        return token_pattern.findall(text)

    token_counts, length_counts = Counter(), Counter()
    with open(path, encoding="utf-8") as file:  # noqa: PTH123
        for line in file:
            tokens = line.partition("\t")[2].split()
            if tokenize:
                tokens = [token for word in tokens for token in tokenize_word(word)]
            token_counts.update(tokens)
            length_counts[len(tokens)] += 1
    return token_counts, length_counts


def count_with_polars(path, tokenize=True):
    """Return the count of each token and of each caption length, from a streaming polars query."""
    import polars as pl

    rows = pl.scan_csv(path, separator="\t", has_header=False, quote_char=None, infer_schema=False)
    captions = rows.select(word=pl.nth(1).str.split(" "))
    counts = captions.explode("word").group_by("word").agg(count=pl.len())
    word_count = pl.col("word").list.len()
    lengths = captions.select(length=word_count)
    if tokenize:
        text = pl.col("word").str.to_lowercase().str.replace_all("<person>", "<PERSON>")
        substitutions = {INVISIBLE: "", **CONTRACTIONS, rf"\b({CLITIC})": " $1"}
        for pattern, replacement in substitutions.items():
            text = text.str.replace_all(pattern, replacement)
        counts = counts.with_columns(token=text.str.extract_all(TOKEN)).collect(engine="streaming")
        # A caption's length is its word count, plus the extra tokens of the words that are split.
        extra_tokens = counts.lazy().select("word", extra=pl.col("token").list.len().cast(int) - 1)
        words = captions.with_row_index().with_columns(length=word_count).explode("word")
        lengths = (
            words.join(extra_tokens.filter(pl.col("extra") != 0), on="word", how="left")
            .group_by("index")
            .agg(pl.first("length") + pl.sum("extra"))
        )
        counts = counts.lazy().explode("token").drop_nulls().group_by("token").agg(pl.sum("count"))
    tables = pl.collect_all([counts, lengths.group_by("length").len()], engine="streaming")
    return [dict(table.iter_rows()) for table in tables]


BASELINES = {"polars": count_with_polars, "Counter loop": count_with_counter}

if __name__ == "__main__":
    counts, lengths = BASELINES[sys.argv[1]](sys.argv[2])
    top_tokens = dict(Counter(counts).most_common(20))
    print(json.dumps({"types": len(counts), "length_counts": lengths, "top_tokens": top_tokens}))
