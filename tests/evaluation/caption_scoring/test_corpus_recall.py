"""`cc12m score --corpus`."""

import json
import random
import re
from collections import Counter
from pathlib import Path

import pytest

from cc12m.data.column_names import NO_COLUMNS
from cc12m.errors import UserError
from cc12m.evaluation.caption_scoring.corpus_recall import CaptionCorpus
from cc12m.evaluation.concept_recall import ConceptRecallScorer
from oracles.latex import compile_latex, needs_latex

# The corpus has 12 captions with a dog, 2 with a bus and none with a durian.
CORPUS = ["Dogs, dogs and a DOG"] * 11 + ["dog/bus", "two buses", "a hotdog"]
REFERENCES = [["a dog and a bus", "the dog and the bus"], ["a durian", "durians and a dog"]] * 30
PREDICTIONS = {
    "head": ["a dog", "a dog"] * 30,
    "tail": ["buses", "a durian"] * 10 + ["a dog", "a bus"] * 20,
}


def write_corpus(path, captions):
    rows = [{"url": f"https://example.com/{n}.jpg", "alt": text} for n, text in enumerate(captions)]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture
def arguments(tmp_path, save_captions):
    systems = [save_captions(name, texts) for name, texts in PREDICTIONS.items()]
    corpus = write_corpus(tmp_path / "corpus.jsonl", CORPUS)
    options = ["--metrics", "rouge", "--corpus", corpus, "--caption-column", "alt"]
    return [save_captions("references", REFERENCES), *systems, *options]


def test_recall_matches_the_counts_by_construction_and_is_plotted(arguments, run_score):
    concepts = json.loads(run_score(*arguments, "--json"))["concepts"]
    assert concepts["captions"] == 14
    bands = concepts["bands"]
    assert [(band["least"], band["mentions"]) for band in bands] == [(0, 30), (1, 30), (10, 30)]
    assert [band["recall"]["head"]["value"] for band in bands] == [0, 0, 100]
    tail_recalls = [band["recall"]["tail"]["value"] for band in bands]
    assert tail_recalls == pytest.approx([100 / 3, 100 / 3, 200 / 3])
    assert bands[0]["recall"]["tail"]["difference"]["low"] > 0
    plot_texts = re.findall(r">\s*([^<>]+)</text>", Path(concepts["plot"]).read_text())
    assert {"head", "tail", "0", "1 to 9", "10 to 99"} <= set(plot_texts)


def test_every_format_has_the_bands(arguments, run_score):
    assert re.search(r"tail +33\.3 +33\.3 +66\.7", run_score(*arguments, "--plot", "plot.pdf"))
    assert Path("plot.pdf").read_bytes().startswith(b"%PDF")
    assert "| 1 to 9 (n=30) |" in run_score(*arguments, "--format", "markdown")
    assert "tail,frequency 1 to 9,30,concept recall,33.3" in run_score(
        *arguments, "--format", "csv"
    )


@needs_latex
def test_latex_has_a_second_table(arguments, run_score, tmp_path):
    assert compile_latex(run_score(*arguments, "--format", "latex"), tmp_path) == [1, 1]


def test_the_plot_never_replaces_a_user_file(arguments, run_score):
    Path("mine.svg").write_text("my drawing")
    with pytest.raises(UserError, match=r"did not write this.*--plot"):
        run_score(*arguments, "--plot", "mine.svg")
    assert Path("mine.svg").read_text() == "my drawing"


def test_unreadable_rows_are_counted(arguments, run_score):
    with Path("corpus.jsonl").open("a") as file:
        file.write('{"url": "https://example.com/a.jpg", "alt": {"a": "durian"}}\n')
    (note,) = json.loads(run_score(*arguments, "--json"))["notes"]
    assert re.search("Skipped 1 unreadable rows .* 15", note)


def test_references_without_nouns_are_rejected(arguments, run_score, save_captions):
    references = save_captions("verbs", [["running quickly", "it is running"]] * 60)
    with pytest.raises(UserError, match="no concepts"):
        run_score(references, *arguments[1:])


def test_vectorized_counts_equal_those_of_a_regular_expression(tmp_path):
    nouns = {"dog": "dog", "dogs": "dog", "café": "café", "bus": "bus"}
    fragments = [*nouns, "DOG", "CAFÉ", "x", "²", "犬", *" \t\n\u00a0_-'.,/1\u0301", " ", " "]
    rng = random.Random(0)
    captions = ["".join(rng.choices(fragments, k=rng.randrange(12))) for _ in range(3000)]
    corpus = CaptionCorpus(write_corpus(tmp_path / "corpus.jsonl", captions), NO_COLUMNS)
    expected = Counter(ConceptRecallScorer(nouns, []).count_concepts(captions))
    assert corpus.count_concepts(nouns) == (expected, 3000)
