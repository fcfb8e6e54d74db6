"""Measures the peak private memory of a data preparation stage on synthetic data. Linux only.

python tests/support/preparation_memory.py features|duplicates|vocabulary|tokens IMAGES
"""

import json
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from cc12m.data.sharded_dataset import ShardedDataset
from cc12m.experiments.scales import PAPER
from cc12m.features.deduplication import build_kept_indices, load_duplicate_indices
from cc12m.features.mapped_indices import delete_indices
from cc12m.features.store import FeatureStore
from cc12m.features.token_store import build_token_store
from cc12m.features.tokenizer import Vocabulary, compute_sampling_stride
from cc12m.models.runtime import Runtime
from fixtures.feature_stores import build_test_store
from fixtures.sample_files import make_jpeg, write_tar
from generated_store import IMAGE_TOKENS, generate_store, report_peak_memory
from synthetic_corpus import generate_sentences, write_corpus

_IMAGES_PER_SHARD = 1000


def write_shards(directory, image_count):
    """Write a WebDataset corpus whose shards are hard links to one tar file."""
    sample = {"jpg": make_jpeg(0), "txt": "a picture of a thing"}
    members = {
        f"{index}.{extension}": content
        for index in range(_IMAGES_PER_SHARD)
        for extension, content in sample.items()
    }
    shard_path = write_tar(directory / "shard", members)
    (directory / "corpus").mkdir()
    for index in range(image_count // _IMAGES_PER_SHARD):
        (directory / f"corpus/{index:05d}.tar").hardlink_to(shard_path)


def write_random_store(directory, image_count):
    """Write a feature store with random features."""
    generate_store(directory, image_count, 64, sparse=False)


def write_captioned_store(directory, image_count):
    """Write a feature store with zero features and synthetic captions."""
    generate_store(directory, image_count, 64, sparse=True)
    corpus_path = write_corpus(directory / "text.tsv", image_count, generate_sentences())
    with corpus_path.open() as lines, (directory / "samples.jsonl").open("w") as samples_file:
        for image_id, line in enumerate(lines):
            _, _, caption = line.rstrip().partition("\t")
            print(json.dumps([image_id, [caption]]), file=samples_file)


def write_store_and_vocabulary(directory, image_count):
    """Write a captioned store, and a vocabulary trained on its first 20,000 captions."""
    write_captioned_store(directory, image_count)
    captions = FeatureStore(directory).iter_captions(np.arange(20_000))
    Vocabulary.train(captions, PAPER.vocabulary).save(directory)


def extract_features(directory):
    """Extract features of the `paper` scale's size, with a stub backbone that returns zeros."""

    def encode_images(pixels):
        return np.zeros((len(pixels), IMAGE_TOKENS, 768), np.float16)

    dataset = ShardedDataset(directory / "corpus")
    build_test_store(directory / "store", dataset, encode_images, side=32, batch_size=256)


def find_duplicates(directory):
    """Compare the store with 100 evaluation images, none of which matches."""
    features = FeatureStore(directory).features
    runtime = Runtime.detect("cpu")
    build_kept_indices(directory, directory, features, -features[:100], runtime, "Duplicates")
    delete_indices(range(len(features)), load_duplicate_indices(directory, len(features)))


def train_vocabulary(directory):
    """Train a vocabulary of the `paper` scale's size."""
    store = FeatureStore(directory)
    kept_indices = delete_indices(range(len(store)), np.arange(0))
    stride = compute_sampling_stride(store.caption_count)
    Vocabulary.train(store.iter_captions(kept_indices[::stride]), PAPER.vocabulary)


def tokenize_captions(directory):
    """Tokenize every caption in the store."""
    vocabulary = Vocabulary.load(directory)
    captions_by_image = (captions for _, captions in FeatureStore(directory).iter_samples())
    build_token_store(directory, captions_by_image, vocabulary, PAPER.max_tokens)


# Each stage has a function that writes its input, and a function that is measured.
_STAGES = {
    "features": (write_shards, extract_features),
    "duplicates": (write_random_store, find_duplicates),
    "vocabulary": (write_captioned_store, train_vocabulary),
    "tokens": (write_store_and_vocabulary, tokenize_captions),
}


def main():
    stage_name, image_count = sys.argv[1], int(sys.argv[2])
    write_input, run_stage = _STAGES[stage_name]
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        # A child process writes the input, so that its memory is not counted.
        context = multiprocessing.get_context("fork")
        child = context.Process(target=write_input, args=(directory, image_count))
        child.start()
        child.join()
        start_time = time.process_time()
        with report_peak_memory():
            run_stage(directory)
        cpu_seconds = time.process_time() - start_time
        print(f"{stage_name}, {image_count:,} images: {cpu_seconds:.0f} CPU s")


if __name__ == "__main__":
    main()
