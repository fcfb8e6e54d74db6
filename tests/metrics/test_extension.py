"""The C++ extension, called directly: threading, GIL release and argument validation."""

import sys
import threading
from itertools import chain

import numpy as np
import pytest

from cc12m.metrics import _scorer
from fixtures.caption_sets import generate_random_captions

REFERENCES, PREDICTIONS = generate_random_captions(2500, seed=1)
SIGMA = 6.0


def build_references(references=REFERENCES, thread_count=1):
    captions, counts = list(chain(*references)), list(map(len, references))
    return _scorer.TokenizedReferences(captions, counts, tokenized=False, thread_count=thread_count)


def build_captions(captions=PREDICTIONS, thread_count=1):
    return _scorer.TokenizedCaptions(captions, tokenized=False, thread_count=thread_count)


def build_cider(references, thread_count=1):
    frequencies = _scorer.NativeFrequencies(references)
    return _scorer.NativeCider(references, frequencies, SIGMA, thread_count)


def compute_cider(references, predictions, thread_count):
    cider = build_cider(references, thread_count)
    return cider.score(predictions, range(len(references)), thread_count)


for_each_metric = pytest.mark.parametrize(
    "compute_metric",
    [_scorer.compute_bleu_statistics, _scorer.compute_rouge_l, compute_cider],
    ids=["BLEU", "ROUGE-L", "CIDEr"],
)


@for_each_metric
def test_scores_do_not_depend_on_thread_count(compute_metric):
    single_threaded, *multi_threaded = (
        compute_metric(
            build_references(thread_count=count), build_captions(thread_count=count), count
        )
        for count in (1, 2, 7)
    )
    assert single_threaded.any()
    assert all(np.array_equal(single_threaded, scores) for scores in multi_threaded)


@pytest.mark.parametrize(
    "operation", ["tokenize", "count frequencies", "prepare CIDEr", "BLEU", "ROUGE-L", "CIDEr"]
)
def test_call_releases_gil(operation):
    references, predictions = build_references(), build_captions()
    image_indices = np.arange(2500, dtype=np.uint64)
    frequencies, cider = _scorer.NativeFrequencies(references), build_cider(references)
    run_operation = {
        "tokenize": build_captions,
        "count frequencies": lambda: _scorer.NativeFrequencies(references),
        "prepare CIDEr": lambda: _scorer.NativeCider(references, frequencies, SIGMA, 1),
        "BLEU": lambda: _scorer.compute_bleu_statistics(references, predictions, 1),
        "ROUGE-L": lambda: _scorer.compute_rouge_l(references, predictions, 1),
        "CIDEr": lambda: cider.score(predictions, image_indices, 1),
    }[operation]
    start_event, thread_results = threading.Event(), []
    thread = threading.Thread(target=lambda: thread_results.append(start_event.wait()))
    original_interval = sys.getswitchinterval()
    # Without forced switches, the other thread can run only if the operation releases the GIL.
    sys.setswitchinterval(1000)
    try:
        thread.start()
        start_event.set()
        for _ in range(500):
            assert run_operation() is not None
            if thread_results:
                break
        assert thread_results
    finally:
        sys.setswitchinterval(original_interval)
        thread.join()


@pytest.mark.parametrize(
    ("counts", "message"),
    [([2, 0], "no references"), ([1, 2], "sum of counts"), ([1], "sum of counts")],
)
def test_invalid_reference_counts_are_rejected(counts, message):
    with pytest.raises(ValueError, match=message):
        _scorer.TokenizedReferences(["a", "b"], counts, tokenized=True, thread_count=1)


@for_each_metric
def test_too_few_predictions_are_rejected(compute_metric):
    with pytest.raises(ValueError, match="one prediction"):
        compute_metric(build_references([["a"], ["b"]]), build_captions(["a"]), 1)


@pytest.mark.parametrize("image_index", [2, -1])
def test_out_of_range_image_index_is_rejected(image_index):
    cider = build_cider(build_references([["a"], ["b"]]))
    with pytest.raises(ValueError, match="no references"):
        cider.score(build_captions(["a"]), np.array([image_index]), 1)


def test_from_ids_formats_full_int64_range_and_stops_at_end_token():
    token_ids = np.array([-(2**63), 2**63 - 1, 0, 5])
    captions = _scorer.TokenizedCaptions.from_ids(token_ids, [0, 4], end=0, keep_end=True)
    assert captions.tolist() == ["", f"{-(2**63)} {2**63 - 1} 0"]


def test_from_ids_rejects_lengths_that_exceed_array():
    with pytest.raises(ValueError, match="sum of lengths"):
        _scorer.TokenizedCaptions.from_ids(np.array([1, 2, 0, 5]), [3, 2], end=0, keep_end=True)
