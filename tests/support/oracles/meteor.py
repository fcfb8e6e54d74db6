"""pycocoevalcap's Java Meteor, the oracle for ours, and the corpora used to compare the two."""

from functools import partial

import numpy as np
import pytest
from pycocoevalcap.meteor.meteor import Meteor as JavaMeteor

from cc12m.metrics import meteor, tokenize
from cc12m.metrics.captions import prepare_captions, prepare_references
from fixtures.caption_sets import (
    REFERENCE_FILES,
    build_gts_and_res,
    read_evaluation_set,
    read_references,
)


class MeteorOracle:
    """Reuses one JVM for many comparisons, because it takes ten seconds to start."""

    def __init__(self):
        # Otherwise Java would decode the captions with the locale's encoding.
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("JAVA_TOOL_OPTIONS", "-Dfile.encoding=UTF-8 -Duser.language=en")
            self._meteor = JavaMeteor()

    def score(self, references, predictions):
        """Return the corpus score and the per-image scores of tokenised captions."""
        value, per_image = self._meteor.compute_score(*build_gts_and_res(references, predictions))
        return value, np.array(per_image)


def compute_statistics(references, predictions, thread_count=2):
    """Return our implementation's statistics for tokenised captions."""
    scorer = meteor.Meteor(prepare_references(references, tokenized=True))
    prepared_predictions = prepare_captions(predictions, "predictions", tokenized=True)
    return scorer.statistics(prepared_predictions, thread_count)


def _hold_out_first(caption_groups):
    """Use the first caption of each group as the prediction, and the others as references."""
    return [group[1:] for group in caption_groups], [group[0] for group in caption_groups]


def _read_human_captions(data_directory, file_name):
    return _hold_out_first(list(read_references(data_directory / file_name).values()))


def _read_alt_text(data_directory):
    parquet = pytest.importorskip("pyarrow.parquet")
    table = parquet.read_table(data_directory / "alttext/web_10000.parquet")
    # Sorted, so that neighbouring texts share words.
    texts = sorted(table["TEXT"].drop_null().to_pylist())
    return _hold_out_first([texts[start : start + 3] for start in range(len(texts) - 2)])


def _read_concatenated_captions(data_directory):
    """Return predictions of about 115 words, and references of about 115 and 230 words.

    Such long captions fill the beam of METEOR's alignment search.
    """
    groups = list(read_references(data_directory / REFERENCE_FILES["nocaps"]).values())[:400]
    references, predictions = [], []
    for first, second in zip(groups[::2], groups[1::2], strict=True):
        references.append([" ".join(first[5:] + second[5:]), " ".join(second + first[::-1])])
        predictions.append(" ".join(first[:5] + second[:5]))
    return references, predictions


_CORPUS_READERS = {
    "ViECap on COCO": partial(read_evaluation_set, name="COCO"),
    "ViECap on nocaps": partial(read_evaluation_set, name="nocaps"),
    "ViECap on Flickr30K": partial(read_evaluation_set, name="Flickr30K"),
    "COCO val2017": partial(_read_human_captions, file_name="coco/captions_val2017.json"),
    "nocaps": partial(_read_human_captions, file_name=REFERENCE_FILES["nocaps"]),
    "Flickr8k": partial(
        _read_human_captions, file_name="flickr8k/Flickr8k_text/Flickr8k.token.txt"
    ),
    "web alt-text": _read_alt_text,
    "concatenated captions": _read_concatenated_captions,
}
CORPUS_NAMES = tuple(_CORPUS_READERS)


def read_corpus(data_directory, name):
    """Return the tokenised references and predictions of a corpus in `CORPUS_NAMES`."""
    references, predictions = _CORPUS_READERS[name](data_directory)
    return [tokenize(captions) for captions in references], tokenize(predictions)
