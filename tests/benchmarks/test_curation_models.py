"""The speed and accuracy of the model-based rules of `cc12m curate`, on real data.

Run with -s to print the accuracy.
"""

import os
import random
import re
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import transformers

from baselines.timing import OURS, run_benchmark
from cc12m.curation.nlp import entity_finder
from cc12m.curation.nlp.casing import normalize_caption
from cc12m.curation.nlp.name_prefilter import may_contain_name
from cc12m.curation.nlp.rewriting import mask_person_names, strip_markup
from cc12m.curation.preset import Preset
from cc12m.curation.rules.batch import PairBatch
from cc12m.curation.rules.model_provider import ModelProvider
from cc12m.data.formats.caption_files import read_references
from cc12m.errors import UserError
from cc12m.models.pretrained.hub import resolve_snapshot
from cc12m.models.runtime import Runtime

PRESET = Preset.load("cc12m")
IMAGE_COUNT = 1000

large_benchmark = pytest.mark.skipif(
    not os.environ.get("CC12M_BENCHMARK_LARGE"), reason="takes minutes: set CC12M_BENCHMARK_LARGE=1"
)


def benchmark_once(benchmark, group, function, inputs):
    benchmark.extra_info["note"] = "none: this measures accuracy"
    return run_benchmark(benchmark, group, OURS, partial(function, inputs), 1)


@large_benchmark
def test_image_rules_on_flickr8k(benchmark, real_data):
    """Flickr8k is assumed to contain no pornography, so each unsafe image is a false positive."""
    directory = real_data / "flickr8k"
    references = read_references(directory / "Flickr8k_text/Flickr8k.token.txt")[0].captions
    paths = random.Random(0).sample(sorted(directory.glob("*/*.jpg")), IMAGE_COUNT)
    captions = pa.array([references[path.name][0] for path in paths])
    columns = {
        "file": [str(directory)] * IMAGE_COUNT,
        "place": [path.name for path in paths],
        "caption": captions,
        "image": [path.read_bytes() for path in paths],
    }
    batch = PairBatch.from_source(pa.record_batch(columns))
    models = ModelProvider(PRESET.models)
    check_safety = PRESET.unsafe_image.build_function(models)
    check_agreement = PRESET.agreement.build_function(models)

    group = f"Image rules, {IMAGE_COUNT:,} photos of Flickr8k"
    is_safe = benchmark_once(benchmark, group, check_safety, batch)
    true_pairs_kept = check_agreement(batch).sum()
    shifted_captions = captions.take(np.roll(np.arange(IMAGE_COUNT), 1))
    mismatches_kept = check_agreement(batch.with_captions(shifted_captions)).sum()
    print("\nFalse positives:", [path.name for path in np.array(paths)[~is_safe]])
    print(f"Agreement keeps {true_pairs_kept} true pairs and {mismatches_kept} mismatched ones")
    assert is_safe.mean() > 0.98
    assert true_pairs_kept > 2 * mismatches_kept


def read_web_captions(real_data):
    return pq.read_table(real_data / "alttext/web_10000.parquet")["TEXT"].to_pylist()


def read_wikipedia_captions(real_data):
    return pq.read_table(real_data / "wikipedia/pairs", columns=["caption"])["caption"].to_pylist()


def read_flickr8k_captions(real_data):
    lines = (real_data / "flickr8k/Flickr8k_text/Flickr8k.token.txt").read_text().splitlines()
    return [line.partition("\t")[2] for line in lines]


@pytest.mark.parametrize(
    ("read_captions", "label_file", "min_precision", "min_recall"),
    [
        pytest.param(read_web_captions, "name_labels.txt", 0.8, 0.9, id="web"),
        pytest.param(
            read_wikipedia_captions,
            "name_labels_wikipedia.txt",
            0.9,
            0.9,
            id="wikipedia",
            marks=large_benchmark,
        ),
        pytest.param(
            read_flickr8k_captions,
            "name_labels_flickr8k.txt",
            0.5,
            0.4,
            id="flickr8k",
            marks=large_benchmark,
        ),
    ],
)
def test_name_masking(benchmark, real_data, read_captions, label_file, min_precision, min_recall):
    """A mask is correct if it overlaps a name. A name is recalled if all its letters are masked.

    The web sample is development data, and the others are held out. `min_precision` and
    `min_recall` are set below the measured values, to detect regressions.
    """
    texts = read_captions(real_data)
    label_text = re.sub("#.*", "", Path(__file__).with_name(label_file).read_text())
    labels = [entry.split(":") for entry in label_text.split()]
    captions = [strip_markup(texts[int(row)].strip()) for row, *_ in labels]
    try:
        finder = ModelProvider(PRESET.models).entity_finder
    except UserError as error:
        pytest.skip(str(error))
    find = partial(finder.find_entities, min_person_probability=PRESET.person_names.min_probability)
    group = f"Finding names, {len(captions):,} captions"
    predictions = benchmark_once(benchmark, group, find, captions)

    is_correct, is_recalled = [], []
    for caption, (_, *spans), entities in zip(captions, labels, predictions, strict=True):
        # Each name and each mask is a set of character offsets.
        names = [set(range(*map(int, span.split("-")))) for span in spans]
        masks = [
            set(range(entity.start, entity.end))
            for entity in entities
            if mask_person_names(caption, [entity]) != caption
        ]
        is_correct += [any(mask & name for name in names) for mask in masks]
        is_recalled += [
            not any(caption[offset].isalpha() for offset in name.difference(*masks))
            for name in names
        ]
    print(f"\nPrecision {sum(is_correct)} of {len(is_correct)}")
    print(f"Recall {sum(is_recalled)} of {len(is_recalled)}")
    assert np.mean(is_correct) > min_precision
    assert np.mean(is_recalled) > min_recall


def sample_held_out_captions(captions, count):
    """Sample the odd rows. The prefilter of the name model was developed on the even ones."""
    sample = random.Random(0).sample(captions[1::2], count)
    return [strip_markup((caption or "").strip()) for caption in sample]


parametrize_caption_sets = pytest.mark.parametrize(
    ("set_name", "read_captions"),
    [
        ("Flickr8k", read_flickr8k_captions),
        ("Wikipedia", read_wikipedia_captions),
        ("web", read_web_captions),
    ],
)


@large_benchmark
@parametrize_caption_sets
@pytest.mark.parametrize("implementation", [OURS, "transformers' pipeline"])
def test_name_speed(benchmark, real_data, set_name, read_captions, implementation):
    captions = sample_held_out_captions(read_captions(real_data), 96)
    if implementation == OURS:
        find_names = ModelProvider(PRESET.models).entity_finder.find_entities
    else:
        directory = str(resolve_snapshot(PRESET.models.entities).directory)
        pipeline = transformers.pipeline("ner", directory, dtype=Runtime.detect().dtype)
        find_names = partial(pipeline, batch_size=16, aggregation_strategy="first")
    find_names(["a photo of Ada Lovelace"])  # This loads the dictionaries and the weights.
    group = f"Finding names, {len(captions)} {set_name} captions"
    run_benchmark(benchmark, group, implementation, partial(find_names, captions), 1)


@large_benchmark
@parametrize_caption_sets
def test_name_prefilter(benchmark, real_data, set_name, read_captions, monkeypatch):
    """Runs the model on the captions that skip it, and counts those in which it masks a name."""
    captions = sample_held_out_captions(read_captions(real_data), 500)
    skipped = [text for text in captions if not may_contain_name(normalize_caption(text))]
    monkeypatch.setattr(entity_finder, "may_contain_name", lambda _: True)
    finder = ModelProvider(PRESET.models).entity_finder
    find = partial(finder.find_entities, min_person_probability=PRESET.person_names.min_probability)
    entities = benchmark_once(benchmark, f"Skipped {set_name} captions", find, skipped)
    masked = set(map(mask_person_names, skipped, entities)).difference(skipped)
    print(f"\n{len(skipped)} of {len(captions)} skip the model, which would mask: {masked}")
    assert len(masked) <= 0.01 * len(captions)
