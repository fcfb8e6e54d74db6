"""Generates synthetic feature stores of any size, and measures time and memory when using them.

    python tests/support/generated_store.py train 1000000
    python tests/support/generated_store.py index 15700000

Memory is read from /proc, so this needs Linux. The store is created in TMPDIR and then deleted.
"""

import json
import math
import multiprocessing
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from cc12m.experiments.scales import PAPER
from cc12m.features.loader import BatchLoader, ImageCaptionPairs
from cc12m.features.mapped_indices import delete_indices
from cc12m.features.store import FeatureStore
from cc12m.features.token_store import TokenStore
from cc12m.models.captioner import Captioner
from cc12m.models.encoders import Dimensions
from cc12m.models.runtime import Runtime
from cc12m.models.transformer import Architecture
from cc12m.training.loop import train

IMAGE_TOKENS = 17
_VOCAB_SIZE = 256
_MAX_CAPTION_TOKENS = 32
_FEATURE_WIDTH = 64
_IMAGES_PER_WRITE = 10_000
_STEP_COUNT = 1200
_BATCH_SIZE = 128


def generate_store(directory, pair_count, width, sparse=False):
    """Write a feature store and a token store with one caption per image.

    With `sparse`, features and tokens are all-zero sparse files, which use no disk space.
    """
    rng = np.random.default_rng(0)
    caption_starts = np.append(0, rng.integers(8, _MAX_CAPTION_TOKENS + 1, pair_count)).cumsum()
    token_count = int(caption_starts[-1])
    np.save(directory / "captions.npy", caption_starts)
    np.save(directory / "images.npy", np.arange(pair_count + 1))
    (directory / "truncated.json").write_text("0")
    shape = pair_count, IMAGE_TOKENS, width
    manifest = {"shape": shape, "captions": pair_count, "fingerprint": "", "skipped": {}}
    (directory / "store.json").write_text(json.dumps(manifest))
    with (
        (directory / "features.f16").open("wb") as features_file,
        (directory / "tokens.i32").open("wb") as tokens_file,
    ):
        if not sparse:
            block_shape = _IMAGES_PER_WRITE, IMAGE_TOKENS, width
            block = rng.standard_normal(block_shape, np.float32).astype(np.float16)
            features_file.writelines(block for _ in range(0, pair_count, _IMAGES_PER_WRITE))
            tokens = rng.integers(1, _VOCAB_SIZE, token_count, np.int32)
            tokens[caption_starts[:-1]] = 0
            tokens_file.write(tokens)
        features_file.truncate(math.prod(shape) * np.dtype(np.float16).itemsize)
        tokens_file.truncate(token_count * np.dtype(np.int32).itemsize)


def open_pairs(directory):
    """Return all pairs of a generated store, with memory-mapped indices as in real training."""
    features = FeatureStore(directory).features
    indices = delete_indices(range(len(features)), np.arange(0))
    return ImageCaptionPairs(features, TokenStore(directory), indices, indices)


def _read_memory_megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    (line,) = (line for line in lines if line.startswith(field))
    return int(line.split()[1]) * 1024 / 1e6


@contextmanager
def report_peak_memory():
    """Print the peak private and resident memory of this process when the block ends."""
    peak = 0
    is_finished = threading.Event()

    def poll_memory():
        nonlocal peak
        while not is_finished.wait(0.01):
            peak = max(peak, _read_memory_megabytes("RssAnon"))

    initial = _read_memory_megabytes("RssAnon")
    threading.Thread(target=poll_memory, daemon=True).start()
    yield
    is_finished.set()
    print(f"Private memory: {initial:.0f} MB before, {peak:.0f} MB at its peak")
    print(f"Peak resident memory, with mapped files: {_read_memory_megabytes('VmHWM'):.0f} MB")


def measure_training(directory):
    """Train a small captioner, and print step time and memory for each quarter of the run."""
    architecture = Architecture(
        width=32, heads=2, encoder_layers=1, decoder_layers=1, feed_forward=64, dropout=0.1
    )
    corpus, held_out = open_pairs(directory).split(_BATCH_SIZE)
    dimensions = Dimensions(*corpus.features.shape[1:], _VOCAB_SIZE, _MAX_CAPTION_TOKENS)
    model = Captioner(architecture, dimensions)
    measurements = []

    def record_step(module, inputs):
        if module.training:
            measurements.append((time.process_time() * 1e3, _read_memory_megabytes("RssAnon")))

    model.register_forward_pre_hook(record_step)
    schedule = PAPER.pretrain.replace(steps=_STEP_COUNT, images=_BATCH_SIZE, select_every=None)
    runtime = Runtime.detect("cpu")
    train(model, [corpus], [held_out], schedule, seed=0, runtime=runtime, label="Training")
    for number, quarter in enumerate(np.array_split(np.array(measurements), 4), start=1):
        timestamps, megabytes = quarter.T
        median, p99 = np.percentile(np.diff(timestamps), [50, 99])
        print(
            f"Quarter {number}: {median:.1f} CPU ms per step, 99th percentile {p99:.1f}; "
            f"{megabytes.max():.0f} MB private"
        )


def measure_indexing(directory):
    """Print the time to index a store, split it, and shuffle it for two epochs."""
    start_time = time.process_time()
    corpus, _ = open_pairs(directory).split(5000)
    loader = BatchLoader([corpus], PAPER.pretrain.images, 1, seed=0)
    steps_per_epoch = len(corpus) // loader.batch_size
    for epoch in range(2):
        loader[epoch * steps_per_epoch]
    print(f"Index, split and two shuffles: {time.process_time() - start_time:.1f} CPU s")


def main():
    mode, pair_count = sys.argv[1], int(sys.argv[2])
    measure = {"train": measure_training, "index": measure_indexing}[mode]
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        # Generate the store in a child process, so that its memory is not measured.
        generator = multiprocessing.get_context("fork").Process(
            target=generate_store,
            args=(directory, pair_count, _FEATURE_WIDTH),
            kwargs={"sparse": mode == "index"},
        )
        generator.start()
        generator.join()
        with report_peak_memory():
            measure(directory)


if __name__ == "__main__":
    main()
