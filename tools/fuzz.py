"""Fuzzes the tokenizer and the metrics with generated captions. Runs are deterministic per seed.

tools/sanitize.py runs this script under sanitizers. Without them, it checks only invariants that
hold for any text.

    python tools/fuzz.py [--seed N] [--batches N]
"""

import argparse
import random
import re
import string
import warnings
from pathlib import Path

import numpy as np

from cc12m.metrics import Scorer, ScoringWarning, tokenize

RULES_PATH = Path(__file__).resolve().parents[1] / "csrc/tokenizer/rules.cpp"

# More than the tokenizer's block size, so that it starts threads.
CAPTIONS_PER_BATCH = 2400
# Tokenizer output has no leading, trailing or repeated spaces, ASCII capitals or line breaks.
MALFORMED_OUTPUT = re.compile(r"^ | $|  |[A-Z\n\r\v\f\u2028\u2029]")

# The boundaries between UTF-8 sequence lengths, surrogates, and letters with irregular casing.
EDGE_CASE_CHARACTERS = (
    "\0\x7f\x80\u07ff\u0800\ud800\udfff\uffff\U00010000\U0010ffff\u2028\xa0\xadİΣẞȺ"
)
# Upper bounds for random code points: Latin letters, all scripts up to kana, and all of Unicode.
CODE_POINT_LIMITS = (0x300, 0x3100, 0x110000)
SPECIAL_TOKENS = [
    "http://a.b/c?d=e",
    "a@b.co",
    '<a b="c">',
    "&amp;",
    "&#39;",
    "3 1/2",
    "U.S.A.",
    "n't",
]


class CaptionGenerator:
    """Generates captions from the tokenizer rules' literals and from arbitrary characters."""

    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        literals = re.findall(r"[A-Za-z]+|[^\x00-\x7f]", RULES_PATH.read_text(encoding="utf-8"))
        self.fragment_pools = [
            sorted(set(literals)),
            string.printable,
            string.punctuation,
            EDGE_CASE_CHARACTERS,
            SPECIAL_TOKENS,
            " ",
        ]

    def generate_fragment(self) -> str:
        """Return a random code point, or a random item from a random pool."""
        if self.rng.random() < 0.1:
            return chr(self.rng.randrange(self.rng.choice(CODE_POINT_LIMITS)))
        return self.rng.choice(self.rng.choice(self.fragment_pools))

    def generate_caption(self) -> str:
        """Join random fragments, then delete, keep or repeat a random substring."""
        text = "".join(self.generate_fragment() for _ in range(self.rng.randrange(16)))
        start, end = sorted(self.rng.choices(range(len(text) + 1), k=2))
        repeat_count = self.rng.choice([0, 1, 1, 2, 5])
        return text[:start] + text[start:end] * repeat_count + text[end:]


def check_tokenizer(captions: list[str]) -> None:
    """Assert that each caption's tokens are well formed and independent of the batch order."""
    forward_results = tokenize(captions)
    reverse_results = tokenize(captions[::-1])[::-1]
    for caption, forward, reverse in zip(captions, forward_results, reverse_results, strict=True):
        assert forward == reverse, f"the tokens of {caption!a} depend on the batch order"
        assert not MALFORMED_OUTPUT.search(forward), f"{caption!a} was tokenised as {forward!a}"


def check_metrics(captions: list[str], tokenized: bool) -> None:
    """Assert that every per-image score is within its metric's range."""
    # Each prediction overlaps its references. Otherwise most of the metrics' code would not run.
    # Two of every eight captions become one image's references.
    references = list(zip(captions[0::8], captions[1::8], strict=True))
    predictions = [second[1:] + first[:-1] for first, second in references]
    for name, scores in Scorer(references, tokenized=tokenized).score(predictions).items():
        max_score = 1000 if name == "CIDEr" else 100
        is_in_range = (scores.per_image >= 0) & (scores.per_image <= max_score + 1e-9)
        assert is_in_range.all(), (
            f"{name} is out of range for {references[np.argmin(is_in_range)]!a}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--batches", type=int, default=50)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ScoringWarning)

    generator = CaptionGenerator(options.seed)
    for batch_index in range(options.batches):
        captions = [generator.generate_caption() for _ in range(CAPTIONS_PER_BATCH)]
        check_tokenizer(captions)
        check_metrics(captions, tokenized=batch_index % 2 == 1)
    print(f"Fuzzed {options.batches * CAPTIONS_PER_BATCH} captions from seed {options.seed}")


if __name__ == "__main__":
    main()
