"""A byte-level BPE tokenizer, which can encode any word of any corpus."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from cc12m.files import write_text

# Our choice. BPE training keeps every distinct word in memory, and web text keeps adding new ones.
_MAX_TRAINING_CAPTIONS = 1_000_000
# BPE training time is quadratic in word length, and one alt-text can contain an entire file.
_MAX_TRAINING_CAPTION_CHARACTERS = 4096
_TOKENIZER_FILE = "tokenizer.json"


def compute_sampling_stride(caption_count: int) -> int:
    """Return N such that the captions of every Nth image fit the tokenizer's training limit."""
    return math.ceil(caption_count / _MAX_TRAINING_CAPTIONS)


class Vocabulary:
    """Encodes and decodes captions. Text is lower-cased, as it is in every caption metric.

    Id 0 is the boundary token. No text encodes to it, not even the string `<boundary>`.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._tokenizer.encode_special_tokens = True

    @classmethod
    def train(cls, captions: Iterable[str], vocab_size: int) -> "Vocabulary":
        """Learn BPE merges from `captions` until there are at most `vocab_size` tokens."""
        tokenizer = Tokenizer(models.BPE())
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.NFC(), normalizers.Lowercase(), normalizers.Replace(Regex(r"\s+"), " ")]
        )
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
        tokenizer.decoder = decoders.ByteLevel()
        trainer = trainers.BpeTrainer(
            vocab_size=vocab_size,
            min_frequency=2,
            special_tokens=["<boundary>"],
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        texts = (caption[:_MAX_TRAINING_CAPTION_CHARACTERS] for caption in captions)
        tokenizer.train_from_iterator(texts, trainer)
        return cls(tokenizer)

    @classmethod
    def load(cls, directory: Path) -> "Vocabulary":
        """Read `tokenizer.json` from `directory`."""
        return cls(Tokenizer.from_file(str(directory / _TOKENIZER_FILE)))

    def save(self, directory: Path) -> None:
        """Write `tokenizer.json` to `directory`."""
        write_text(directory / _TOKENIZER_FILE, self._tokenizer.to_str())

    def __len__(self) -> int:
        return int(self._tokenizer.get_vocab_size())

    def encode(self, captions: Sequence[str]) -> list[list[int]]:
        """Return the token ids of each caption, without a boundary token."""
        return [encoding.ids for encoding in self._tokenizer.encode_batch_fast(list(captions))]

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        """Return the text of each sequence of token ids, with whitespace collapsed."""
        token_ids = [[int(token_id) for token_id in sequence] for sequence in sequences]
        return [" ".join(text.split()) for text in self._tokenizer.decode_batch(token_ids)]
