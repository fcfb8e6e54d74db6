"""Concept recall by frequency in a user's corpus. This is `cc12m score --corpus`."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cc12m.data.column_names import ColumnNames
from cc12m.data.pairs import open_pairs
from cc12m.errors import DataError, UserError
from cc12m.evaluation.caption_scoring.loading import System
from cc12m.evaluation.caption_scoring.paired_tests import compare_systems
from cc12m.evaluation.concept_recall import ConceptRecallScorer, find_nouns
from cc12m.metrics.messages import emit_scoring_warning
from cc12m.progress import track_progress
from cc12m.results.scoring.result import CorpusBand, CorpusRecall

# What separates the words of `concept_recall.py`, in the syntax of Arrow's RE2.
_WORD_SEPARATOR_PATTERN = r"[^\pL\p{Nl}\p{No}]+"


class CaptionCorpus:
    """The captions of a corpus. They are streamed, so memory does not grow with their number.

    Args:
        path: A file, directory, glob or brace range, in any format that docs/formats.md lists.
        columns: The columns to read from a table. The others are detected.

    Attributes:
        columns: The columns that are read.

    Raises:
        DataError: `path` is missing or unreadable, or a column is missing or ambiguous.
    """

    def __init__(self, path: Path, columns: ColumnNames) -> None:
        self._path = path
        self._files = open_pairs(path, columns)
        self.columns = self._files[0].columns

    def compute_recall(self, systems: Mapping[str, System]) -> CorpusRecall:
        """Return each system's recall of the references' concepts, in bands of frequency.

        Raises:
            UserError: The references have no concepts, or the corpus has no readable caption.

        Warns:
            ScoringWarning: Rows of the corpus are unreadable.
        """
        references = next(iter(systems.values())).references
        scorer = ConceptRecallScorer(find_nouns(references), references)
        frequency, caption_count = self.count_concepts(scorer.nouns)
        bands = scorer.group_by_frequency(frequency)
        if not bands:
            raise UserError(
                "No English noun is in two references of an image, so there are no concepts to "
                "look up in the corpus. Omit --corpus."
            )
        recall = compare_systems(
            {
                name: scorer.score_bands(bands, system.predictions)
                for name, system in systems.items()
            }
        )
        return CorpusRecall(
            corpus=self._path.absolute().name,
            captions=caption_count,
            bands=[
                CorpusBand(**band.describe(), recall={name: recall[name][band] for name in systems})
                for band in bands
            ],
        )

    def count_concepts(self, nouns: Mapping[str, str]) -> tuple[Counter[str], int]:
        """Return how many captions mention each concept, and the total number of captions.

        The counts equal those of `ConceptRecallScorer.count_concepts`, which is slower.

        Args:
            nouns: The result of `find_nouns`.
        """
        words = pa.array(nouns.keys(), pa.string())
        concepts, concept_indices = np.unique(list(nouns.values()), return_inverse=True)
        counts = np.zeros(len(concepts), np.int64)
        caption_count = 0
        for captions in self._iter_captions():
            caption_count += len(captions)
            caption_indices, word_indices = _find_words(captions, words)
            # Each distinct (caption, concept) pair counts once.
            pairs = pc.unique(caption_indices * len(concepts) + concept_indices[word_indices])
            counts += np.bincount(pairs.to_numpy() % len(concepts), minlength=len(concepts))
        if caption_count == 0:
            raise DataError(self._path, "there is no readable caption", "Give another --corpus")
        return Counter(dict(zip(concepts.tolist(), counts.tolist(), strict=True))), caption_count

    def _iter_captions(self) -> Iterator[pa.Array]:
        """Yield the captions of the readable rows, and warn about the other rows."""
        skipped_count, first_problem = 0, ""
        row_count = sum(file.row_count for file in self._files)
        with track_progress("Counting concepts", row_count, quiet_if_fast=True) as advance:
            for file in self._files:
                for batch in file.batches(extra_columns=False):
                    advance(len(batch))
                    skipped_rows = batch.filter(batch["problem"].is_valid())
                    if len(skipped_rows) > 0 and skipped_count == 0:
                        first_problem = "{place}: {problem}".format_map(
                            skipped_rows[:1].to_pylist()[0]
                        )
                    skipped_count += len(skipped_rows)
                    yield batch["caption"].filter(batch["problem"].is_null())
        if skipped_count:
            emit_scoring_warning(
                f"Skipped {skipped_count:,} unreadable rows of {self._path.name}, starting with "
                f"{first_problem!r}."
            )


def _find_words(captions: pa.Array, words: pa.Array) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the caption index and the index into `words` of each occurrence of a word."""
    token_lists = pc.ascii_split_whitespace(pc.utf8_lower(captions))
    tokens, caption_indices = token_lists.flatten(), pc.list_parent_indices(token_lists)
    # A regular expression is slow, so it splits only the tokens that are not already one word.
    is_compound = pc.invert(pc.utf8_is_alpha(tokens))
    part_lists = pc.split_pattern_regex(tokens.filter(is_compound), _WORD_SEPARATOR_PATTERN)
    part_indices = caption_indices.filter(is_compound).take(pc.list_parent_indices(part_lists))
    word_indices = pc.index_in(pa.concat_arrays([tokens, part_lists.flatten()]), words)
    caption_indices = pa.concat_arrays([caption_indices, part_indices])
    is_word = word_indices.is_valid()
    return caption_indices.filter(is_word).to_numpy(), word_indices.filter(is_word).to_numpy()
