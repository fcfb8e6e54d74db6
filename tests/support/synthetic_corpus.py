"""Generates a synthetic proxy for CC12M's TSV: recombined sentences with rare words inserted.

python tests/support/synthetic_corpus.py OUT.tsv ROWS [REAL_DATA]
"""

import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
import wordfreq

CC12M_ROWS = 12_423_374
_BATCH_ROWS = 100_000
_SYLLABLES = [first + second for first in "bcdfghklmnprstvz" for second in "aeiou"]


def load_real_sentences(data_directory):
    """Return sentences of which about half are web alt-text and half are written captions."""
    web = pyarrow.parquet.read_table(data_directory / "alttext/web_10000.parquet")[
        "TEXT"
    ].to_pylist()
    lines = (data_directory / "cc3m/Validation_GCC-1.1.0-Validation.tsv").read_text().splitlines()
    cc3m = [line.split("\t")[0].capitalize() for line in lines]
    for punctuation in (".", ",", "!", "?", ":", "'s"):
        cc3m = [text.replace(f" {punctuation}", punctuation) for text in cc3m]
    cc3m = [text.replace(" person ", " <PERSON> ") for text in cc3m]
    nocaps = json.loads((data_directory / "nocaps/nocaps_val_4500_captions.json").read_text())
    written = [entry["caption"] for entry in nocaps["annotations"][::3]]
    return [text for text in 3 * web + cc3m + written if text and text.split()]


def generate_sentences(count=20_000):
    """Return `count` sentences of words sampled at their frequency in English."""
    rng = np.random.default_rng(0)
    frequencies = wordfreq.get_frequency_dict("en", "small")
    weights = np.array(list(frequencies.values()))
    words = rng.choice(np.array(list(frequencies), object), (count, 40), p=weights / weights.sum())
    suffixes = rng.choice([".", ".", ",", "!", "", "'s"], count)
    lengths = np.minimum(3 + rng.geometric(1 / 8, count), 40)
    return [
        " ".join(row[:length]).capitalize() + suffix
        for row, length, suffix in zip(words, lengths, suffixes, strict=True)
    ]


def write_corpus(path, row_count, sentences):
    """Write `row_count` lines of URL and caption to `path`, and return `path`.

    Each caption concatenates random `sentences`. A quarter of their long words, and at least one
    word per caption, are replaced by rare words.
    """
    rng = np.random.default_rng(0)
    tokenized = pc.utf8_split_whitespace(pa.array([" ".join(text.split()) for text in sentences]))
    sentence_words, starts = tokenized.flatten(), tokenized.offsets.to_numpy()
    english = pa.array(wordfreq.top_n_list("en", 300_000)[300:])
    syllables = (
        pa.array(_SYLLABLES).take(rng.integers(0, 80, min(row_count, 3_000_000))) for _ in range(4)
    )
    rare_words = pa.concat_arrays([english, pc.binary_join_element_wise(*syllables, "")])
    rare_words = [
        rare_words,
        pc.utf8_capitalize(rare_words),
        pc.binary_join_element_wise(rare_words, ",", ""),
    ]
    words = pa.concat_arrays([sentence_words, *rare_words])
    is_content_word = pc.match_substring_regex(sentence_words, "^[A-Za-z]{5,}$").to_numpy(
        zero_copy_only=False
    )
    with path.open("wb") as file:
        for first_row in range(0, row_count, _BATCH_ROWS):
            batch_size = min(_BATCH_ROWS, row_count - first_row)
            sentence_counts = rng.geometric(0.53, batch_size)
            sentence_indices = rng.integers(0, len(tokenized), sentence_counts.sum())
            lengths = np.diff(starts)[sentence_indices]
            ends = np.cumsum(lengths)
            word_ids = np.repeat(starts[sentence_indices] - (ends - lengths), lengths) + np.arange(
                ends[-1]
            )
            is_replaced = is_content_word[word_ids] & (rng.random(len(word_ids)) < 0.25)
            offsets = np.concatenate(([0], ends[np.cumsum(sentence_counts) - 1]))
            is_replaced[offsets[1:] - 1] |= np.add.reduceat(is_replaced, offsets[:-1]) == 0
            # Zipf's law, shifted so that the most frequent words do not dominate.
            ranks = (
                100 * (len(rare_words[0]) / 100) ** rng.random(is_replaced.sum()) ** 1.5
            ).astype(int)
            variant_indices = rng.choice(3, len(ranks), p=[0.65, 0.3, 0.05])
            word_ids[is_replaced] = (
                len(sentence_words) + variant_indices * len(rare_words[0]) + ranks - 100
            )
            word_lists = pa.ListArray.from_arrays(
                pa.array(offsets, pa.int32()), words.take(word_ids)
            )
            captions = pc.binary_join(word_lists, " ")
            numbers = pa.array(np.arange(first_row, first_row + batch_size)).cast(pa.string())
            noise = pa.array(rng.integers(0, 1 << 62, batch_size)).cast(pa.string())
            site = "https://images.example.org/wp-content/uploads/2019/07/"
            lines = pc.binary_join_element_wise(
                site, noise, "/photo-", numbers, "-1024x768.jpg\t", captions, "\n", ""
            )
            file.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])
    return path


if __name__ == "__main__":
    output_path, rows, *data_directories = sys.argv[1:]
    sentences = (
        load_real_sentences(Path(data_directories[0])) if data_directories else generate_sentences()
    )
    write_corpus(Path(output_path), int(rows), sentences)
