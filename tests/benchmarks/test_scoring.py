"""Times the caption scorer and its peers, from strings or files and including preprocessing."""

import json
import os
import random
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
import wordfreq

from baselines.timing import OURS, run_benchmark, run_cc12m, run_python
from cc12m.cocoeval import COCOEvalCap
from cc12m.data.column_names import NO_COLUMNS
from cc12m.evaluation.caption_scoring.corpus_recall import CaptionCorpus
from cc12m.evaluation.concept_recall import ConceptRecallScorer, find_nouns
from cc12m.metrics import METRICS, CiderReward, Scorer, tokenize
from fixtures.caption_sets import (
    REFERENCE_FILES,
    build_coco_objects,
    read_evaluation_set,
    write_coco_files,
)
from oracles.coco import (
    BLEU_METRICS,
    compute_oracle_cider_from_tokens,
    compute_oracle_cider_with_frequencies,
    compute_oracle_scores,
    needs_java,
    run_oracle_evaluation,
    run_tokenizer,
)
from synthetic_corpus import generate_sentences, write_corpus

PEER = "pycocoevalcap"
REAL_SETS_BY_IMAGE_COUNT = {1000: "Flickr30K", 5000: "COCO"}
parametrize_image_count = pytest.mark.parametrize("image_count", REAL_SETS_BY_IMAGE_COUNT)
parametrize_ours_and_java_peer = pytest.mark.parametrize(
    "implementation", [OURS, pytest.param(PEER, marks=needs_java)]
)

# What pycocoevalcap's users run, without SPICE and pycocotools.
PEER_SCRIPT = """
import json, sys
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

def tokenize(rows):
    rows_by_image = {}
    for row in rows:
        rows_by_image.setdefault(row["image_id"], []).append(row)
    return PTBTokenizer().tokenize(rows_by_image)

references, predictions = (json.load(open(path)) for path in sys.argv[1:])
gts, res = tokenize(references["annotations"]), tokenize(predictions)
bleu_scores = Bleu(4).compute_score(gts, res, verbose=0)[0]
print(*bleu_scores, *(scorer().compute_score(gts, res)[0] for scorer in (Meteor, Rouge, Cider)))
"""


def generate_synthetic_captions(image_count):
    """Return five references and one prediction per image, each of ten Zipf-distributed words."""
    vocabulary = [word for word in wordfreq.top_n_list("en", 8000) if word.isalpha()]
    weights = [1 / rank for rank in range(1, len(vocabulary) + 1)]
    caption_count = 6 * image_count
    words = random.Random(0).choices(vocabulary, weights, k=10 * caption_count)
    captions = [
        " ".join(words[start : start + 10]).capitalize() + " ."
        for start in range(0, len(words), 10)
    ]
    references = [captions[start : start + 5] for start in range(0, 5 * image_count, 5)]
    return references, captions[5 * image_count :]


@cache
def load_captions(image_count):
    """Return a label, references and predictions. They are real if CC12M_TEST_DATA is set."""
    if data_directory := os.environ.get("CC12M_TEST_DATA"):
        name = REAL_SETS_BY_IMAGE_COUNT[image_count]
        return f"{image_count:,} images of {name}", *read_evaluation_set(Path(data_directory), name)
    return f"{image_count:,} synthetic images", *generate_synthetic_captions(image_count)


def load_tokenized_captions(image_count):
    label, references, predictions = load_captions(image_count)
    return label, [tokenize(captions) for captions in references], tokenize(predictions)


def compute_scores(references, predictions, metrics=METRICS, tokenized=False):
    """Return `[metrics, 1 + images]`: each metric's corpus score, then its per-image scores."""
    results = Scorer(references, tokenized=tokenized).score(predictions, metrics)
    return np.array([np.append(scores.value, scores.per_image) for scores in results.values()])


def compute_peer_scores(references, predictions, metrics=METRICS):
    """Return pycocoevalcap's scores of tokenised captions, in the layout of `compute_scores`."""
    results = compute_oracle_scores(references, predictions, metrics)
    return np.array([np.append(value, per_image) for value, per_image in results.values()])


def assert_scores_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6)


def time_score_command(benchmark, label, paths, implementation):
    """Time a new process that scores `paths`, and return its score for each of `METRICS`."""

    def run_ours():
        metrics = json.loads(run_cc12m("score", *paths, "--json"))["metrics"]
        return [metrics[metric]["value"] for metric in METRICS]

    def run_peer():
        return [100 * float(value) for value in run_python("-c", PEER_SCRIPT, *paths).split()]

    function, rounds = (run_ours, 5) if implementation == OURS else (run_peer, 1)
    return run_benchmark(benchmark, f"`cc12m score`, {label}", implementation, function, rounds)


@parametrize_ours_and_java_peer
@parametrize_image_count
def test_score_command(benchmark, tmp_path, image_count, implementation):
    label, references, predictions = load_captions(image_count)
    paths = write_coco_files(tmp_path, references, predictions)
    actual = time_score_command(benchmark, label, paths, implementation)
    assert_scores_close(actual, compute_scores(references, predictions)[:, 0])


@parametrize_ours_and_java_peer
def test_score_command_on_nocaps(benchmark, real_data, implementation):
    path = real_data / REFERENCE_FILES["nocaps"]
    paths = path, path.with_name("viecap_predictions.json")
    actual = time_score_command(benchmark, "nocaps val", paths, implementation)
    expected = compute_scores(*read_evaluation_set(real_data, "nocaps"))[:, 0]
    # Java reads all captions as one text, so the next caption can change a final "A.".
    assert actual == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("output_options", ["--format latex", "--worst 20"])
@parametrize_image_count
def test_table_of_five_systems(benchmark, tmp_path, image_count, output_options):
    label, references, predictions = load_captions(image_count)
    references_path, _ = write_coco_files(tmp_path, references, predictions)
    paths = [tmp_path / f"words{word_count}.json" for word_count in range(6, 11)]
    for word_count, path in enumerate(paths, start=6):
        captions = [" ".join(caption.split()[:word_count]) for caption in predictions]
        path.write_text(json.dumps(dict(enumerate(captions))))
    benchmark.extra_info["note"] = "none"
    function = partial(run_cc12m, "score", references_path, *paths, *output_options.split())
    group = f"`cc12m score {output_options}`, 5 systems, {label}"
    output = run_benchmark(benchmark, group, OURS, function, rounds=2)
    assert all(path.stem in output for path in paths)


@pytest.mark.parametrize("implementation", [OURS, "regular expression loop"])
@pytest.mark.parametrize("row_count", [10_000, 300_000])
def test_corpus_concept_counts(benchmark, tmp_path, row_count, implementation):
    sentences = generate_sentences(2000)
    path = write_corpus(tmp_path / "corpus.tsv", row_count, sentences)
    scorer = ConceptRecallScorer(find_nouns(load_captions(1000)[1]), [])

    def run_ours():
        return CaptionCorpus(path, NO_COLUMNS).count_concepts(scorer.nouns)[0]

    def run_peer():
        with path.open(encoding="utf-8") as lines:
            return scorer.count_concepts(line.partition("\t")[2] for line in lines)

    function, rounds = (run_ours, 3) if implementation == OURS else (run_peer, 1)
    group = f"`cc12m score --corpus`, counting {row_count:,} synthetic rows"
    actual = run_benchmark(benchmark, group, implementation, function, rounds)
    assert actual == run_ours()
    assert actual.total() > 0


@parametrize_ours_and_java_peer
@parametrize_image_count
def test_cocoeval(benchmark, image_count, implementation):
    label, references, predictions = load_captions(image_count)
    coco, results = build_coco_objects(references, predictions)

    def run_ours():
        evaluator = COCOEvalCap(coco, results)
        evaluator.evaluate()
        return evaluator

    run_peer = partial(run_oracle_evaluation, coco, results)
    function, rounds = (run_ours, 5) if implementation == OURS else (run_peer, 1)
    group = f"`COCOEvalCap`, {label}"
    evaluator = run_benchmark(benchmark, group, implementation, function, rounds)
    actual = [100 * evaluator.eval[metric] for metric in METRICS]
    assert_scores_close(actual, compute_scores(references, predictions)[:, 0])


@parametrize_ours_and_java_peer
@parametrize_image_count
def test_scorer(benchmark, image_count, implementation):
    label, references, predictions = load_captions(image_count)
    run_ours = partial(compute_scores, references, predictions)

    def run_peer():
        *reference_tokens, prediction_tokens = run_tokenizer([*references, predictions])
        return compute_peer_scores(reference_tokens, prediction_tokens)

    function, rounds = (run_ours, 5) if implementation == OURS else (run_peer, 1)
    actual = run_benchmark(benchmark, f"`Scorer`, {label}", implementation, function, rounds)
    assert_scores_close(actual, run_ours())


def test_scorer_on_50000_images(benchmark):
    benchmark.extra_info["note"] = "not run: it takes minutes"
    function = partial(compute_scores, *generate_synthetic_captions(50_000))
    scores = run_benchmark(benchmark, "`Scorer`, 50,000 synthetic images", OURS, function, rounds=2)
    assert scores.shape[1] == 1 + 50_000  # The corpus score, then one score per image.


@parametrize_ours_and_java_peer
@parametrize_image_count
def test_tokenizer(benchmark, image_count, implementation):
    label, references, _ = load_captions(image_count)
    captions = [caption for image_references in references for caption in image_references]
    run_ours = partial(tokenize, captions)

    def run_peer():
        return run_tokenizer([captions])[0]

    function, rounds = (run_ours, 10) if implementation == OURS else (run_peer, 3)
    actual = run_benchmark(benchmark, f"Tokenizer, {label}", implementation, function, rounds)
    # Java reads all captions as one text, so the next caption can change a final "A.".
    assert np.mean(np.array(actual) == run_ours()) > 0.999


@pytest.mark.parametrize("implementation", [OURS, PEER])
@parametrize_image_count
def test_cider(benchmark, image_count, implementation):
    label, references, predictions = load_tokenized_captions(image_count)
    run_ours = partial(compute_scores, references, predictions, ["CIDEr"], tokenized=True)
    run_peer = partial(compute_peer_scores, references, predictions, ["CIDEr"])
    function, rounds = (run_ours, 10) if implementation == OURS else (run_peer, 1)
    actual = run_benchmark(benchmark, f"CIDEr-D, {label}", implementation, function, rounds)
    assert_scores_close(actual, run_ours())


@pytest.mark.parametrize("implementation", [OURS, "bleuscore"])
@parametrize_image_count
def test_bleu(benchmark, image_count, implementation):
    bleuscore = pytest.importorskip("bleuscore")
    label, references, predictions = load_tokenized_captions(image_count)

    def run_ours():
        return compute_scores(references, predictions, BLEU_METRICS, tokenized=True)[-1, 0]

    def run_peer():
        return 100 * bleuscore.compute(references, predictions, ref_len_method="closest")["bleu"]

    function = run_ours if implementation == OURS else run_peer
    actual = run_benchmark(benchmark, f"BLEU, {label}", implementation, function, rounds=10)
    # bleuscore always tokenises its input, which splits a few more tokens, such as "1/2".
    assert actual == pytest.approx(run_ours(), abs=0.02)


@pytest.mark.parametrize("implementation", [OURS, "rouge-rust"])
@parametrize_image_count
def test_rouge(benchmark, image_count, implementation):
    """rouge-rust takes flat pairs, which are built untimed. It also computes ROUGE-1 and -2."""
    fast_rouge = pytest.importorskip("fast_rouge")
    label, references, predictions = load_tokenized_captions(image_count)
    images = list(zip(predictions, references, strict=True))
    flat_references = [reference for _, captions in images for reference in captions]
    flat_predictions = [prediction for prediction, captions in images for _ in captions]
    run_ours = partial(compute_scores, references, predictions, ["ROUGE_L"], tokenized=True)
    run_peer = partial(fast_rouge.score_batch_flat, flat_references, flat_predictions)
    function = run_ours if implementation == OURS else run_peer
    result = run_benchmark(benchmark, f"ROUGE-L, {label}", implementation, function, rounds=10)
    if implementation == OURS:
        return

    offsets = np.cumsum([0, *map(len, references[:-1])])
    precision = np.maximum.reduceat(result.rougeL_precision, offsets)
    recall = np.maximum.reduceat(result.rougeL_recall, offsets)
    beta = 1.2  # The weight of recall in pycocoevalcap's F-score.
    denominator = np.maximum(recall + beta**2 * precision, 1e-30)
    per_image = 100 * (1 + beta**2) * precision * recall / denominator
    # rouge-rust splits words at hyphens and apostrophes, so compare only images without symbols.
    is_alphanumeric = [
        "".join([prediction, *captions]).replace(" ", "").encode().isalnum()
        for prediction, captions in images
    ]
    assert np.mean(is_alphanumeric) > 0.5
    assert_scores_close(per_image[is_alphanumeric], run_ours()[0, 1:][is_alphanumeric])


@pytest.mark.parametrize("implementation", [OURS, PEER])
def test_reward(benchmark, implementation):
    """Our references are preprocessed once, untimed. pycocoevalcap has no such mode."""
    label, references, predictions = load_tokenized_captions(1000)
    vocabulary = {}

    def encode(caption):
        """Return the token ids, which start at 1, followed by the end token 0."""
        return [vocabulary.setdefault(word, len(vocabulary) + 1) for word in caption.split()] + [0]

    def to_id_strings(captions):
        return [" ".join(map(str, encode(caption))) for caption in captions]

    def build_batch(image_indices):
        """Make five samples per image by dropping one word from its prediction."""
        word_lists = [predictions[index].split()[:20] for index in image_indices]
        samples = [
            " ".join(words[:dropped] + words[dropped + 1 :])
            for words in word_lists
            for dropped in range(5)
        ]
        padded_ids = [(encode(sample) + [0] * 20)[:20] for sample in samples]
        return image_indices, np.reshape(padded_ids, (50, 5, 20)), samples

    reward = CiderReward([list(map(encode, captions)) for captions in references], end=0)
    # Each round uses different images, so that their references are not in the CPU cache.
    batches = [build_batch(image_indices) for image_indices in np.arange(1000).reshape(20, 50)]
    # Batches are popped from the end, so the last round returns the rewards of `batches[0]`.
    checked_indices, _, checked_samples = batches[0]
    reference_strings = [to_id_strings(references[index]) for index in checked_indices.repeat(5)]
    sample_strings = to_id_strings(checked_samples)
    group = f"`CiderReward`, 50 x 5 samples of {label}"
    if implementation == PEER:
        run_peer = partial(compute_oracle_cider_from_tokens, reference_strings, sample_strings)
        run_benchmark(benchmark, group, implementation, run_peer, rounds=3)
        return

    def run_ours():
        image_indices, sample_ids, _ = batches.pop()
        return reward(image_indices, sample_ids)

    rounds = len(batches) - 1  # The warm-up call uses one batch.
    actual = run_benchmark(benchmark, group, implementation, run_ours, rounds)
    corpus = list(map(to_id_strings, references))
    expected = compute_oracle_cider_with_frequencies(corpus, reference_strings, sample_strings)
    assert_scores_close(actual.ravel(), expected)
